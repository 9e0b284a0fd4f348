#include "coordinator/scheduler/scheduler.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/scheduler/admission.h"
#include "coordinator/scheduler/fetching.h"
#include "coordinator/scheduler/vision.h"

struct scheduler *scheduler_create(const struct scheduler_config *config) {
    INVARIANT(config->slots >= 1 && config->slots <= MAX_SLOTS && config->chunk >= 1);
    struct scheduler *scheduler = allocate(1, sizeof *scheduler);
    scheduler->config = *config;
    TAILQ_INIT(&scheduler->waiting);
    TAILQ_INIT(&scheduler->running);
    for (int32_t slot = config->slots - 1; slot >= 0; slot--)
        scheduler->free_slots[scheduler->free_slot_count++] = slot;
    scheduler_resume(scheduler, config, (struct inheritance){.donor = NO_DONOR});

    size_t slots = (size_t)config->slots,
           rows = (size_t)step_rows_limit(config->chunk, config->slots);
    /* A step gives at most an event for each row, and one more for each segment. */
    scheduler->events = allocate(rows + slots, sizeof *scheduler->events);
    for (int32_t i = 0; i < STEPS_IN_FLIGHT; i++) {
        struct step_plan *plan = &scheduler->steps[i].plan;
        plan->segments = allocate(slots, sizeof *plan->segments);
        plan->tokens = allocate(rows, sizeof *plan->tokens);
        plan->embedding_rows = allocate(rows, sizeof *plan->embedding_rows);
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
    abandon_fetch(scheduler);
    drop_all(scheduler, &scheduler->waiting);
    drop_all(scheduler, &scheduler->running);
    prefix_cache_destroy(&scheduler->cache);
    INVARIANT(scheduler->pool.free == scheduler->pool.total);
    page_allocator_destroy(&scheduler->pool);
    for (int32_t i = 0; i < STEPS_IN_FLIGHT; i++)
        message_free(&(struct message){MESSAGE_PLAN, .plan = scheduler->steps[i].plan});
    free(scheduler->events);
    free(scheduler);
}

struct sequence *scheduler_submit(struct scheduler *scheduler, const struct sequence_spec *spec) {
    /* The last token of a reply is never fed back. */
    INVARIANT(spec->owner != NULL && spec->prompt_count > 0 && spec->bias_count <= MAX_BIASES &&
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
    scheduler->may_admit = true;
    return sequence;
}

/* A reply may stop at any token of a speculative segment. The tokens that its owner has not taken
 * are cut from the text, so that the cache holds just what the next turn will send. */
void scheduler_release(struct scheduler *scheduler, struct sequence *sequence) {
    for (int32_t i = scheduler->events_taken; i < scheduler->event_count; i++) {
        struct sequence_event *event = &scheduler->events[i];
        if (event->owner != sequence->spec.owner)
            continue;
        event->owner = NULL;
        if (event->kind == SEQUENCE_TOKEN)
            sequence->length = --sequence->count - 1;
    }
    sequence->ended = sequence->released = true;
    if (sequence->rows_in_flight == 0)
        retire(scheduler, sequence);
}

const struct sequence_event *scheduler_next_event(struct scheduler *scheduler) {
    while (scheduler->events_taken < scheduler->event_count) {
        const struct sequence_event *event = &scheduler->events[scheduler->events_taken++];
        if (event->owner != NULL)
            return event;
    }
    scheduler->event_count = scheduler->events_taken = 0;
    return NULL;
}

static bool has_new_image_in_flight(const struct scheduler *scheduler,
                                    const struct sequence *sequence) {
    return scheduler->planned > scheduler->committed &&
           scheduler->steps[scheduler->committed % STEPS_IN_FLIGHT].new_image_owner ==
               sequence->number;
}

/* Rows and images that a sequence has been through before cannot be what broke the group. */
static void count_crash(const struct scheduler *scheduler, struct sequence *sequence, bool alone) {
    if (sequence->length + sequence->rows_in_flight <= sequence->furthest &&
        !has_new_image_in_flight(scheduler, sequence))
        return;
    sequence->crashes++;
    sequence->crashes_alone += alone;
}

void scheduler_interrupt(struct scheduler *scheduler, bool crashed) {
    INVARIANT(scheduler->event_count == 0);
    bool alone = scheduler->free_slot_count + 1 == scheduler->config.slots;
    for (struct sequence *sequence; (sequence = TAILQ_FIRST(&scheduler->running)) != NULL;) {
        if (crashed)
            count_crash(scheduler, sequence, alone);
        sequence->unsound = true;
        if (sequence->crashes_alone == MAX_CRASHES)
            emit(scheduler, sequence,
                 (struct sequence_event){SEQUENCE_FATAL, .position = sequence->furthest});
        sequence->rows_in_flight = 0;
        if (sequence->released)
            retire(scheduler, sequence);
        else
            preempt(scheduler, sequence);
    }
    scheduler->committed = scheduler->planned;
    scheduler->cache_op_count = 0;
    abandon_fetch(scheduler);
    memset(scheduler->labelled, 0, sizeof scheduler->labelled);
    prefix_cache_renew(&scheduler->cache, 0);
}

void scheduler_limit(struct sequence *sequence, int32_t max_tokens) {
    INVARIANT(sequence->slot == NO_SLOT);
    sequence->spec.max_tokens = max_tokens;
}

int32_t scheduler_resize_pool(struct scheduler *scheduler, int32_t pages, int32_t **moves) {
    return prefix_cache_resize_pool(&scheduler->cache, pages, moves);
}

void scheduler_resume(struct scheduler *scheduler, const struct scheduler_config *config,
                      struct inheritance inheritance) {
    INVARIANT(TAILQ_EMPTY(&scheduler->running) && config->slots == scheduler->config.slots);
    if (!inheritance.kept) {
        prefix_cache_destroy(&scheduler->cache);
        page_allocator_destroy(&scheduler->pool);
        page_allocator_init(&scheduler->pool, config->pages);
        prefix_cache_init(&scheduler->cache, &scheduler->pool, config->points);
    }
    INVARIANT(scheduler->pool.total == config->pages && scheduler->cache.points == config->points);
    prefix_cache_renew(&scheduler->cache, config->snapshots);
    scheduler->config = *config;
    scheduler->mtp_prices = (struct decode_prices){0};
    scheduler->pacer = (struct pacer){.budget_us = config->budget_us};
    scheduler->prefill_pace = (struct prefill_pace){0};
    reset_vision(scheduler);
    scheduler->donor = scheduler->cache.count > 0 ? inheritance.donor : NO_DONOR;
    scheduler->next_to_send = 0;
    scheduler->may_admit = true;
}

int32_t scheduler_adopt(struct scheduler *scheduler, const struct holdings *holdings,
                        int32_t donor) {
    holdings_adopt(holdings, &scheduler->cache);
    scheduler->donor = scheduler->cache.count > 0 ? donor : NO_DONOR;
    return scheduler->cache.count;
}

bool scheduler_is_decoding(const struct scheduler *scheduler) {
    const struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (sequence->decoding && !sequence->ended)
            return true;
    }
    return false;
}

void scheduler_clear_cache(struct scheduler *scheduler) {
    prefix_cache_clear(&scheduler->cache);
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

struct sequence_report sequence_report(const struct sequence *sequence) {
    int32_t prompt = sequence->spec.prompt_count;
    enum sequence_state state = sequence->length < prompt ? SEQUENCE_PREFILLING : SEQUENCE_DECODING;
    if (sequence->slot == NO_SLOT)
        state = sequence->text != NULL ? SEQUENCE_PREEMPTED : SEQUENCE_QUEUED;
    return (struct sequence_report){
        .number = sequence->number,
        .state = state,
        .prompt_tokens = prompt,
        .prefilled_tokens = MIN(sequence->length, prompt),
        .cached_tokens = sequence->cached,
        .generated_tokens = generated_count(sequence),
        .computed_tokens = sequence->length,
        .prefill_left_us = state == SEQUENCE_PREFILLING ? sequence->prefill_left_us : 0};
}

const struct matcher *sequence_matcher(const struct sequence *sequence) {
    return sequence->matcher;
}
