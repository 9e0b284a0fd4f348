/* The report as one HTML page, whose charts are bars drawn with CSS. */
#include <sys/param.h>

#include "coordinator/ops/bench/facts.h"
#include "coordinator/ops/bench/notes.h"
#include "coordinator/ops/bench/projection.h"
#include "coordinator/ops/bench/report.h"
#include "coordinator/ops/bench/sheets.h"
#include "coordinator/ops/html.h"

static const char HEAD[] =
    "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width'>\n"
    "<meta http-equiv=Content-Security-Policy "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<title>lockstep bench</title>\n<style>\n"
    "body{font:14px/1.45 system-ui,sans-serif;max-width:56em;margin:2em auto;padding:0 1em}\n"
    "h2{font-size:1.2em;margin:2em 0 .7em}h3{font-size:1em;margin:1.5em 0 0}\n"
    "dl,figure{display:grid;grid-template-columns:auto 1fr;gap:4px 1em}\n"
    "dt,th,figure>span,figcaption{color:#555;font-weight:normal}\n"
    "dd{margin:0;overflow-wrap:anywhere}li{margin:.3em 0}\n"
    "figure{margin:0;grid-template-columns:10em 1fr}figure>span{text-align:right}\n"
    "figure>div{display:flex;margin-right:9em;white-space:nowrap}figcaption{grid-column:2}\n"
    "i{display:inline-block;flex:none;height:20px;background:#0072b2;print-color-adjust:exact}\n"
    "i.projected{background:#aaa}i.open{background:#ddd}\n"
    "b{flex:none;font-weight:normal;margin-left:.5em}\n"
    "figcaption span{display:inline-block;margin-right:1.2em}\n"
    "figcaption i{width:11px;height:11px;margin-right:.4em}\n"
    "section{overflow-x:auto}table{border-collapse:collapse;margin-top:1em}\n"
    "td,th{padding:2px 0 2px 2em;text-align:right;white-space:nowrap;"
    "border-bottom:1px solid #e4e4e4;font-variant-numeric:tabular-nums}\n"
    "tr>:first-child{padding-left:0;text-align:left}\n"
    "@media(max-width:36em){figure{grid-template-columns:100%;gap:0}"
    "figure>span{text-align:left}figcaption{grid-column:1}}\n"
    "</style>\n<h1>lockstep bench</h1>\n";

/* Computing has cool colours, and the links have warm ones. */
static const char *const COLOURS[MAX_PARTS] = {
    [WORK_EXPERTS] = "#0b4f86",        [WORK_DENSE] = "#56b4e9",      [WORK_ATTENTION] = "#007a59",
    [WORK_INDEXER] = "#8fd6b4",        [WORK_DELTA] = "#6a4fb3",      [WORK_MHC] = "#c3b1ec",
    [WORK_ROUTING] = "#1aa6a6",        [WORK_ASSEMBLY] = "#b9dcf2",   [WORK_SAMPLING] = "#44546a",
    [WORK_ROWWISE] = "#9cba3c",        [WORK_ALL_GATHER] = "#d55e00", [WORK_ALL_TO_ALL] = "#f0c442",
    [WORK_ONESHOT_GATHER] = "#e8959f", [WORK_KINDS] = "#bbb",
};

static void write_facts(FILE *out, const struct bench_results *results) {
    struct facts facts;
    list_facts(results, &facts);
    fputs("<dl>\n", out);
    for (const struct fact *fact = facts.items; fact < facts.items + facts.count; fact++) {
        fprintf(out, "<dt>%s<dd>", fact->name);
        write_html_text(out, fact->text);
        fputc('\n', out);
    }
    fputs("</dl>\n", out);
}

static void write_notes(FILE *out, const struct bench_results *results) {
    struct notes notes;
    list_notes(results, &notes);
    fputs("<ul>\n", out);
    for (int32_t i = 0; i < notes.count; i++)
        fprintf(out, "<li>%s\n", notes.texts[i]);
    fputs("</ul>\n", out);
}

static void write_table(FILE *out, const struct sheet *sheet) {
    fputs("<section><table>\n", out);
    for (int32_t row = 0; row < sheet->rows; row++) {
        fputs("<tr>", out);
        for (int32_t column = 0; column < sheet->columns; column++)
            fprintf(out, "<%s>%s", row == 0 ? "th" : "td", sheet->cells[row][column]);
        fputc('\n', out);
    }
    fputs("</table></section>\n", out);
}

/* A chart's `scale` is the value of a bar that fills it. */
static void write_measured_bar(FILE *out, int32_t count, const char *noun, double rate,
                               double scale) {
    fprintf(out, "<span>%d %s%s</span><div><i style='width:%.2f%%'></i><b>%s tokens/s</b></div>\n",
            count, noun, count > 1 ? "s" : "", 100 * rate / scale, spell_figure(rate).text);
}

