#include "coordinator/scheduler/scheduler.h"

#include <math.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/scheduler/state.h"

struct scheduler *scheduler_create(const struct scheduler_config *config) {
    INVARIANT(config->slots >= 1 && config->slots <= MAX_SLOTS && config->chunk >= 1);
    struct scheduler *scheduler = allocate(1, sizeof *scheduler);
    scheduler->config = *config;
    TAILQ_INIT(&scheduler->waiting);
    TAILQ_INIT(&scheduler->running);
    for (int32_t slot = config->slots - 1; slot >= 0; slot--)
        scheduler->free_slots[scheduler->free_slot_count++] = slot;
    scheduler_resume(scheduler, config, (struct inheritance){.donor = NO_DONOR});

    size_t slots = (size_t)config->slots;
    for (int32_t i = 0; i < STEPS_IN_FLIGHT; i++) {
        struct step_plan *plan = &scheduler->steps[i].plan;
        plan->segments = allocate(slots, sizeof *plan->segments);
        plan->tokens =
            allocate((size_t)step_rows_limit(config->chunk, config->slots), sizeof *plan->tokens);
        plan->cache_ops = allocate(MAX_CACHE_OPS, sizeof *plan->cache_ops);
        plan->biases = allocate(slots * MAX_BIASES, sizeof *plan->biases);
    }
    return scheduler;
}

static void drop_all(struct scheduler *scheduler, struct sequence_list *list) {
    for (struct sequence *sequence = TAILQ_FIRST(list), *next; sequence != NULL; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        sequence->rows_in_flight = 0;
        sequence->unsound = true;
        retire(scheduler, sequence);
    }
}

void scheduler_free(struct scheduler *scheduler) {
    if (scheduler == NULL)
        return;
    drop_all(scheduler, &scheduler->waiting);
    drop_all(scheduler, &scheduler->running);
    prefix_cache_destroy(&scheduler->cache);
    INVARIANT(scheduler->pool.free == scheduler->pool.total);
    page_allocator_destroy(&scheduler->pool);
    for (int32_t i = 0; i < STEPS_IN_FLIGHT; i++)
        message_free(&(struct message){MESSAGE_PLAN, .plan = scheduler->steps[i].plan});
    free(scheduler);
}

struct sequence *scheduler_submit(struct scheduler *scheduler, const struct sequence_spec *spec) {
    /* The last token of a reply is never fed back. */
    INVARIANT(spec->prompt_count > 0 && spec->bias_count <= MAX_BIASES &&
              pages_for(spec->prompt_count + MAX(spec->max_tokens - 1, 0)) <=
                  scheduler->pool.total);
    if (scheduler->queued >= scheduler->config.queue_limit)
        return NULL;
    struct sequence *sequence = allocate(1, sizeof *sequence);
    *sequence = (struct sequence){.spec = *spec,
                                  .number = ++scheduler->submitted,
                                  .count = spec->prompt_count,
                                  .slot = NO_SLOT};
    TAILQ_INSERT_TAIL(&scheduler->waiting, sequence, link);
    scheduler->queued++;
    scheduler->may_start = true;
    return sequence;
}

void scheduler_cancel(struct scheduler *scheduler, struct sequence *sequence) {
    sequence->ended = true;
    if (sequence->rows_in_flight == 0)
        retire(scheduler, sequence);
}

void notify_owner(struct sequence *sequence, struct sequence_event event) {
    if (sequence->ended)
        return;
    sequence->ended = event.kind == SEQUENCE_SPENT || event.kind == SEQUENCE_BROKEN ||
                      event.kind == SEQUENCE_FATAL;
    event.cached = sequence->cached;
    sequence->spec.notify(sequence->spec.owner, &event);
}

static void append(struct sequence *sequence, int32_t token) {
    if (sequence->count == sequence->capacity) {
        sequence->capacity += sequence->capacity / 8 + PAGE_TOKENS;
        sequence->text = reallocate(sequence->text, (size_t)sequence->capacity, sizeof token);
    }
    sequence->text[sequence->count++] = token;
    sequence->generating = true;
}

/* What it already has, it had before a pause. */
static void take_output(struct sequence *sequence, struct sequence_event event) {
    if (event.position < sequence->spec.prompt_count && event.position > sequence->scored) {
        event.kind = SEQUENCE_SCORE;
        event.token = sequence->text[event.position];
        sequence->scored = event.position;
    } else if (event.position == sequence->count && sequence->spec.max_tokens > 0) {
        event.kind = SEQUENCE_TOKEN;
    } else {
        return;
    }
    if (!isfinite(event.logprob)) {
        event.kind = SEQUENCE_BROKEN;
        sequence->unsound = true;
    } else if (event.kind == SEQUENCE_TOKEN) {
        append(sequence, event.token);
    }
    notify_owner(sequence, event);
}

