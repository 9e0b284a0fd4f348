/* The report for scripts. docs/bench.md lists its fields. */
#include "base/version.h"
#include "coordinator/ops/bench/breakdown.h"
#include "coordinator/ops/bench/notes.h"
#include "coordinator/ops/bench/projection.h"
#include "coordinator/ops/bench/report.h"
#include "coordinator/ops/spelling.h"
#include "coordinator/text/json/json_text.h"

enum { REPORT_FORMAT = 1 };

/* These three add a field to an object that already has one. */
static void put_number(struct buffer *out, const char *name, double value) {
    buffer_printf(out, ",\"%s\":%.6g", name, value);
}

static void put_number_or_null(struct buffer *out, const char *name, bool is_known, double value) {
    if (is_known)
        put_number(out, name, value);
    else
        put_json(out, ",%s:null", name);
}

static void put_switch(struct buffer *out, const char *name, bool value) {
    buffer_printf(out, ",\"%s\":%s", name, value ? "true" : "false");
}

static void put_subject(struct buffer *out, const struct bench_subject *subject) {
    put_json(out, ",'model':%s,'context':%d", subject->model, subject->context);
    put_switch(out, "random_weights", subject->has_random_weights);
    struct buffer ranks = {0};
    for (int32_t rank = 0; rank < subject->ranks; rank++) {
        const struct rank_description *worker = &subject->workers[rank];
        put_json(next_item(&ranks), "{'host':%s,'device':%s}", worker->host,
                 worker->device[0] != '\0' ? worker->device : NULL);
    }
    put_json(out, ",'ranks':");
    put_items(out, &ranks);
    if (subject->url != NULL) {
        put_json(out, ",'settings':null,'server':{'url':%s,'version':%s,'commit':%s}", subject->url,
                 subject->server_version, subject->server_commit);
        return;
    }
    put_json(out,
             ",'server':null,'settings':{'layers':%d,'chunk':%d,'drafts':%d,'dense':%s,"
             "'kv_cache':%s,'activations':%s}",
             subject->layers, subject->chunk, subject->drafts,
             precision_word(&subject->precision, SETTING_DENSE),
             precision_word(&subject->precision, SETTING_KV_CACHE),
             precision_word(&subject->precision, SETTING_ACTIVATIONS));
}

static void put_rate(struct buffer *out, struct rate rate) {
    put_number(out, "tokens_per_s", rate.median);
    put_number(out, "least_tokens_per_s", rate.least);
    put_number(out, "most_tokens_per_s", rate.most);
    put_json(out, ",'runs':%d", rate.runs);
}

static void put_prefill(struct buffer *out, const struct bench_results *results) {
    struct buffer list = {0};
    for (int32_t i = 0; i < results->prefill_count; i++) {
        put_json(next_item(&list), "\n {'tokens':%d", results->prefill[i].tokens);
        put_rate(&list, results->prefill[i].rate);
        put_json(&list, "}");
    }
    put_json(out, ",\n'prefill':");
    put_items(out, &list);
}

static void put_decode(struct buffer *out, const struct bench_results *results) {
    struct buffer list = {0};
    for (int32_t i = 0; i < results->decode_count; i++) {
        const struct decode_result *decode = &results->decode[i];
        bool has_acceptance = decode->drafts_offered > 0 && !results->subject.has_random_weights;
        put_json(next_item(&list), "\n {'streams':%d", decode->streams);
        put_rate(&list, decode->rate);
        put_number(&list, "step_ms", step_ms(decode));
        put_json(&list,
                 ",'reply_tokens':%d,'drafts_offered':%ld,'drafts_accepted':%ld,'ngram_drafts':%ld",
                 decode->reply_tokens, (int64_t)decode->drafts_offered,
                 (int64_t)decode->drafts_accepted, (int64_t)decode->ngram_drafts);
        put_number_or_null(&list, "draft_acceptance", has_acceptance,
                           has_acceptance ? draft_acceptance(decode) : 0);
        put_json(&list, "}");
    }
    put_json(out, ",\n'decode':");
    put_items(out, &list);
}

static void put_projection(struct buffer *out, const struct bench_subject *subject) {
    struct projection projection = projection_for(subject);
    if (!projects_anything(projection)) {
        put_json(out, ",\n'projection':null");
        return;
    }
    put_json(out,
             ",\n'projection':{'sparks':%d,'prefill_least':%d,'prefill_most':%d,"
             "'stream_without_drafts':%d,'stream_with_drafts':%d}",
             subject->ranks, projection.prefill_least, projection.prefill_most,
             projection.stream_without_drafts, projection.stream_with_drafts);
}

static void put_rank_profile(struct buffer *out, const struct breakdown *breakdown, int32_t rank) {
    struct buffer parts = {0};
    for (int32_t i = 0; i < breakdown->part_count; i++) {
        const struct step_part *part = &breakdown->parts[i];
        put_json(next_item(&parts), "\n   {'name':%s", part->key);
        put_number(&parts, "launches", part->ranks[rank].launches);
        put_number(&parts, "ms", part->ranks[rank].ms);
        if (part->transport != NULL)
            put_json(&parts, ",'transport':%s,'received_bytes':%ld", part->transport,
                     (int64_t)part->ranks[rank].received_bytes);
        put_json(&parts, "}");
    }
    put_json(out, "\n  {'rank':%d", rank);
    put_number(out, "ms", breakdown->ms[rank]);
    put_json(out, ",'operations':");
    put_items(out, &parts);
    put_json(out, "}");
}

static void put_profiles(struct buffer *out, const struct bench_results *results) {
    static const char *const NAMES[STEP_KINDS] = {"prompt", "decode"};
    struct buffer steps = {0}, ranks = {0};
    for (enum step_kind kind = 0; kind < STEP_KINDS; kind++) {
        struct breakdown breakdown;
        if (!break_down(results, kind, &breakdown))
            continue;
        for (int32_t rank = 0; rank < breakdown.ranks; rank++)
            put_rank_profile(next_item(&ranks), &breakdown, rank);
        put_json(next_item(&steps), "\n {'step':%s,'steps':%d", NAMES[kind], breakdown.steps);
        put_number(&steps, "rows", breakdown.rows);
        put_json(&steps, ",'ranks':");
        put_items(&steps, &ranks);
        put_json(&steps, "}");
    }
    put_json(out, ",\n'profiles':");
    put_items(out, &steps);
}

static void put_notes(struct buffer *out, const struct bench_results *results) {
    struct notes notes;
    list_notes(results, &notes);
    struct buffer list = {0};
    for (int32_t i = 0; i < notes.count; i++)
        put_json(next_item(&list), "\n %s", notes.texts[i]);
    put_json(out, ",\n'notes':");
    put_items(out, &list);
}

void write_bench_json(FILE *out, const struct bench_results *results) {
    struct buffer text = {0};
    put_json(&text, "{'format':%d,'version':%s,'commit':%s,'date':%s", REPORT_FORMAT,
             LOCKSTEP_VERSION, lockstep_commit(), spell_date(results->date, DATE_FOR_SCRIPTS).text);
    put_subject(&text, &results->subject);
    put_prefill(&text, results);
    put_decode(&text, results);
    put_projection(&text, &results->subject);
    put_profiles(&text, results);
    put_notes(&text, results);
    put_json(&text, "}\n");
    fwrite(text.bytes, 1, text.length, out);
    buffer_free(&text);
}