static void write_projected_bar(FILE *out, const char *label, int32_t least, int32_t most,
                                double scale) {
    fprintf(out,
            "<span>%s</span><div><i class=projected style='width:%.2f%%'></i>"
            "<i class=open style='width:%.2f%%'></i><b>%d",
            label, 100 * least / scale, 100 * (most - least) / scale, least);
    if (most > least)
        fprintf(out, " to %d", most);
    fputs("</b></div>\n", out);
}

static void write_prefill(FILE *out, const struct bench_results *results) {
    struct projection projection = projection_for(&results->subject);
    struct sheet sheet;
    fill_prefill_sheet(results, &sheet);
    double scale = 0;
    bool shows_projection = false;
    for (int32_t i = 0; i < results->prefill_count; i++) {
        scale = MAX(scale, results->prefill[i].rate.median);
        shows_projection |= projects_prefill(projection, &results->prefill[i]);
    }
    scale = MAX(scale, shows_projection ? projection.prefill_most : 0);
    fprintf(out, "<h2>%s</h2>\n<figure>\n", sheet.title);
    for (int32_t i = 0; i < results->prefill_count; i++)
        write_measured_bar(out, results->prefill[i].tokens, "token",
                           results->prefill[i].rate.median, scale);
    if (shows_projection)
        write_projected_bar(out, "projected", projection.prefill_least, projection.prefill_most,
                            scale);
    fputs("</figure>\n", out);
    write_table(out, &sheet);
}

static void write_decode(FILE *out, const struct bench_results *results) {
    struct projection projection = projection_for(&results->subject);
    struct sheet sheet;
    fill_decode_sheet(results, &sheet);
    double scale = projection.stream_with_drafts;
    for (int32_t i = 0; i < results->decode_count; i++)
        scale = MAX(scale, results->decode[i].rate.median);
    fprintf(out, "<h2>%s</h2>\n<figure>\n", sheet.title);
    for (int32_t i = 0; i < results->decode_count; i++) {
        const struct decode_result *decode = &results->decode[i];
        write_measured_bar(out, decode->streams, "stream", decode->rate.median, scale);
        if (!projects_decode(projection, decode))
            continue;
        write_projected_bar(out, "projected, no drafts", projection.stream_without_drafts,
                            projection.stream_without_drafts, scale);
        write_projected_bar(out, "projected, drafts", projection.stream_with_drafts,
                            projection.stream_with_drafts, scale);
    }
    fputs("</figure>\n", out);
    write_table(out, &sheet);
}

static void write_stacked_bars(FILE *out, const struct breakdown *breakdown) {
    const struct step_part *end = breakdown->parts + breakdown->part_count;
    double scale = 0;
    for (int32_t rank = 0; rank < breakdown->ranks; rank++)
        scale = MAX(scale, breakdown->ms[rank]);
    fputs("<figure>\n", out);
    for (int32_t rank = 0; rank < breakdown->ranks; rank++) {
        fprintf(out, "<span>rank %d</span><div>", rank);
        for (const struct step_part *part = breakdown->parts; part < end; part++)
            fprintf(out, "<i title=\"%s: %s ms\" style='width:%.2f%%;background:%s'></i>",
                    spell_part(part).text, spell_figure(part->ranks[rank].ms).text,
                    100 * part->ranks[rank].ms / scale, COLOURS[part->kind]);
        fprintf(out, "<b>%s ms</b></div>\n", spell_figure(breakdown->ms[rank]).text);
    }
    fputs("<figcaption>", out);
    for (const struct step_part *part = breakdown->parts; part < end; part++)
        fprintf(out, "<span><i style='background:%s'></i>%s</span>\n", COLOURS[part->kind],
                spell_part(part).text);
    fputs("</figcaption></figure>\n", out);
}

static void write_profile(FILE *out, const struct breakdown *breakdown, enum step_kind kind) {
    struct sheet sheet;
    fill_operations_sheet(breakdown, kind, &sheet);
    fprintf(out, "<h2>%s</h2>\n", sheet.title);
    write_stacked_bars(out, breakdown);
    write_table(out, &sheet);
    if (fill_links_sheet(breakdown, &sheet)) {
        fprintf(out, "<h3>%s</h3>\n", sheet.title);
        write_table(out, &sheet);
    }
}

void write_bench_page(FILE *out, const struct bench_results *results) {
    fputs(HEAD, out);
    write_facts(out, results);
    write_notes(out, results);
    write_prefill(out, results);
    write_decode(out, results);
    for (enum step_kind kind = 0; kind < STEP_KINDS; kind++) {
        struct breakdown breakdown;
        if (break_down(results, kind, &breakdown))
            write_profile(out, &breakdown, kind);
    }
    fputs("</html>\n", out);
}
