#include "coordinator/ops/eval/driver.h"

#include <stdlib.h>
#include <string.h>

/* A job is one sequence, and where its events go. */
struct job {
    struct driver *driver;
    struct open_sequence *sequence; /* NULL once the reply has ended */
    struct completion end;
    struct buffer *reply;
    struct token_score *scores;
    int32_t first_scored; /* The prompt's token at this position has `scores[0]`. */
    int32_t position;     /* The last score was of the token at this position. */
    /* The counters are noted when the rows before position `counted_from` have run. */
    int32_t counted_from;
    struct scheduler_counters counters;
};

static struct scheduler_counters counters_of(const struct driver *driver) {
    return engine_report(driver->own.engine).counters.steps;
}

static void take_score(struct job *job, const struct reply_event *event) {
    if (++job->position == job->counted_from)
        job->counters = counters_of(job->driver);
    if (job->position < job->first_scored)
        return;
    struct token_score *score = &job->scores[job->position - job->first_scored];
    score->logprob = event->logprob;
    memcpy(score->top, event->alternatives, sizeof score->top);
}

static void on_reply(void *context, const struct reply_event *event) {
    struct job *job = context;
    if (event->kind == REPLY_SCORE) {
        take_score(job, event);
    } else if (event->kind == REPLY_TOKEN) {
        buffer_append_buffer(job->reply, event->text);
    } else {
        INVARIANT(event->cached_tokens == 0);
        job->sequence = NULL;
        complete(&job->end, event->kind == REPLY_ERROR ? *event->cause : status_ok());
    }
}

static struct status run_job(struct job *job, const struct sequence_params *params) {
    struct driver *driver = job->driver;
    job->end = (struct completion){.loop = driver->loop};
    struct status refusal;
    if (engine_submit(driver->own.engine, params, (struct reply_listener){on_reply, job},
                      &job->sequence, &refusal) != VERDICT_ADMITTED)
        return refusal;
    struct status status = await_completion(&job->end);
    if (job->sequence != NULL)
        engine_cancel(job->sequence);
    return status;
}

static struct step_counts steps_between(struct scheduler_counters before,
                                        struct scheduler_counters after) {
    struct step_counts steps = {
        .sequence_parallel =
            (int64_t)(after.sequence_parallel_steps - before.sequence_parallel_steps),
        .overlapped = (int64_t)(after.overlapped_steps - before.overlapped_steps)};
    for (int32_t split = 0; split < INDEX_SPLITS; split++) {
        steps.split[split] = (int64_t)(after.index_steps[split] - before.index_steps[split]);
        steps.all += steps.split[split];
    }
    return steps;
}

struct status driver_score_in_layout(struct driver *driver, const struct passage *passage,
                                     struct slice window, struct forced_layout layout,
                                     struct token_score *scores, struct step_counts *steps) {
    struct sequence_params params = {.prompt = passage_window(passage, window),
                                     .top_logprobs = TOP_TOKENS,
                                     .score_prompt = true};
    struct job job = {driver, .scores = scores, .first_scored = lead_tokens(passage),
                      .counted_from = layout.from, .counters = counters_of(driver)};
    engine_force_layout(driver->own.engine, layout);
    struct status status = run_job(&job, &params);
    engine_force_layout(driver->own.engine, (struct forced_layout){0});
    INVARIANT(failed(status) || job.position == params.prompt.count - 1);
    *steps = steps_between(job.counters, counters_of(driver));
    free(params.prompt.ids);
    return status;
}

struct status driver_score(struct driver *driver, const struct passage *passage,
                           struct slice window, struct token_score *scores) {
    struct step_counts steps;
    return driver_score_in_layout(driver, passage, window, (struct forced_layout){0}, scores,
                                  &steps);
}

struct status driver_answer(struct driver *driver, struct token_list prompt, int32_t max_tokens,
                            struct buffer *reply) {
    struct sequence_params params = {
        .prompt = prompt, .max_tokens = max_tokens, .bypass_cache = true, .bans_roles = true};
    return run_job(&(struct job){driver, .reply = reply}, &params);
}
