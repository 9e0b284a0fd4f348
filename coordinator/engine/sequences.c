/* Open sequences, from their submission to the last event of their reply. */
#include <inttypes.h>
#include <sys/param.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "coordinator/engine/state.h"
#include "coordinator/engine/stopping.h"

enum { PROGRESS_NOTE_MS = 2000 };

/* Dividing logits by less could overflow, and would pick the greedy token anyway. */
static const double LEAST_TEMPERATURE = 1e-5;

/* The scheduler knows only token ids. This adds the reply's text, its stops and its timing. */
struct open_sequence {
    LIST_ENTRY(open_sequence) link;
    struct engine *engine;
    const struct sequence_params *params;
    struct reply_listener listener;
    uint64_t number;
    struct sequence *sequence; /* in the scheduler; NULL until there is one */
    struct event *hold;        /* ends the wait for a group */
    int64_t hold_ends_ms;      /* This is 0 unless the sequence is held. */
    struct reply_text text;
    struct token_value biases[MAX_BIASES];
    int32_t max_tokens, tokens_left;
    int32_t noted_position;
    int64_t noted_ms;
    int32_t cached_tokens;
    int64_t submitted_us, last_token_us;
};

void engine_cancel(struct open_sequence *open) {
    if (open->sequence != NULL)
        scheduler_release(open->engine->scheduler, open->sequence);
    else
        open->engine->early_sequences--;
    event_free(open->hold);
    step_soon(open->engine);
    LIST_REMOVE(open, link);
    reply_text_free(&open->text);
    free(open);
}

static void end_reply(struct open_sequence *open, struct reply_event event) {
    struct reply_listener listener = open->listener;
    event.cached_tokens = open->cached_tokens;
    engine_cancel(open);
    listener.notify(listener.context, &event);
}

static void time_token(struct open_sequence *open) {
    struct engine_counters *counters = &open->engine->counters;
    int64_t now_us = monotonic_us();
    if (open->last_token_us == 0)
        histogram_add(&counters->first_token, 1e-6 * (double)(now_us - open->submitted_us));
    else
        histogram_add(&counters->token_gap, 1e-6 * (double)(now_us - open->last_token_us));
    open->last_token_us = now_us;
    counters->generated_tokens++;
}

static void take_token(struct open_sequence *open, const struct sequence_event *sampled) {
    int32_t id = sampled->token;
    const struct model *model = open->engine->model;
    struct token token = model_token(model, id);
    bool stops = is_stop_token(model, open->params, id);
    bool spent = --open->tokens_left == 0;
    open->text.ignores_stops = open->max_tokens - open->tokens_left <= open->params->min_tokens;
    time_token(open);

    struct buffer text = {0};
    struct reply_event event = {.kind = REPLY_TOKEN,
                                .token = id,
                                .logprob = sampled->logprob,
                                .alternatives = sampled->alternatives,
                                .cached_tokens = open->cached_tokens,
                                .text = &text,
                                .text_offset = open->text.decoder.characters};
    reply_text_push(&open->text, token.bytes, stops || token.special ? 0 : token.length,
                    stops || spent, &text);
    event.finish = stops || open->text.stopped ? FINISH_STOP : spent ? FINISH_LENGTH : FINISH_NONE;
    open->listener.notify(open->listener.context, &event);
    buffer_free(&text);
    if (event.finish != FINISH_NONE)
        end_reply(open, (struct reply_event){.kind = REPLY_END, .finish = event.finish});
}

static void note_progress(struct open_sequence *open, int32_t position) {
    int64_t now_ms = monotonic_ms();
    if (open->noted_position == 0 || position < open->noted_position) {
        open->noted_ms = open->engine->step_began_ms;
        open->noted_position = MIN(open->cached_tokens, position);
    } else if (now_ms - open->noted_ms < PROGRESS_NOTE_MS) {
        return;
    }
    log_line("request %" PRIu64 ": read %d of %d prompt tokens (%.0f tok/s)", open->number,
             position, open->params->prompt.count,
             1000.0 * (position - open->noted_position) / (double)MAX(now_ms - open->noted_ms, 1));
    open->noted_position = position;
    open->noted_ms = now_ms;
}

