/* Requests, from admission to their last event. */
#include <inttypes.h>
#include <sys/param.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "coordinator/engine/state.h"

enum { PROGRESS_NOTE_MS = 2000 };

/* Dividing logits by less could overflow, and would pick the greedy token anyway. */
static const double LEAST_TEMPERATURE = 1e-5;

/* An admitted request. */
struct open_sequence {
    LIST_ENTRY(open_sequence) link;
    struct engine *engine;
    const struct sequence_params *request;
    struct reply_listener listener;
    struct sequence *sequence; /* NULL once the scheduler has ended it */
    struct reply_text text;
    uint64_t number;
    int32_t max_tokens, tokens_left;
    int32_t noted_position;
    int64_t noted_ms;
    int32_t cached_tokens;
    int64_t admitted_us, last_token_us;
};

void engine_cancel(struct open_sequence *job) {
    if (job->sequence != NULL)
        scheduler_cancel(job->engine->scheduler, job->sequence);
    step_soon(job->engine);
    LIST_REMOVE(job, link);
    reply_text_free(&job->text);
    free(job);
}

static void end_job(struct open_sequence *job, struct reply_event event) {
    struct reply_listener listener = job->listener;
    event.cached_tokens = job->cached_tokens;
    engine_cancel(job);
    listener.notify(listener.context, &event);
}

static void time_token(struct open_sequence *job) {
    struct engine_counters *counters = &job->engine->counters;
    int64_t now_us = monotonic_us();
    if (job->last_token_us == 0)
        histogram_add(&counters->first_token, 1e-6 * (double)(now_us - job->admitted_us));
    else
        histogram_add(&counters->token_gap, 1e-6 * (double)(now_us - job->last_token_us));
    job->last_token_us = now_us;
    counters->generated_tokens++;
}

static void take_token(struct open_sequence *job, const struct sequence_event *sampled) {
    int32_t id = sampled->token;
    const struct model *model = job->engine->model;
    struct token token = model_token(model, id);
    bool stops = !job->request->ignore_eos && model_stops_at(model, id);
    bool spent = --job->tokens_left == 0;
    time_token(job);

    struct buffer text = {0};
    struct reply_event event = {.kind = REPLY_TOKEN,
                                .token = id,
                                .logprob = sampled->logprob,
                                .alternatives = sampled->alternatives,
                                .cached_tokens = job->cached_tokens,
                                .text = &text,
                                .text_offset = job->text.decoder.characters};
    reply_text_push(&job->text, token.bytes, stops || token.special ? 0 : token.length,
                    stops || spent, &text);
    event.finish = stops || job->text.stopped ? FINISH_STOP : spent ? FINISH_LENGTH : FINISH_NONE;
    job->listener.notify(job->listener.context, &event);
    buffer_free(&text);
    if (event.finish != FINISH_NONE)
        end_job(job, (struct reply_event){.kind = REPLY_END, .finish = event.finish});
}

static void note_progress(struct open_sequence *job, int32_t position) {
    int64_t now_ms = monotonic_ms();
    if (job->noted_position == 0 || position < job->noted_position) {
        job->noted_ms = job->engine->step_began_ms;
        job->noted_position = MIN(job->cached_tokens, position);
    } else if (now_ms - job->noted_ms < PROGRESS_NOTE_MS) {
        return;
    }
    log_line("request %" PRIu64 ": read %d of %d prompt tokens (%.0f tok/s)", job->number, position,
             job->request->prompt.count,
             1000.0 * (position - job->noted_position) / (double)MAX(now_ms - job->noted_ms, 1));
    job->noted_position = position;
    job->noted_ms = now_ms;
}

static void end_broken_job(struct open_sequence *job, int32_t position) {
    struct status cause = status_error(STATUS_INVALID,
                                       "the model's logits for position %d are not finite; the "
                                       "checkpoint may be damaged",
                                       position);
    end_job(job, (struct reply_event){.kind = REPLY_ERROR, .cause = &cause});
}

