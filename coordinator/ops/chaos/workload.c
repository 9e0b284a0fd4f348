#include "coordinator/ops/chaos/workload.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "coordinator/ops/chaos/scenario.h"

void workload_create(struct workload *workload, uint64_t seed, const struct model *model,
                     int32_t chunk, int32_t context) {
    int32_t longest = MIN(MAX(2 * chunk, 4 * DELTA_CHUNK) + 1 + (int32_t)draw(&seed, DELTA_CHUNK),
                          context - REPLY_TOKENS);
    int32_t lengths[WORKLOAD_REQUESTS] = {1 + (int32_t)draw(&seed, 2 * DELTA_CHUNK), longest,
                                          longest};
    memset(workload, 0, sizeof *workload);
    for (int32_t i = 0; i < WORKLOAD_REQUESTS; i++) {
        int32_t *ids = allocate((size_t)lengths[i], sizeof *ids);
        for (int32_t at = 0; at < lengths[i]; at++)
            ids[at] = i == 2 && at < longest - POOL_TOKENS
                          ? workload->requests[1].prompt.ids[at]
                          : (int32_t)draw(&seed, (uint32_t)tokenizer_count(model->tokenizer));
        workload->requests[i] =
            (struct sequence_params){.prompt = {.ids = ids, .count = lengths[i]},
                                     .max_tokens = REPLY_TOKENS,
                                     .temperature = i > 0,
                                     .top_p = 0.95,
                                     .frequency_penalty = i == 2,
                                     .has_seed = true,
                                     .seed = seed,
                                     .ignore_eos = true};
    }
}

void workload_free(struct workload *workload) {
    for (int32_t i = 0; i < WORKLOAD_REQUESTS; i++) {
        if (workload->replies[i].sequence != NULL)
            engine_cancel(workload->replies[i].sequence);
        free(workload->requests[i].prompt.ids);
    }
    memset(workload, 0, sizeof *workload);
}

static void note_failure(struct workload *workload, struct status cause) {
    if (!failed(workload->failure))
        workload->failure = cause;
}

static void on_event(void *context, const struct reply_event *event) {
    struct reply *reply = context;
    if (event->kind == REPLY_TOKEN) {
        INVARIANT(reply->count < REPLY_TOKENS);
        reply->tokens[reply->count++] = (struct token_value){event->token, event->logprob};
        reply->workload->last_token_ms = monotonic_ms();
        return;
    }
    reply->sequence = NULL;
    if (event->kind == REPLY_ERROR)
        note_failure(reply->workload, *event->cause);
}

void workload_submit(struct workload *workload, struct engine *engine, bool bypass_cache) {
    for (int32_t i = 0; i < WORKLOAD_REQUESTS; i++) {
        struct reply *reply = &workload->replies[i];
        struct status refusal;
        *reply = (struct reply){.workload = workload};
        workload->requests[i].bypass_cache = bypass_cache;
        if (engine_submit(engine, &workload->requests[i], (struct reply_listener){on_event, reply},
                          &reply->sequence, &refusal) != VERDICT_ADMITTED)
            note_failure(workload, refusal);
    }
}

bool workload_is_open(const struct workload *workload) {
    bool open = false;
    for (int32_t i = 0; i < WORKLOAD_REQUESTS; i++)
        open |= workload->replies[i].sequence != NULL;
    return open;
}

bool same_replies(const struct reply *a, const struct reply *b) {
    bool same = true;
    for (int32_t i = 0; i < WORKLOAD_REQUESTS; i++)
        same &=
            a[i].count == b[i].count &&
            memcmp((const char *)a[i].tokens, (const char *)b[i].tokens, sizeof a[i].tokens) == 0;
    return same;
}