static void fail_reply(struct open_sequence *open, struct status cause) {
    open->engine->counters.failures++;
    end_reply(open, (struct reply_event){.kind = REPLY_ERROR, .cause = &cause});
}

static void fail_by_grammar(struct open_sequence *open) {
    struct status cause = matcher_failure(sequence_matcher(open->sequence));
    bool stuck = cause.code != STATUS_ABORTED;
    end_reply(open, (struct reply_event){.kind = REPLY_ERROR, .stuck = stuck, .cause = &cause});
}

static struct status context_shrank(const struct engine *engine) {
    return status_error(
        STATUS_ABORTED,
        "a rank is missing, and the others have room for a context of only %d tokens",
        engine->context);
}

void fit_sequences(struct engine *engine) {
    for (struct open_sequence *open = LIST_FIRST(&engine->sequences), *next; open != NULL;
         open = next) {
        next = LIST_NEXT(open, link);
        int32_t room = engine->context - open->params->prompt.count;
        if (room < open->max_tokens && room <= open->max_tokens - open->tokens_left)
            fail_reply(open, context_shrank(open->engine));
        else
            scheduler_limit(open->sequence, MIN(open->max_tokens, room));
    }
}

static void take_event(const struct sequence_event *event) {
    struct open_sequence *open = event->owner;
    open->cached_tokens = event->cached;
    switch (event->kind) {
    case SEQUENCE_PROGRESS:
        note_progress(open, event->position);
        break;
    case SEQUENCE_SCORE:
        open->listener.notify(
            open->listener.context,
            &(struct reply_event){.kind = REPLY_SCORE,
                                  .token = vocabulary_id(open->engine->model, event->token),
                                  .logprob = event->logprob,
                                  .alternatives = event->alternatives});
        break;
    case SEQUENCE_TOKEN:
        take_token(open, event);
        break;
    case SEQUENCE_SPENT:
        if (open->tokens_left > 0)
            fail_reply(open, context_shrank(open->engine));
        else
            end_reply(open, (struct reply_event){.kind = REPLY_END, .finish = FINISH_LENGTH});
        break;
    case SEQUENCE_STUCK:
        fail_by_grammar(open);
        break;
    case SEQUENCE_FATAL:
        fail_reply(
            open, status_error(
                      STATUS_INVALID,
                      "the request stopped the group %d times at position %d; the last time, %s",
                      MAX_CRASHES, event->position, open->engine->group.membership->cause.message));
        break;
    case SEQUENCE_BROKEN:
        fail_reply(
            open,
            status_error(
                STATUS_INVALID,
                "the model's logits for position %d are not finite; the checkpoint may be damaged",
                event->position));
        break;
    }
}

void deliver_events(struct engine *engine) {
    for (const struct sequence_event *event;
         (event = scheduler_next_event(engine->scheduler)) != NULL;)
        take_event(event);
}

static struct sampling sampling_for(const struct sequence_params *params) {
    struct sampling sampling = {
        .temperature = (float)params->temperature,
        .top_p = (float)params->top_p,
        .seed = params->seed,
        .choice = params->choice,
        .top_k = params->top_k,
        .min_p = (float)params->min_p,
        .presence_penalty = (float)params->presence_penalty,
        .frequency_penalty = (float)params->frequency_penalty,
        .repetition_penalty =
            params->repetition_penalty != 1 ? (float)params->repetition_penalty : 0,
        /* The prompt's last row samples the first token. */
        .held_until = params->prompt.count - 1 + MIN(params->min_tokens, MAX_CONTEXT),
    };
    if (params->temperature < LEAST_TEMPERATURE || sampling.top_p == 0) {
        sampling.temperature = 0;
        sampling.top_p = 1;
    }
    if (!params->has_seed)
        INVARIANT(getrandom(&sampling.seed, sizeof sampling.seed, 0) == sizeof sampling.seed);
    return sampling;
}

