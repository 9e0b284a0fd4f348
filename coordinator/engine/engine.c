#include "coordinator/engine/engine.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/random.h>

#include "proto/alloc.h"
#include "proto/clock.h"
#include "proto/log.h"

enum { PROGRESS_NOTE_MS = 2000 };

/* Dividing logits by less could overflow, and would pick the greedy token anyway. */
static const double LEAST_TEMPERATURE = 1e-5;

const char *const DEVICE_CHOICES[] = {"auto", "cpu", "cuda", NULL};

/* An admitted request. */
struct job {
    LIST_ENTRY(job) link;
    struct engine *engine;
    const struct request *request;
    struct reply_listener listener;
    struct sequence *sequence; /* NULL once the scheduler has ended it */
    struct reply_text text;
    uint64_t number;
    int32_t tokens_left;
    int32_t noted_position;
    int64_t noted_ms;
};

struct engine {
    const struct model *model;
    struct engine_config config;
    struct engine_listener listener;
    struct group *group;
    struct scheduler *scheduler; /* exists while the group can step */
    struct event *next_step;
    LIST_HEAD(, job) jobs;
    struct engine_counters counters;
    uint64_t jobs_admitted;
    int32_t context;
    int64_t step_began_ms;
    bool stopping;
};

static void step_soon(struct engine *engine) {
    event_active(engine->next_step, EV_TIMEOUT, 0);
}

static void on_next_step(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct engine *engine = context;
    if (group_membership(engine->group)->phase != GROUP_IDLE)
        return;
    const struct step_plan *plan = scheduler_plan(engine->scheduler);
    if (plan == NULL)
        return;
    engine->counters.index_steps[plan->index_split]++;
    engine->step_began_ms = monotonic_ms();
    group_step(engine->group, plan);
}

void engine_cancel(struct job *job) {
    if (job->sequence != NULL)
        scheduler_cancel(job->engine->scheduler, job->sequence);
    step_soon(job->engine);
    LIST_REMOVE(job, link);
    reply_text_free(&job->text);
    free(job);
}

static void end_job(struct job *job, struct reply_event event) {
    struct reply_listener listener = job->listener;
    engine_cancel(job);
    listener.notify(listener.context, &event);
}

