#include "coordinator/ops/chaos/report.h"

#include <inttypes.h>
#include <sys/param.h>

/* Returns -1 if it did not happen. */
static int64_t since_strike_ms(const struct trial_outcome *outcome, int64_t at_ms) {
    return at_ms > 0 ? at_ms - outcome->struck_ms : -1;
}

struct table_row {
    int32_t trials;
    int64_t notice_ms, resume_ms, replayed_tokens;
    enum trial_verdict verdict;
};

/* FAULT_KINDS stands for two at once. */
static struct table_row sum_up(const struct campaign_report *report, int32_t rank, int32_t kind) {
    struct table_row row = {.notice_ms = -1, .resume_ms = -1};
    for (int32_t i = 0; i < report->count; i++) {
        const struct trial *trial = &report->scenario.trials[i];
        const struct trial_outcome *outcome = &report->outcomes[i];
        if (trial->blows[0].rank != rank ||
            kind != (trial->blow_count > 1 ? FAULT_KINDS : (int32_t)trial->blows[0].kind))
            continue;
        row.trials++;
        row.notice_ms = MAX(row.notice_ms, since_strike_ms(outcome, outcome->noticed_ms));
        row.resume_ms = MAX(row.resume_ms, since_strike_ms(outcome, outcome->resumed_ms));
        row.replayed_tokens = MAX(row.replayed_tokens, outcome->replayed_tokens);
        if (row.verdict == TRIAL_SAME)
            row.verdict = outcome->verdict;
    }
    return row;
}

static void write_seconds(FILE *out, int64_t duration_ms) {
    if (duration_ms < 0)
        fprintf(out, " %10s", "-");
    else
        fprintf(out, " %8.2f s", 1e-3 * (double)duration_ms);
}

void write_table(FILE *out, const struct campaign_report *report) {
    fprintf(out, "rank  fault   trials  to notice  to resume  replayed  verdict\n");
    for (int32_t rank = 0; rank < MAX_RANKS; rank++) {
        for (int32_t kind = 0; kind <= FAULT_KINDS; kind++) {
            struct table_row row = sum_up(report, rank, kind);
            if (row.trials == 0)
                continue;
            fprintf(out, "%4d  %-7s %6d", rank, kind < FAULT_KINDS ? FAULT_NAMES[kind] : "two",
                    row.trials);
            write_seconds(out, row.notice_ms);
            write_seconds(out, row.resume_ms);
            fprintf(out, " %9" PRId64 "  %s\n", row.replayed_tokens, verdict_name(row.verdict));
        }
    }
}

static void write_duration(FILE *out, const char *name, int64_t duration_ms) {
    if (duration_ms < 0)
        fprintf(out, ", \"%s\": null", name);
    else
        fprintf(out, ", \"%s\": %" PRId64, name, duration_ms);
}

void write_json(FILE *out, const struct campaign_report *report) {
    fprintf(out, "{\"trials\": [");
    for (int32_t i = 0; i < report->count; i++) {
        const struct trial_outcome *outcome = &report->outcomes[i];
        fprintf(out, "%s\n  {\"trial\": \"%s\", \"verdict\": \"%s\", \"faults_struck\": %d",
                i > 0 ? "," : "", spell_trial(&report->scenario.trials[i]).text,
                verdict_name(outcome->verdict), outcome->blows_struck);
        write_duration(out, "began_ms", outcome->began_ms);
        write_duration(out, "notice_ms", since_strike_ms(outcome, outcome->noticed_ms));
        write_duration(out, "resume_ms", since_strike_ms(outcome, outcome->resumed_ms));
        fprintf(out, ", \"sequence_parallel_steps\": %" PRId64, outcome->sequence_parallel_steps);
        fprintf(out, ", \"replayed_tokens\": %" PRId64 "}", outcome->replayed_tokens);
    }
    fprintf(out, "\n]}\n");
}

static const char PAGE_HEAD[] =
    "<!doctype html>\n<html lang=en><meta charset=utf-8><title>lockstep chaos</title>\n"
    "<style>body{font:14px system-ui,sans-serif;margin:2em}table{width:100%;border-spacing:8px 2px}"
    "td{white-space:nowrap}td:last-child{width:100%}i{display:inline-block;height:14px;"
    "vertical-align:middle}p i{width:14px}.run{background:#9ab}.unnoticed{background:#d55e00}"
    ".recovering{background:#f0c442}.bad{color:#c00;font-weight:bold}</style>\n"
    "<h1>lockstep chaos</h1><p><i class=run></i> answering <i class=unnoticed></i> struck, not yet "
    "noticed <i class=recovering></i> recovering, until the next token</p>\n<table>\n";

static void write_bar(FILE *out, const struct trial_outcome *outcome, int64_t longest_ms) {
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
        fprintf(out, "<i class=%s title='%" PRId64 " ms' style='width:%.2f%%'></i>", spans[i].name,
                length_ms, 100.0 * (double)length_ms / (double)longest_ms);
        at_ms += length_ms;
    }
}

void write_timeline(FILE *out, const struct campaign_report *report) {
    int64_t longest_ms = 1;
    for (int32_t i = 0; i < report->count; i++)
        longest_ms = MAX(longest_ms, report->outcomes[i].ended_ms - report->outcomes[i].began_ms);
    fputs(PAGE_HEAD, out);
    for (int32_t i = 0; i < report->count; i++) {
        const struct trial_outcome *outcome = &report->outcomes[i];
        fprintf(out, "<tr><td>%.1f s<td>%s<td%s>%s<td>", 1e-3 * (double)outcome->began_ms,
                spell_trial(&report->scenario.trials[i]).text,
                outcome->verdict == TRIAL_SAME ? "" : " class=bad", verdict_name(outcome->verdict));
        write_bar(out, outcome, longest_ms);
        fputc('\n', out);
    }
    fprintf(out, "</table><p>The longest bar is %.1f s.</p></html>\n", 1e-3 * (double)longest_ms);
}