static struct sequence_spec spec_for(const struct sequence_params *params, int32_t max_tokens,
                                     struct open_sequence *open) {
    struct sequence_spec spec = {.prompt = params->prompt.ids,
                                 .prompt_count = params->prompt.count,
                                 .images = params->images,
                                 .max_tokens = max_tokens,
                                 .sampling = sampling_for(params),
                                 .biases = open->biases,
                                 .bias_count =
                                     list_biases(open->engine->model, params, open->biases),
                                 .alternatives = params->top_logprobs,
                                 .grammar = params->grammar,
                                 .score_prompt = params->score_prompt,
                                 .bypass_cache = params->bypass_cache,
                                 .owner = open};
    _Static_assert(sizeof params->cache_marks <= sizeof spec.marks, "every mark is kept");
    memcpy(spec.marks, params->cache_marks, sizeof params->cache_marks);
    return spec;
}

static struct status check_available(const struct engine *engine) {
    switch (state_of(engine)) {
    case ENGINE_WAITING:
        return status_error(STATUS_ABORTED, "the server is waiting for its workers");
    case ENGINE_LOADING:
        return status_error(STATUS_ABORTED, "the model is loading");
    case ENGINE_UNAVAILABLE:
    case ENGINE_FAILED:
        return status_error(STATUS_ABORTED, "%s", engine->group.membership->cause.message);
    case ENGINE_STOPPING:
        return status_error(STATUS_ABORTED, "the server is shutting down");
    case ENGINE_READY:
    case ENGINE_RECOVERING:
        break;
    }
    return status_ok();
}

static struct status fit_reply(const struct engine *engine, const struct sequence_params *params,
                               int32_t *max_tokens) {
    int32_t room = engine->context - params->prompt.count;
    int32_t wanted =
        params->max_tokens != TOKENS_UNSET ? params->max_tokens : engine->config.max_tokens;
    if (room < 0 || (room == 0 && wanted != 0))
        return status_error(STATUS_EXHAUSTED,
                            "the prompt is too long: it has %d tokens, and the context of %d must "
                            "hold the reply as well",
                            params->prompt.count, engine->context);
    *max_tokens = wanted == TOKENS_UNSET ? room : MIN(wanted, room);
    return status_ok();
}

static bool can_hold(const struct engine *engine) {
    return engine->config.hold_s > 0 && !engine->draining && state_of(engine) != ENGINE_FAILED &&
           state_of(engine) != ENGINE_STOPPING;
}

static void on_hold_end(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct open_sequence *open = context;
    fail_reply(open, status_within(check_available(open->engine), "after a wait of %g s (--hold)",
                                   open->engine->config.hold_s));
}

static void begin_hold(struct open_sequence *open) {
    int64_t hold_us = (int64_t)(1e6 * open->engine->config.hold_s);
    open->hold_ends_ms = monotonic_ms() + hold_us / 1000;
    event_add(open->hold, &(struct timeval){hold_us / 1000000, hold_us % 1000000});
}

/* Returns false if the scheduler's queue is full. */
static bool schedule(struct open_sequence *open, int32_t max_tokens) {
    open->max_tokens = open->tokens_left = max_tokens;
    struct sequence_spec spec = spec_for(open->params, max_tokens, open);
    open->sequence = scheduler_submit(open->engine->scheduler, &spec);
    return open->sequence != NULL;
}

enum verdict engine_submit(struct engine *engine, const struct sequence_params *params,
                           struct reply_listener listener, struct open_sequence **admitted,
                           struct status *refusal) {
    *refusal = check_available(engine);
    bool must_wait = failed(*refusal);
    if (must_wait && !can_hold(engine))
        return VERDICT_UNAVAILABLE;
    if (params->images.count > 0 && engine->lacks_tower) {
        *refusal = status_error(STATUS_ABORTED, NO_TOWER);
        return VERDICT_UNAVAILABLE;
    }
    int32_t max_tokens = 0;
    *refusal = fit_reply(engine, params, &max_tokens);
    if (failed(*refusal))
        return VERDICT_TOO_LONG;

    struct open_sequence *open = allocate(1, sizeof *open);
    *open = (struct open_sequence){.engine = engine,
                                   .params = params,
                                   .listener = listener,
                                   .text.stops = &params->stops,
                                   .submitted_us = monotonic_us()};
    bool is_early = engine->scheduler == NULL;
    if (is_early ? engine->early_sequences >= MAX_QUEUED_REQUESTS : !schedule(open, max_tokens)) {
        free(open);
        engine->counters.refused++;
        *refusal =
            status_error(STATUS_EXHAUSTED, "%d requests are already waiting; try again later",
                         MAX_QUEUED_REQUESTS);
        return VERDICT_QUEUE_FULL;
    }
    engine->early_sequences += is_early;
    open->number = ++engine->submitted;
    open->hold = evtimer_new(event_get_base(engine->next_step), on_hold_end, open);
    INVARIANT(open->hold != NULL);
    if (must_wait)
        begin_hold(open);
    LIST_INSERT_HEAD(&engine->sequences, open, link);
    engine->counters.prompt_tokens += (uint64_t)params->prompt.count;
    step_soon(engine);
    *admitted = open;
    return VERDICT_ADMITTED;
}