static void end_fatal_job(struct open_sequence *job, int32_t position) {
    struct status cause = status_error(
        STATUS_INVALID, "the request stopped the group %d times at position %d; the last time, %s",
        MAX_CRASHES, position, group_membership(job->engine->group)->cause.message);
    end_job(job, (struct reply_event){.kind = REPLY_ERROR, .cause = &cause});
}

static void end_cramped_job(struct open_sequence *job) {
    struct status cause =
        status_error(STATUS_ABORTED,
                     "a rank is missing, and the others have room for a context of only %d tokens",
                     job->engine->context);
    end_job(job, (struct reply_event){.kind = REPLY_ERROR, .cause = &cause});
}

void fit_jobs(struct engine *engine) {
    for (struct open_sequence *job = LIST_FIRST(&engine->jobs), *next; job != NULL; job = next) {
        next = LIST_NEXT(job, link);
        int32_t room = engine->context - job->request->prompt.count;
        if (room < job->max_tokens && room <= job->max_tokens - job->tokens_left)
            end_cramped_job(job);
        else
            scheduler_limit(job->sequence, MIN(job->max_tokens, room));
    }
}

static void on_sequence_event(void *owner, const struct sequence_event *event) {
    struct open_sequence *job = owner;
    job->cached_tokens = event->cached;
    switch (event->kind) {
    case SEQUENCE_PROGRESS:
        note_progress(job, event->position);
        break;
    case SEQUENCE_SCORE:
        job->listener.notify(job->listener.context,
                             &(struct reply_event){.kind = REPLY_SCORE,
                                                   .token = event->token,
                                                   .logprob = event->logprob,
                                                   .alternatives = event->alternatives});
        break;
    case SEQUENCE_TOKEN:
        take_token(job, event);
        break;
    case SEQUENCE_SPENT:
        job->sequence = NULL;
        if (job->tokens_left > 0)
            end_cramped_job(job);
        else
            end_job(job, (struct reply_event){.kind = REPLY_END, .finish = FINISH_LENGTH});
        break;
    case SEQUENCE_FATAL:
        job->sequence = NULL;
        end_fatal_job(job, event->position);
        break;
    case SEQUENCE_BROKEN:
        job->sequence = NULL;
        end_broken_job(job, event->position);
        break;
    }
}

static struct sampling sampling_for(const struct sequence_params *request) {
    struct sampling sampling = {
        .temperature = (float)request->temperature,
        .top_p = (float)request->top_p,
        .seed = request->seed,
        .choice = request->choice,
        .top_k = request->top_k,
        .min_p = (float)request->min_p,
        .presence_penalty = (float)request->presence_penalty,
        .frequency_penalty = (float)request->frequency_penalty,
        .repetition_penalty =
            request->repetition_penalty != 1 ? (float)request->repetition_penalty : 0,
    };
    if (request->temperature < LEAST_TEMPERATURE || sampling.top_p == 0) {
        sampling.temperature = 0;
        sampling.top_p = 1;
    }
    if (!request->has_seed)
        INVARIANT(getrandom(&sampling.seed, sizeof sampling.seed, 0) == sizeof sampling.seed);
    return sampling;
}

static struct sequence_spec spec_for(const struct sequence_params *request, int32_t max_tokens,
                                     struct open_sequence *job) {
    struct sequence_spec spec = {.prompt = request->prompt.ids,
                                 .prompt_count = request->prompt.count,
                                 .max_tokens = max_tokens,
                                 .sampling = sampling_for(request),
                                 .biases = request->biases,
                                 .bias_count = request->bias_count,
                                 .alternatives = request->top_logprobs,
                                 .score_prompt = request->score_prompt,
                                 .bypass_cache = request->bypass_cache,
                                 .notify = on_sequence_event,
                                 .owner = job};
    _Static_assert(sizeof request->cache_marks <= sizeof spec.marks, "every mark is kept");
    memcpy(spec.marks, request->cache_marks, sizeof request->cache_marks);
    return spec;
}

