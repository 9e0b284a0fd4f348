#include "coordinator/ops/chaos/workload.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "coordinator/ops/chaos/scenario.h"

enum {
    /* A history must be long enough to be written to disk, and leave some prompt to be read. */
    LEAST_HISTORY_TOKENS = 72,
    LEAST_CONTINUED_TOKENS = 96,
    VARIED_STREAMS = 3,
};

struct status workload_check(struct workload_size size, int32_t context) {
    int32_t needed = MAX(size.prompt_tokens, LEAST_CONTINUED_TOKENS) + size.reply_tokens;
    if (context < needed)
        return status_error(STATUS_INVALID,
                            "the prompts and replies need a --context of at least %d, and the "
                            "group's is %d",
                            needed, context);
    return status_ok();
}

static void write_request(struct workload *workload, int32_t index, int32_t length, uint64_t *seed,
                          const struct model *model) {
    int32_t *ids = allocate((size_t)length, sizeof *ids);
    for (int32_t at = 0; at < length; at++)
        ids[at] = index == 2 && at < length - POOL_TOKENS
                      ? workload->clients[1].request.prompt.ids[at]
                      : (int32_t)draw(seed, (uint32_t)tokenizer_count(model->tokenizer));
    workload->clients[index].request =
        (struct sequence_params){.prompt = {.ids = ids, .count = length},
                                 .temperature = index > 0 || workload->count < VARIED_STREAMS,
                                 .top_p = 0.95,
                                 .frequency_penalty = index % VARIED_STREAMS == 2,
                                 .has_seed = true,
                                 .seed = *seed,
                                 .ignore_eos = true};
}

void workload_create(struct workload *workload, uint64_t seed, struct workload_size size,
                     bool has_history, const struct model *model, int32_t chunk, int32_t context) {
    int32_t three_chunks = MAX(2 * chunk, 4 * DELTA_CHUNK) + 1 + (int32_t)draw(&seed, DELTA_CHUNK);
    int32_t longest = size.prompt_tokens > 0 ? size.prompt_tokens
                                             : MIN(three_chunks, context - size.reply_tokens);
    if (has_history)
        longest = MAX(longest, LEAST_CONTINUED_TOKENS);
    int32_t shortest = MIN(1 + (int32_t)draw(&seed, 2 * DELTA_CHUNK), longest);
    *workload = (struct workload){
        .clients = allocate((size_t)size.streams, sizeof *workload->clients),
        .count = size.streams,
        .prompt_tokens = longest,
        .history_tokens = has_history ? MAX(longest / 2, LEAST_HISTORY_TOKENS) : 0};
    for (int32_t i = 0; i < size.streams; i++) {
        struct client *client = &workload->clients[i];
        bool is_short = i == 0 && size.streams >= VARIED_STREAMS;
        write_request(workload, i, is_short ? shortest : longest, &seed, model);
        client->workload = workload;
        client->request.max_tokens = size.reply_tokens;
        client->history = client->request;
        client->history.prompt.count = is_short ? 0 : workload->history_tokens;
        client->history.max_tokens = 1;
        client->tokens = allocate((size_t)size.reply_tokens, sizeof *client->tokens);
    }
}

void workload_free(struct workload *workload) {
    for (int32_t i = 0; i < workload->count; i++) {
        struct client *client = &workload->clients[i];
        if (client->sequence != NULL)
            engine_cancel(client->sequence);
        free(client->request.prompt.ids);
        free(client->tokens);
    }
    free(workload->clients);
    memset(workload, 0, sizeof *workload);
}

static void note_failure(struct workload *workload, struct status cause) {
    if (!failed(workload->failure))
        workload->failure = cause;
}

static void take_token(struct client *client, struct token_value token) {
    INVARIANT(client->received < client->request.max_tokens);
    if (client->received == client->known)
        client->tokens[client->known++] = token;
    client->workload->differs |= memcmp((const char *)&client->tokens[client->received++],
                                        (const char *)&token, sizeof token) != 0;
    client->workload->last_token_ms = monotonic_ms();
}

static void on_event(void *context, const struct reply_event *event) {
    struct client *client = context;
    struct workload *workload = client->workload;
    if (event->kind != REPLY_TOKEN)
        client->sequence = NULL;
    if (event->kind == REPLY_ERROR)
        note_failure(workload, *event->cause);
    if (workload->round == ROUND_HISTORY)
        return;
    if (event->kind == REPLY_TOKEN)
        take_token(client, (struct token_value){event->token, event->logprob});
    if (event->kind == REPLY_END)
        workload->differs |= client->received != client->request.max_tokens;
    if (workload->round == ROUND_FAULTY)
        client->cached_tokens = event->cached_tokens;
}

static void submit(struct client *client, struct engine *engine,
                   const struct sequence_params *params) {
    struct status refusal;
    client->received = 0;
    if (engine_submit(engine, params, (struct reply_listener){on_event, client}, &client->sequence,
                      &refusal) != VERDICT_ADMITTED)
        note_failure(client->workload, refusal);
}

void workload_submit(struct workload *workload, struct engine *engine, enum round round) {
    workload->round = round;
    for (int32_t i = 0; i < workload->count; i++) {
        struct client *client = &workload->clients[i];
        client->request.bypass_cache = round == ROUND_REFERENCE;
        if (round != ROUND_HISTORY)
            submit(client, engine, &client->request);
        else if (client->history.prompt.count > 0)
            submit(client, engine, &client->history);
    }
}

bool workload_is_open(const struct workload *workload) {
    bool open = false;
    for (int32_t i = 0; i < workload->count; i++)
        open |= workload->clients[i].sequence != NULL;
    return open;
}

void workload_cut_off(struct workload *workload, const struct engine *engine) {
    struct sequence_report reports[MAX_QUEUED_REQUESTS];
    int32_t count = engine_sequences(engine, reports, MAX_QUEUED_REQUESTS);
    for (int32_t i = 0; i < workload->count; i++) {
        struct client *client = &workload->clients[i];
        client->was_cut_off = client->sequence != NULL;
        if (!client->was_cut_off)
            continue;
        for (int32_t at = 0; at < count; at++)
            if (reports[at].number == engine_sequence_number(client->sequence))
                client->computed_tokens = reports[at].computed_tokens;
        engine_cancel(client->sequence);
        client->sequence = NULL;
    }
}

void workload_retry(struct workload *workload, struct engine *engine) {
    for (int32_t i = 0; i < workload->count; i++)
        if (workload->clients[i].was_cut_off)
            submit(&workload->clients[i], engine, &workload->clients[i].request);
}

/* A history's last token has no row in the cache. */
bool retries_were_cached(const struct workload *workload) {
    bool were_cached = true;
    for (int32_t i = 0; i < workload->count; i++) {
        const struct client *client = &workload->clients[i];
        were_cached &=
            !client->was_cut_off || client->cached_tokens >= client->history.prompt.count - 1;
    }
    return were_cached;
}

int64_t workload_cached_tokens(const struct workload *workload) {
    int64_t tokens = 0;
    for (int32_t i = 0; i < workload->count; i++)
        tokens += workload->clients[i].cached_tokens;
    return tokens;
}

int64_t tokens_lost_by_retries(const struct workload *workload) {
    int64_t tokens = 0;
    for (int32_t i = 0; i < workload->count; i++)
        tokens += MAX(workload->clients[i].computed_tokens - workload->clients[i].cached_tokens, 0);
    return tokens;
}