void hold_sequences(struct engine *engine) {
    if (!can_hold(engine)) {
        abort_sequences(engine);
        return;
    }
    for (struct open_sequence *open = LIST_FIRST(&engine->sequences); open != NULL;
         open = LIST_NEXT(open, link))
        begin_hold(open);
}

int32_t count_held_sequences(const struct engine *engine) {
    int32_t count = 0;
    for (const struct open_sequence *open = LIST_FIRST(&engine->sequences); open != NULL;
         open = LIST_NEXT(open, link))
        count += open->hold_ends_ms != 0;
    return count;
}

/* The context may have turned out smaller than it was when the sequence came. */
static void schedule_early(struct open_sequence *open) {
    int32_t max_tokens = 0;
    struct status fit = fit_reply(open->engine, open->params, &max_tokens);
    if (failed(fit)) {
        end_reply(open, (struct reply_event){.kind = REPLY_ERROR, .too_long = true, .cause = &fit});
        return;
    }
    INVARIANT(schedule(open, max_tokens));
    open->engine->early_sequences--;
}

void release_sequences(struct engine *engine) {
    struct open_sequence *newest_first[MAX_QUEUED_REQUESTS];
    int32_t count = 0;
    for (struct open_sequence *open = LIST_FIRST(&engine->sequences); open != NULL;
         open = LIST_NEXT(open, link)) {
        event_del(open->hold);
        open->hold_ends_ms = 0;
        if (open->sequence == NULL)
            newest_first[count++] = open;
    }
    while (count > 0)
        schedule_early(newest_first[--count]);
}

void abort_sequences(struct engine *engine) {
    struct status cause = check_available(engine);
    for (struct open_sequence *open = LIST_FIRST(&engine->sequences), *next; open != NULL;
         open = next) {
        next = LIST_NEXT(open, link);
        fail_reply(open, cause);
    }
}

static bool has_image(const struct prompt_images *images, const struct cache_key *identity) {
    for (int32_t i = 0; i < images->count; i++)
        if (identity == NULL || same_key(images->items[i].image->identity, *identity))
            return true;
    return false;
}

void fail_sequences_with_images(struct engine *engine, const struct cache_key *identity,
                                struct status cause) {
    for (struct open_sequence *open = LIST_FIRST(&engine->sequences), *next; open != NULL;
         open = next) {
        next = LIST_NEXT(open, link);
        if (has_image(&open->params->images, identity))
            fail_reply(open, cause);
    }
}

static struct sequence_report report_of(const struct open_sequence *open) {
    struct sequence_report report = {.state = SEQUENCE_QUEUED,
                                     .prompt_tokens = open->params->prompt.count};
    if (open->sequence != NULL)
        report = sequence_report(open->sequence);
    report.number = open->number;
    if (open->hold_ends_ms != 0)
        report.hold_left_ms = MAX(open->hold_ends_ms - monotonic_ms(), 1);
    return report;
}

int32_t engine_sequences(const struct engine *engine, struct sequence_report *reports,
                         int32_t capacity) {
    int32_t count = 0;
    for (const struct open_sequence *open = LIST_FIRST(&engine->sequences);
         open != NULL && count < capacity; open = LIST_NEXT(open, link))
        reports[count++] = report_of(open);
    return count;
}

uint64_t engine_sequence_number(const struct open_sequence *open) {
    return open->number;
}
