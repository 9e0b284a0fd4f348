#include "coordinator/ops/chaos/report.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/version.h"
#include "coordinator/ops/spelling.h"
#include "coordinator/text/json/json_text.h"

/* Returns -1 if it did not happen. */
static int64_t since_strike_ms(const struct trial_outcome *outcome, int64_t at_ms) {
    return at_ms > 0 ? at_ms - outcome->struck_ms : -1;
}

struct table_row {
    int32_t trials;
    int64_t notice_ms, resume_ms, replayed_tokens;
    enum trial_verdict verdict;
};

/* Returns NO_RANK for a trial that does more than strike single workers. */
static int32_t rank_of(const struct trial *trial) {
    return trial_tries_the_cache(trial) ? NO_RANK : trial->blows[0].rank;
}

/* `kind` is an index into KINDS_OF_BLOW, or BLOW_KINDS for two at once. */
static struct table_row sum_up(const struct campaign_report *report, int32_t rank, int32_t kind) {
    struct table_row row = {.notice_ms = -1, .resume_ms = -1};
    for (int32_t i = 0; i < report->count; i++) {
        const struct trial *trial = &report->scenario.trials[i];
        const struct trial_outcome *outcome = &report->outcomes[i];
        if (rank_of(trial) != rank ||
            kind != (trial->blow_count > 1 ? BLOW_KINDS : trial->blows[0].kind - KINDS_OF_BLOW))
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

static void write_rows(FILE *out, const struct campaign_report *report, int32_t rank) {
    for (int32_t kind = 0; kind <= BLOW_KINDS; kind++) {
        struct table_row row = sum_up(report, rank, kind);
        if (row.trials == 0)
            continue;
        fprintf(out, "%4c  %-11s %6d", rank == NO_RANK ? '-' : '0' + rank,
                kind < BLOW_KINDS ? KINDS_OF_BLOW[kind].name : "two", row.trials);
        write_seconds(out, row.notice_ms);
        write_seconds(out, row.resume_ms);
        fprintf(out, " %9" PRId64 "  %s\n", row.replayed_tokens, verdict_name(row.verdict));
    }
}

void write_chaos_table(FILE *out, const struct campaign_report *report) {
    fprintf(out, "rank  fault       trials  to notice  to resume  replayed  verdict\n");
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        write_rows(out, report, rank);
    write_rows(out, report, NO_RANK);
}

static void write_duration(FILE *out, const char *name, int64_t duration_ms) {
    if (duration_ms < 0)
        fprintf(out, ", \"%s\": null", name);
    else
        fprintf(out, ", \"%s\": %" PRId64, name, duration_ms);
}

static void write_setting(FILE *out, const struct campaign_report *report) {
    char build[32];
    snprintf(build, sizeof build, "%016" PRIx64, report->workers[0].build_fingerprint);
    struct buffer text = {0};
    put_json(&text, "'model': %s, 'version': %s, 'commit': %s, 'build': %s, 'date': %s, 'hosts': [",
             report->model, LOCKSTEP_VERSION, lockstep_commit(), build,
             spell_date(report->date, DATE_FOR_SCRIPTS).text);
    for (int32_t rank = 0; rank < report->ranks; rank++)
        put_json(&text, rank > 0 ? ", %s" : "%s", report->workers[rank].host);
    put_json(&text, "]");
    fwrite(text.bytes, 1, text.length, out);
    buffer_free(&text);
}

void write_chaos_json(FILE *out, const struct campaign_report *report) {
    fputc('{', out);
    write_setting(out, report);
    fprintf(out, ", \"trials\": [");
    for (int32_t i = 0; i < report->count; i++) {
        const struct trial_outcome *outcome = &report->outcomes[i];
        fprintf(out, "%s\n  {\"trial\": \"%s\", \"verdict\": \"%s\", \"faults_struck\": %d",
                i > 0 ? "," : "", spell_trial(&report->scenario.trials[i]).text,
                verdict_name(outcome->verdict), outcome->blows_struck);
        write_duration(out, "began_ms", outcome->began_ms);
        write_duration(out, "notice_ms", since_strike_ms(outcome, outcome->noticed_ms));
        write_duration(out, "resume_ms", since_strike_ms(outcome, outcome->resumed_ms));
        fprintf(out, ", \"sequence_parallel_steps\": %" PRId64, outcome->sequence_parallel_steps);
        fprintf(out, ", \"cached_tokens\": %" PRId64, outcome->cached_tokens);
        fprintf(out, ", \"disk_tokens\": %" PRId64, outcome->disk_tokens);
        fprintf(out, ", \"replayed_tokens\": %" PRId64 "}", outcome->replayed_tokens);
    }
    fprintf(out, "\n]}\n");
}