static void take_outputs(struct sequence *sequence, const struct step_result *result,
                         struct segment_result part, int32_t end) {
    for (int32_t i = 0; i < part.outputs && !sequence->ended; i++) {
        int32_t alternatives = sequence->spec.alternatives;
        take_output(sequence,
                    (struct sequence_event){
                        .position = end - part.outputs + 1 + i,
                        .token = result->tokens[part.first_output + i],
                        .logprob = result->logprobs[part.first_output + i],
                        .alternatives =
                            alternatives > 0
                                ? &result->alternatives[part.first_alternative + i * alternatives]
                                : NULL});
    }
    if (end >= sequence->spec.prompt_count &&
        generated_count(sequence) == sequence->spec.max_tokens)
        notify_owner(sequence, (struct sequence_event){.kind = SEQUENCE_SPENT, .position = end});
    else if (end < sequence->spec.prompt_count)
        notify_owner(sequence, (struct sequence_event){.kind = SEQUENCE_PROGRESS, .position = end});
}

static void commit_window(struct scheduler *scheduler, struct sequence *sequence,
                          const struct step_result *result, struct segment_result part) {
    struct drafted drafted = part.drafted;
    if (sequence->ended)
        return;
    if (drafted.offered > 0)
        acceptance_note(drafted.copied ? &sequence->copied : &sequence->predicted, drafted.offered,
                        drafted.kept);
    scheduler->counters.drafts_kept += (uint64_t)drafted.kept;
    scheduler->counters.drafts_rejected += (uint64_t)(drafted.offered - drafted.kept);
    scheduler->counters.ngram_drafts += (uint64_t)(drafted.copied ? drafted.offered : 0);
    take_outputs(sequence, result, part, sequence->length + part.outputs);
    sequence->length = sequence->count - 1;
}

static void commit_prompt_rows(struct scheduler *scheduler, struct sequence *sequence,
                               const struct step_result *result, struct segment_result part,
                               int32_t rows) {
    int32_t end = sequence->length + rows;
    scheduler->counters.replayed_tokens +=
        (uint64_t)MAX(MIN(end, sequence->furthest) - sequence->length, 0);
    sequence->length = end;
    take_outputs(sequence, result, part, end);
}

static void commit_segment(struct scheduler *scheduler, struct sequence *sequence,
                           const struct segment *segment, struct result_reader *reader) {
    struct segment_result part = read_segment_result(reader, segment);
    bool reads = !sequence->generating;
    int32_t stop = reads ? next_stop(scheduler, sequence) : 0;
    bool at_mark = stop < sequence->count;
    if (reads)
        commit_prompt_rows(scheduler, sequence, reader->result, part, segment->rows);
    else
        commit_window(scheduler, sequence, reader->result, part);
    if (sequence->length > sequence->furthest) {
        scheduler->may_start |= is_suspect(sequence);
        sequence->furthest = sequence->length;
        sequence->crashes = sequence->crashes_alone = 0;
    }
    sequence->rows_in_flight -= segment->rows;
    if (reads && sequence->length == stop)
        remember(scheduler, sequence, at_mark);
    if (sequence->ended && sequence->rows_in_flight == 0)
        retire(scheduler, sequence);
}

static void learn_price(struct scheduler *scheduler, const struct planned_step *step,
                        const struct step_result *result) {
    if (step->plan.segment_count == 0)
        return;
    if (step->windows < step->plan.segment_count) {
        pacer_note(&scheduler->pacer, step->prompt_work, (int64_t)result->elapsed_us,
                   step->windows > 0);
        return;
    }
    int32_t rows = step->windows;
    for (int32_t i = 0; i < result->drafted_count; i++)
        rows += result->drafted[i].offered;
    decode_prices_note(&scheduler->prices, rows, (double)result->elapsed_us);
}

void scheduler_commit(struct scheduler *scheduler, const struct step_result *result) {
    INVARIANT(scheduler->committed < scheduler->planned);
    const struct planned_step *step = &scheduler->steps[scheduler->committed % STEPS_IN_FLIGHT];
    struct result_reader reader = {.result = result};
    confirm_points(scheduler, step);
    for (int32_t i = 0; i < step->plan.segment_count; i++)
        commit_segment(scheduler, step->sequences[i], &step->plan.segments[i], &reader);
    learn_price(scheduler, step, result);
    scheduler->committed++;
}

struct scheduler_load scheduler_load(const struct scheduler *scheduler) {
    const struct page_allocator *pool = &scheduler->pool;
    return (struct scheduler_load){
        .queued = scheduler->queued,
        .preempted = scheduler->preempted,
        .running = scheduler->config.slots - scheduler->free_slot_count,
        .pages = pool->total,
        .pages_used = pool->used,
        .pages_cached = pool->total - pool->free - pool->used,
        .snapshots = scheduler->cache.capacity,
        .snapshots_used = scheduler->cache.count,
    };
}

struct scheduler_counters scheduler_counters(const struct scheduler *scheduler) {
    return scheduler->counters;
}

struct sequence_progress sequence_progress(const struct sequence *sequence) {
    return (struct sequence_progress){.started = sequence->text != NULL,
                                      .running = sequence->slot != NO_SLOT,
                                      .length = sequence->length,
                                      .cached = sequence->cached,
                                      .generated = generated_count(sequence)};
}
