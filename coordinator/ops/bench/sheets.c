#include "coordinator/ops/bench/sheets.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#include "coordinator/ops/bench/projection.h"

struct cell spell_figure(double value) {
    struct cell cell;
    int decimals = value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3;
    snprintf(cell.text, sizeof cell.text, "%.*f", decimals, value);
    return cell;
}

struct cell spell_part(const struct step_part *part) {
    struct cell cell;
    if (part->transport != NULL)
        snprintf(cell.text, sizeof cell.text, "%s by %s", part->label, part->transport);
    else
        snprintf(cell.text, sizeof cell.text, "%s", part->label);
    return cell;
}

static void begin_row(struct sheet *sheet) {
    INVARIANT(sheet->rows < MAX_SHEET_ROWS);
    sheet->rows++;
    sheet->columns = 0;
}

__attribute__((format(printf, 2, 3))) static void add_cell(struct sheet *sheet, const char *format,
                                                           ...) {
    INVARIANT(sheet->columns < MAX_SHEET_COLUMNS);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sheet->cells[sheet->rows - 1][sheet->columns++], CELL_BYTES, format, arguments);
    va_end(arguments);
}

static void add_figure(struct sheet *sheet, double value) {
    add_cell(sheet, "%s", spell_figure(value).text);
}

/* `headings` ends with NULL. More may be added to them. */
static void begin_sheet(struct sheet *sheet, const char *title, const char *const *headings) {
    sheet->rows = 0;
    snprintf(sheet->title, sizeof sheet->title, "%s", title);
    begin_row(sheet);
    for (; *headings != NULL; headings++)
        add_cell(sheet, "%s", *headings);
}

static void add_range(struct sheet *sheet, struct rate rate) {
    if (rate.runs > 1)
        add_cell(sheet, "%s to %s", spell_figure(rate.least).text, spell_figure(rate.most).text);
    else
        add_cell(sheet, "one run");
}

void fill_prefill_sheet(const struct bench_results *results, struct sheet *sheet) {
    struct projection projection = projection_for(&results->subject);
    begin_sheet(sheet, "Prefill",
                (const char *[]){"tokens", "tokens/s", "range", "first token, s", NULL});
    if (projects_anything(projection))
        add_cell(sheet, "projected");
    for (int32_t i = 0; i < results->prefill_count; i++) {
        const struct prefill_result *prefill = &results->prefill[i];
        begin_row(sheet);
        add_cell(sheet, "%d", prefill->tokens);
        add_figure(sheet, prefill->rate.median);
        add_range(sheet, prefill->rate);
        add_figure(sheet, prefill->tokens / prefill->rate.median);
        if (projects_prefill(projection, prefill))
            add_cell(sheet, "%d to %d", projection.prefill_least, projection.prefill_most);
        else if (projects_anything(projection))
            add_cell(sheet, "-");
    }
}

void fill_decode_sheet(const struct bench_results *results, struct sheet *sheet) {
    struct projection projection = projection_for(&results->subject);
    char title[TITLE_BYTES];
    snprintf(title, sizeof title, "Decode, with replies of %d tokens",
             results->decode[0].reply_tokens);
    begin_sheet(sheet, title,
                (const char *[]){"streams", "tokens/s", "range", "a stream", "ms a step",
                                 "drafts accepted", NULL});
    if (projects_anything(projection))
        add_cell(sheet, "projected");
    for (int32_t i = 0; i < results->decode_count; i++) {
        const struct decode_result *decode = &results->decode[i];
        begin_row(sheet);
        add_cell(sheet, "%d", decode->streams);
        add_figure(sheet, decode->rate.median);
        add_range(sheet, decode->rate);
        add_figure(sheet, decode->rate.median / decode->streams);
        add_figure(sheet, step_ms(decode));
        if (decode->drafts_offered == 0)
            add_cell(sheet, "none offered");
        else
            add_cell(sheet, "%.0f%%%s", 100 * draft_acceptance(decode),
                     results->subject.has_random_weights ? " (meaningless)" : "");
        if (projects_decode(projection, decode))
            add_cell(sheet, "%d, or %d with drafts", projection.stream_without_drafts,
                     projection.stream_with_drafts);
        else if (projects_anything(projection))
            add_cell(sheet, "-");
    }
}

static void add_operation_row(struct sheet *sheet, const struct step_part *part, int32_t ranks) {
    double launches = 0;
    for (int32_t rank = 0; rank < ranks; rank++)
        launches = MAX(launches, part->ranks[rank].launches);
    begin_row(sheet);
    add_cell(sheet, "%s", spell_part(part).text);
    add_cell(sheet, "%.0f", launches);
    for (int32_t rank = 0; rank < ranks; rank++)
        add_figure(sheet, part->ranks[rank].ms);
    add_cell(sheet, "%.1f%%", 100 * part->share);
}

void fill_operations_sheet(const struct breakdown *breakdown, enum step_kind kind,
                           struct sheet *sheet) {
    char title[TITLE_BYTES];
    if (kind == STEP_PROMPT)
        snprintf(title, sizeof title, "A profiled prompt step of %.0f rows", breakdown->rows);
    else
        snprintf(title, sizeof title,
                 "A profiled decode step of one stream: the mean of %d, with %.1f rows",
                 breakdown->steps, breakdown->rows);
    begin_sheet(sheet, title, (const char *[]){"operation", "launches", NULL});
    for (int32_t rank = 0; rank < breakdown->ranks; rank++)
        add_cell(sheet, "rank %d, ms", rank);
    add_cell(sheet, "share");
    struct step_part all = {.label = "all", .share = 1};
    for (int32_t i = 0; i < breakdown->part_count; i++) {
        const struct step_part *part = &breakdown->parts[i];
        add_operation_row(sheet, part, breakdown->ranks);
        for (int32_t rank = 0; rank < breakdown->ranks; rank++) {
            all.ranks[rank].launches += part->ranks[rank].launches;
            all.ranks[rank].ms += part->ranks[rank].ms;
        }
    }
    add_operation_row(sheet, &all, breakdown->ranks);
}

bool fill_links_sheet(const struct breakdown *breakdown, struct sheet *sheet) {
    begin_sheet(sheet, "That step's links",
                (const char *[]){"exchange", "into rank", "MB received", "us each", "GB/s", NULL});
    for (int32_t i = 0; i < breakdown->part_count; i++) {
        const struct step_part *part = &breakdown->parts[i];
        for (int32_t rank = 0; part->transport != NULL && rank < breakdown->ranks; rank++) {
            const struct part_on_rank *own = &part->ranks[rank];
            if (own->launches == 0 || own->ms == 0)
                continue;
            begin_row(sheet);
            add_cell(sheet, "%s", spell_part(part).text);
            add_cell(sheet, "%d", rank);
            add_figure(sheet, 1e-6 * own->received_bytes);
            add_figure(sheet, 1e3 * own->ms / own->launches);
            add_figure(sheet, 1e-6 * own->received_bytes / own->ms);
        }
    }
    return sheet->rows > 1;
}
