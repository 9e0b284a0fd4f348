#include "coordinator/ops/chaos/page.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/version.h"
#include "coordinator/ops/html.h"
#include "coordinator/ops/spelling.h"

enum { MOST_TICKS = 10 };

static const char HEAD[] =
    "<!doctype html>\n<html lang=en><meta charset=utf-8><title>lockstep chaos</title>\n<style>\n"
    "body{font:14px system-ui,sans-serif;margin:2em 3em 2em 2em}\n"
    "dl{display:grid;grid-template-columns:auto 1fr;gap:2px 1em}dt{color:#555}dd{margin:0}\n"
    "table{width:100%;border-spacing:0}th{text-align:left;font-weight:normal;color:#555}\n"
    "thead{position:sticky;top:0;z-index:1;background:#fff}\n"
    "td,th{white-space:nowrap;padding:0 1.5em 0 0;height:20px}\n"
    "tr>:last-child{width:100%;padding:0;position:relative}\n"
    "td:last-child{background:linear-gradient(90deg,#ddd 1px,#0000 0) 0 0/var(--tick)}\n"
    "i{display:inline-block;height:14px;width:14px;vertical-align:middle}\n"
    "td i,th span{position:absolute;top:3px}th span{transform:translateX(-50%)}\n"
    ".run{background:#9ab}.unnoticed{background:#d55e00}.recovering{background:#f0c442}\n"
    ".struck{background:#000;width:2px}.bad{color:#c00;font-weight:bold}\n"
    "</style>\n<h1>lockstep chaos</h1>\n";

static const char LEGEND[] =
    "<p><i class=run></i> answering &emsp;<i class=struck></i> the fault &emsp;<i class=unnoticed>"
    "</i> not yet noticed &emsp;<i class=recovering></i> recovering, until the next token. The "
    "axis is the time since each trial began.</p>\n";

static void write_setting(FILE *out, const struct campaign_report *report) {
    fputs("<dl><dt>model<dd>", out);
    write_html_text(out, report->model);
    fputs("\n<dt>hosts<dd>", out);
    for (int32_t rank = 0; rank < report->ranks; rank++) {
        fprintf(out, "%srank %d: ", rank > 0 ? "<br>" : "", rank);
        write_html_text(out, report->workers[rank].host);
        fputs(" (", out);
        write_html_text(out, report->workers[rank].device_name);
        fputs(")", out);
    }
    fprintf(out, "\n<dt>build<dd>%s, %016" PRIx64 "\n<dt>date<dd>%s\n", spell_version().text,
            report->workers[0].build_fingerprint, spell_date(report->date, DATE_FOR_PEOPLE).text);
    fprintf(out, "<dt>requests<dd>%d at once, with replies of %d tokens to prompts of up to ",
            report->size.streams, report->size.reply_tokens);
    if (report->size.prompt_tokens > 0)
        fprintf(out, "%d\n", report->size.prompt_tokens);
    else
        fputs("three chunks\n", out);
    int32_t passed = 0;
    for (int32_t i = 0; i < report->count; i++)
        passed += report->outcomes[i].verdict == TRIAL_SAME;
    fprintf(out, "<dt>result<dd%s>%d of %d trials gave the same replies</dl>\n",
            passed < report->scenario.count ? " class=bad" : "", passed, report->scenario.count);
}

struct axis {
    int64_t tick_ms, length_ms;
};

/* Ticks are 1, 2 or 5 times a power of ten apart. */
static struct axis axis_for(const struct campaign_report *report) {
    int64_t longest_ms = 1, tick_ms = 1;
    for (int32_t i = 0; i < report->count; i++)
        longest_ms = MAX(longest_ms, report->outcomes[i].ended_ms - report->outcomes[i].began_ms);
    for (int32_t i = 0; tick_ms * MOST_TICKS < longest_ms; i++)
        tick_ms = i % 3 == 1 ? tick_ms * 5 / 2 : tick_ms * 2;
    return (struct axis){tick_ms, roundup(longest_ms, tick_ms)};
}

static double percent_of(struct axis axis, int64_t duration_ms) {
    return 100.0 * (double)duration_ms / (double)axis.length_ms;
}

static void write_bar(FILE *out, const struct trial_outcome *outcome, struct axis axis) {
    const struct {
        const char *name;
        int64_t end_ms;
    } spans[] = {{"run", outcome->noticed_ms > 0 ? outcome->struck_ms : 0},
                 {"unnoticed", outcome->noticed_ms},
                 {"recovering", outcome->resumed_ms},
                 {"run", outcome->ended_ms}};
    int64_t at_ms = outcome->began_ms;
    for (size_t i = 0; i < sizeof spans / sizeof *spans; i++) {
        int64_t length_ms = spans[i].end_ms - at_ms;
        if (length_ms <= 0)
            continue;
        fprintf(out, "<i class=%s title='%" PRId64 " ms' style='left:%.2f%%;width:%.2f%%'></i>",
                spans[i].name, length_ms, percent_of(axis, at_ms - outcome->began_ms),
                percent_of(axis, length_ms));
        at_ms += length_ms;
    }
    if (outcome->blows_struck > 0)
        fprintf(out, "<i class=struck style='left:%.2f%%'></i>",
                percent_of(axis, outcome->struck_ms - outcome->began_ms));
}

void write_chaos_page(FILE *out, const struct campaign_report *report) {
    struct axis axis = axis_for(report);
    fputs(HEAD, out);
    write_setting(out, report);
    fputs(LEGEND, out);
    fprintf(out, "<table style='--tick:%.4f%%'><thead><tr><th>began<th>trial<th>verdict<th>",
            percent_of(axis, axis.tick_ms));
    for (int64_t at_ms = 0; at_ms <= axis.length_ms; at_ms += axis.tick_ms)
        fprintf(out, "<span style='left:%.2f%%'>%g s</span>", percent_of(axis, at_ms),
                1e-3 * (double)at_ms);
    fputs("\n<tbody>\n", out);
    for (int32_t i = 0; i < report->count; i++) {
        const struct trial_outcome *outcome = &report->outcomes[i];
        fprintf(out, "<tr><td>%.1f s<td>%s<td%s>%s<td>", 1e-3 * (double)outcome->began_ms,
                spell_trial(&report->scenario.trials[i]).text,
                outcome->verdict == TRIAL_SAME ? "" : " class=bad", verdict_name(outcome->verdict));
        write_bar(out, outcome, axis);
        fputc('\n', out);
    }
    fputs("</table></html>\n", out);
}