static struct status check_available(const struct engine *engine) {
    struct engine_report report = engine_report(engine);
    switch (report.state) {
    case ENGINE_WAITING:
        return status_error(STATUS_ABORTED, "the server is waiting for its workers");
    case ENGINE_LOADING:
        return status_error(STATUS_ABORTED, "the model is loading");
    case ENGINE_UNAVAILABLE:
    case ENGINE_FAILED:
        return status_error(STATUS_ABORTED, "%s", report.group->cause.message);
    case ENGINE_STOPPING:
        return status_error(STATUS_ABORTED, "the server is shutting down");
    case ENGINE_READY:
    case ENGINE_RECOVERING:
        break;
    }
    return status_ok();
}

static struct status fit_reply(const struct engine *engine, const struct sequence_params *request,
                               int32_t *max_tokens) {
    int32_t room = engine->context - request->prompt.count;
    int32_t wanted =
        request->max_tokens != TOKENS_UNSET ? request->max_tokens : engine->config.max_tokens;
    if (room < 0 || (room == 0 && wanted != 0))
        return status_error(STATUS_EXHAUSTED,
                            "the prompt is too long: it has %d tokens, and the context of %d must "
                            "hold the reply as well",
                            request->prompt.count, engine->context);
    *max_tokens = wanted == TOKENS_UNSET ? room : MIN(wanted, room);
    return status_ok();
}

enum verdict engine_submit(struct engine *engine, const struct sequence_params *request,
                           struct reply_listener listener, struct open_sequence **admitted,
                           struct status *refusal) {
    *refusal = check_available(engine);
    if (failed(*refusal))
        return VERDICT_UNAVAILABLE;
    int32_t max_tokens = 0;
    *refusal = fit_reply(engine, request, &max_tokens);
    if (failed(*refusal))
        return VERDICT_TOO_LONG;

    struct open_sequence *job = allocate(1, sizeof *job);
    struct sequence_spec spec = spec_for(request, max_tokens, job);
    struct sequence *sequence = scheduler_submit(engine->scheduler, &spec);
    if (sequence == NULL) {
        free(job);
        engine->counters.refused++;
        *refusal =
            status_error(STATUS_EXHAUSTED, "%d requests are already waiting; try again later",
                         MAX_QUEUED_REQUESTS);
        return VERDICT_QUEUE_FULL;
    }
    *job = (struct open_sequence){.engine = engine,
                                  .request = request,
                                  .listener = listener,
                                  .sequence = sequence,
                                  .text.stops = &request->stops,
                                  .number = ++engine->jobs_admitted,
                                  .max_tokens = max_tokens,
                                  .tokens_left = max_tokens,
                                  .admitted_us = monotonic_us()};
    LIST_INSERT_HEAD(&engine->jobs, job, link);
    engine->counters.prompt_tokens += (uint64_t)request->prompt.count;
    step_soon(engine);
    *admitted = job;
    return VERDICT_ADMITTED;
}

void abort_jobs(struct engine *engine) {
    struct status cause = check_available(engine);
    for (struct open_sequence *job = LIST_FIRST(&engine->jobs), *next; job != NULL; job = next) {
        next = LIST_NEXT(job, link);
        end_job(job, (struct reply_event){.kind = REPLY_ERROR, .cause = &cause});
    }
}

static struct sequence_report describe(const struct open_sequence *job) {
    struct sequence_progress progress = sequence_progress(job->sequence);
    int32_t prompt = job->request->prompt.count;
    enum sequence_state state = progress.length < prompt ? SEQUENCE_PREFILLING : SEQUENCE_DECODING;
    if (!progress.running)
        state = progress.started ? SEQUENCE_PREEMPTED : SEQUENCE_QUEUED;
    return (struct sequence_report){.number = job->number,
                                    .state = state,
                                    .prompt_tokens = prompt,
                                    .prefilled_tokens = MIN(progress.length, prompt),
                                    .cached_tokens = progress.cached,
                                    .generated_tokens = progress.generated};
}

int32_t engine_sequences(const struct engine *engine, struct sequence_report *streams,
                         int32_t capacity) {
    int32_t count = 0;
    for (const struct open_sequence *job = LIST_FIRST(&engine->jobs);
         job != NULL && count < capacity; job = LIST_NEXT(job, link))
        streams[count++] = describe(job);
    return count;
}

uint64_t engine_sequence_number(const struct open_sequence *job) {
    return job->number;
}
