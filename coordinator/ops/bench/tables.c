/* The report for a terminal. */
#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "coordinator/ops/bench/facts.h"
#include "coordinator/ops/bench/notes.h"
#include "coordinator/ops/bench/report.h"
#include "coordinator/ops/bench/sheets.h"

enum { NOTE_COLUMNS = 96 };

/* A terminal would obey the control characters in a name. */
static void write_facts(FILE *out, const struct bench_results *results) {
    struct facts facts;
    list_facts(results, &facts);
    for (const struct fact *fact = facts.items; fact < facts.items + facts.count; fact++) {
        fprintf(out, "%-10s", fact->name);
        for (const char *at = fact->text; *at != '\0'; at++)
            fputc(iscntrl((unsigned char)*at) ? '?' : *at, out);
        fputc('\n', out);
    }
}

static void write_sheet(FILE *out, const struct sheet *sheet) {
    int widths[MAX_SHEET_COLUMNS] = {0};
    for (int32_t row = 0; row < sheet->rows; row++)
        for (int32_t column = 0; column < sheet->columns; column++)
            widths[column] = MAX(widths[column], (int)strlen(sheet->cells[row][column]));
    fprintf(out, "\n%s\n", sheet->title);
    for (int32_t row = 0; row < sheet->rows; row++) {
        fprintf(out, "  %-*s", widths[0], sheet->cells[row][0]);
        for (int32_t column = 1; column < sheet->columns; column++)
            fprintf(out, "   %*s", widths[column], sheet->cells[row][column]);
        fputc('\n', out);
    }
}

static void write_note(FILE *out, const char *text) {
    fputs("\n-", out);
    for (int column = 1; *text != '\0'; text += strspn(text, " ")) {
        int length = (int)strcspn(text, " ");
        if (column + 1 + length > NOTE_COLUMNS) {
            fputs("\n ", out);
            column = 1;
        }
        column += fprintf(out, " %.*s", length, text);
        text += length;
    }
}

void write_bench_tables(FILE *out, const struct bench_results *results) {
    struct sheet sheet;
    write_facts(out, results);
    fill_prefill_sheet(results, &sheet);
    write_sheet(out, &sheet);
    fill_decode_sheet(results, &sheet);
    write_sheet(out, &sheet);
    for (enum step_kind kind = 0; kind < STEP_KINDS; kind++) {
        struct breakdown breakdown;
        if (!break_down(results, kind, &breakdown))
            continue;
        fill_operations_sheet(&breakdown, kind, &sheet);
        write_sheet(out, &sheet);
        if (fill_links_sheet(&breakdown, &sheet))
            write_sheet(out, &sheet);
    }
    struct notes notes;
    list_notes(results, &notes);
    for (int32_t i = 0; i < notes.count; i++)
        write_note(out, notes.texts[i]);
    if (notes.count > 0)
        fputc('\n', out);
}