static void take_token(struct job *job, int32_t id, float logprob) {
    const struct model *model = job->engine->model;
    struct token token = model_token(model, id);
    bool stops = !job->request->ignore_eos && model_stops_at(model, id);
    bool spent = --job->tokens_left == 0;
    job->engine->counters.generated_tokens++;

    struct buffer text = {0};
    struct reply_event event = {.kind = REPLY_TOKEN,
                                .token = id,
                                .logprob = logprob,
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

static void note_progress(struct job *job, int32_t position) {
    int64_t now_ms = monotonic_ms();
    if (job->noted_position == 0)
        job->noted_ms = job->engine->step_began_ms;
    else if (now_ms - job->noted_ms < PROGRESS_NOTE_MS)
        return;
    log_line("request %" PRIu64 ": read %d of %d prompt tokens (%.0f tok/s)", job->number, position,
             job->request->prompt.count,
             1000.0 * (position - job->noted_position) / (double)MAX(now_ms - job->noted_ms, 1));
    job->noted_position = position;
    job->noted_ms = now_ms;
}

static void end_broken_job(struct job *job, int32_t position) {
    struct status cause = status_error(STATUS_INVALID,
                                       "the model's logits for position %d are not finite; the "
                                       "checkpoint may be damaged",
                                       position);
    end_job(job, (struct reply_event){.kind = REPLY_ERROR, .cause = &cause});
}

static void on_sequence_event(void *owner, const struct sequence_event *event) {
    struct job *job = owner;
    switch (event->kind) {
    case SEQUENCE_PROGRESS:
        note_progress(job, event->position);
        break;
    case SEQUENCE_SCORE:
        job->listener.notify(job->listener.context,
                             &(struct reply_event){.kind = REPLY_SCORE,
                                                   .token = event->token,
                                                   .logprob = event->logprob});
        break;
    case SEQUENCE_TOKEN:
        take_token(job, event->token, event->logprob);
        break;
    case SEQUENCE_SPENT:
        job->sequence = NULL;
        end_job(job, (struct reply_event){.kind = REPLY_END, .finish = FINISH_LENGTH});
        break;
    case SEQUENCE_BROKEN:
        job->sequence = NULL;
        end_broken_job(job, event->position);
        break;
    }
}

static struct sampling sampling_for(const struct request *request) {
    struct sampling sampling = {(float)request->temperature, (float)request->top_p, request->seed,
                                request->choice};
    if (request->temperature < LEAST_TEMPERATURE || sampling.top_p == 0) {
        sampling.temperature = 0;
        sampling.top_p = 1;
    }
    if (!request->has_seed)
        INVARIANT(getrandom(&sampling.seed, sizeof sampling.seed, 0) == sizeof sampling.seed);
    return sampling;
}

static struct status check_available(const struct engine *engine) {
    struct engine_report report = engine_report(engine);
    switch (report.state) {
    case ENGINE_WAITING:
        return status_error(STATUS_ABORTED, "the server is waiting for its workers");
    case ENGINE_LOADING:
        return status_error(STATUS_ABORTED, "the model is loading");
    case ENGINE_FAILED:
        return status_error(STATUS_ABORTED, "%s", report.group->cause.message);
    case ENGINE_STOPPING:
        return status_error(STATUS_ABORTED, "the server is shutting down");
    case ENGINE_READY:
        break;
    }
    return status_ok();
}

static struct status fit_reply(const struct engine *engine, const struct request *request,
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

enum verdict engine_submit(struct engine *engine, const struct request *request,
                           struct reply_listener listener, struct job **admitted,
                           struct status *refusal) {
    *refusal = check_available(engine);
    if (failed(*refusal))
        return VERDICT_UNAVAILABLE;
    int32_t max_tokens = 0;
    *refusal = fit_reply(engine, request, &max_tokens);
    if (failed(*refusal))
        return VERDICT_TOO_LONG;

    struct job *job = allocate(1, sizeof *job);
    struct sequence_spec spec = {.prompt = request->prompt.ids,
                                 .prompt_count = request->prompt.count,
                                 .max_tokens = max_tokens,
                                 .sampling = sampling_for(request),
                                 .score_prompt = request->score_prompt,
                                 .notify = on_sequence_event,
                                 .owner = job};
    struct sequence *sequence = scheduler_submit(engine->scheduler, &spec);
    if (sequence == NULL) {
        free(job);
        *refusal =
            status_error(STATUS_EXHAUSTED, "%d requests are already waiting; try again later",
                         MAX_QUEUED_REQUESTS);
        return VERDICT_QUEUE_FULL;
    }
    *job = (struct job){.engine = engine,
                        .request = request,
                        .listener = listener,
                        .sequence = sequence,
                        .text.stops = &request->stops,
                        .number = ++engine->jobs_admitted,
                        .tokens_left = max_tokens};
    LIST_INSERT_HEAD(&engine->jobs, job, link);
    engine->counters.prompt_tokens += (uint64_t)request->prompt.count;
    step_soon(engine);
    *admitted = job;
    return VERDICT_ADMITTED;
}

static void abort_jobs(struct engine *engine) {
    struct status cause = check_available(engine);
    for (struct job *job = LIST_FIRST(&engine->jobs), *next; job != NULL; job = next) {
        next = LIST_NEXT(job, link);
        end_job(job, (struct reply_event){.kind = REPLY_ERROR, .cause = &cause});
    }
    scheduler_free(engine->scheduler);
    engine->scheduler = NULL;
}

static int32_t settle_split(const struct engine *engine, enum index_split split, int32_t given) {
    const struct membership *group = group_membership(engine->group);
    if (group->count == 1)
        return SPLIT_NEVER;
    struct ready timings[MAX_RANKS];
    for (int32_t rank = 0; rank < group->count; rank++)
        timings[rank] = group->members[rank].ready;
    bool measured = given == SPLIT_AUTOMATIC;
    int32_t from =
        measured ? split_threshold(split, timings, group->count, engine->context) : given;
    const char *part = split == INDEX_SPLIT_ROWS ? "rows" : "pools";
    const char *origin = measured ? "measured" : "as given";
    if (from == SPLIT_NEVER)
        log_line("the indexer's %s are never split (%s)", part, origin);
    else
        log_line("the indexer's %s are split from position %d (%s)", part, from, origin);
    return from;
}

static void on_group_ready(void *context, const struct memory_plan *plan) {
    struct engine *engine = context;
    const struct model_shape *shape = &engine->model->shape;
    const struct engine_config *config = &engine->config;
    engine->context = plan->context;
    engine->scheduler = scheduler_create(&(struct scheduler_config){
        .slots = config->slots,
        .pages = plan->pages,
        .chunk = config->chunk,
        .queue_limit = MAX_QUEUED_REQUESTS,
        .ranks = config->ranks,
        .split_rows_from = settle_split(engine, INDEX_SPLIT_ROWS, config->split_rows_from),
        .split_pools_from = settle_split(engine, INDEX_SPLIT_POOLS, config->split_pools_from),
        /* Projecting a row's index queries takes as many multiply-adds as scoring q_rank pools. */
        .row_costs = {.fixed = shape->q_rank, .picked_pools = shape->index_topk / POOL_TOKENS},
    });
    log_line("ready: a context of %d tokens, and cache for %" PRId64, plan->context,
             (int64_t)plan->pages * PAGE_TOKENS);
    if (engine->listener.ready != NULL)
        engine->listener.ready(engine->listener.context);
}

static void on_group_stepped(void *context, const struct step_result *result) {
    struct engine *engine = context;
    scheduler_commit(engine->scheduler, result);
    step_soon(engine);
}

static void on_group_failed(void *context, const struct status *cause) {
    struct engine *engine = context;
    abort_jobs(engine);
    engine->listener.failed(engine->listener.context, cause);
}

static struct group_config group_config_for(const struct engine *engine) {
    const struct engine_config *config = &engine->config;
    const struct model *model = engine->model;
    struct membership_config membership = {
        .shape = &model->shape,
        .admission = {.shape_fingerprint = shape_fingerprint(&model->shape),
                      .any_device = config->device == DEVICE_CHOICE_AUTO,
                      .device = config->device == DEVICE_CHOICE_CUDA ? DEVICE_CUDA : DEVICE_CPU},
        .assignment = {.ranks = config->ranks,
                       .max_rows = step_rows_limit(config->chunk, config->slots),
                       .slots = config->slots,
                       .context = engine->context,
                       .tokens = tokenizer_count(model->tokenizer),
                       .times_splits = config->split_rows_from == SPLIT_AUTOMATIC ||
                                       config->split_pools_from == SPLIT_AUTOMATIC},
        .context_is_firm = config->context != CONTEXT_AUTOMATIC,
        .remote = config->listen != NULL,
        .step_deadline_ms = (int64_t)(1000 * config->step_deadline_s),
    };
    return (struct group_config){membership, config->listen, config->worker_program, model->dir,
                                 DEVICE_CHOICES[config->device]};
}

struct status engine_open(struct event_base *loop, const struct model *model,
                          const struct engine_config *config, struct engine_listener listener,
                          struct engine **opened) {
    int32_t longest = model->shape.max_positions;
    TRY(shape_check_ranks(&model->shape, config->ranks));
    if (config->context > longest)
        return status_error(STATUS_INVALID,
                            "--context %d is past the model's max_position_embeddings of %d",
                            config->context, longest);

    struct engine *engine = allocate(1, sizeof *engine);
    engine->model = model;
    engine->config = *config;
    engine->listener = listener;
    engine->context = config->context != CONTEXT_AUTOMATIC ? config->context : longest;
    struct group_config group = group_config_for(engine);
    struct group_listener handlers = {on_group_ready, on_group_stepped, on_group_failed, engine};
    struct status status = group_open(loop, &group, handlers, &engine->group);
    if (failed(status)) {
        free(engine);
        return status;
    }
    engine->next_step = evtimer_new(loop, on_next_step, engine);
    INVARIANT(engine->next_step != NULL);
    *opened = engine;
    return status_ok();
}

void engine_stop(struct engine *engine) {
    engine->stopping = true;
    group_end(engine->group);
    abort_jobs(engine);
}

void engine_close(struct engine *engine) {
    engine_stop(engine);
    group_close(engine->group);
    event_free(engine->next_step);
    free(engine);
}

static enum engine_state state_of(const struct engine *engine, const struct membership *group) {
    if (failed(group->cause))
        return ENGINE_FAILED;
    if (engine->stopping)
        return ENGINE_STOPPING;
    if (engine->scheduler != NULL)
        return ENGINE_READY;
    return group->phase == GROUP_GATHERING ? ENGINE_WAITING : ENGINE_LOADING;
}

struct engine_report engine_report(const struct engine *engine) {
    const struct membership *group = group_membership(engine->group);
    struct engine_report report = {.state = state_of(engine, group),
                                   .group = group,
                                   .context = engine->context,
                                   .counters = engine->counters};
    if (engine->scheduler != NULL)
        report.load = scheduler_load(engine->scheduler);
    return report;
}

static struct stream_report describe(const struct job *job) {
    struct sequence_progress progress = sequence_progress(job->sequence);
    int32_t prompt = job->request->prompt.count;
    enum stream_state state = progress.length < prompt ? STREAM_READING : STREAM_GENERATING;
    return (struct stream_report){.number = job->number,
                                  .state = progress.running ? state : STREAM_QUEUED,
                                  .prompt_tokens = prompt,
                                  .read_tokens = MIN(progress.length, prompt),
                                  .generated_tokens = progress.generated};
}

int32_t engine_streams(const struct engine *engine, struct stream_report *streams,
                       int32_t capacity) {
    int32_t count = 0;
    for (const struct job *job = LIST_FIRST(&engine->jobs); job != NULL && count < capacity;
         job = LIST_NEXT(job, link))
        streams[count++] = describe(job);
    return count;
}

uint64_t engine_job_number(const struct job *job) {
    return job->number;
}
