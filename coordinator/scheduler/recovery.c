#include <sys/param.h>

#include "coordinator/scheduler/state.h"

static struct cache_entry *pinned_entry(const struct scheduler *scheduler, struct pin pin) {
    if (pin.serial == 0 || scheduler->cache.entries[pin.entry].serial != pin.serial)
        return NULL;
    return &scheduler->cache.entries[pin.entry];
}

static void unpin(struct scheduler *scheduler, struct pin *pin) {
    struct cache_entry *entry = pinned_entry(scheduler, *pin);
    if (entry != NULL)
        entry->pins--;
    *pin = (struct pin){0};
}

static struct pin pin_entry(struct scheduler *scheduler, int32_t index) {
    scheduler->cache.entries[index].pins++;
    return (struct pin){index, scheduler->cache.entries[index].serial};
}

void adopt_point(struct scheduler *scheduler, struct sequence *sequence, struct cache_match match) {
    sequence->point_length = 0;
    if (match.point == NO_ENTRY)
        return;
    sequence->point = pin_entry(scheduler, match.point);
    sequence->point_length = match.point == match.entry
                                 ? match.position
                                 : scheduler->cache.entries[match.point].prefix.state_position;
}

void release_points(struct scheduler *scheduler, struct sequence *sequence) {
    unpin(scheduler, &sequence->point);
    unpin(scheduler, &sequence->next_point);
}

bool point_is_due(const struct scheduler *scheduler, const struct sequence *sequence,
                  int32_t tokens) {
    bool was_evicted =
        sequence->point.serial != 0 && pinned_entry(scheduler, sequence->point) == NULL;
    return scheduler->cache.points > 0 && !sequence->unsound && sequence->length > DELTA_CHUNK &&
           sequence->length - (was_evicted ? 0 : sequence->point_length) >= MAX(tokens, 1);
}

void take_point(struct scheduler *scheduler, struct sequence *sequence) {
    struct prefix prefix = prefix_of(sequence);
    struct cache_addition added = prefix_cache_add(&scheduler->cache, &prefix, true);
    if (pinned_entry(scheduler, sequence->point) == NULL)
        sequence->point = (struct pin){0};
    sequence->point_length = sequence->length;
    if (added.entry == NO_ENTRY)
        return;
    unpin(scheduler, &sequence->next_point);
    sequence->next_point = pin_entry(scheduler, added.entry);
    if (added.is_new)
        add_cache_op(scheduler, CACHE_GATHER, sequence->slot, added.entry);
}

/* A sequence's last point in its prompt stays useful: the next turn may leave out the reasoning. */
static void move_to_next_point(struct scheduler *scheduler, struct sequence *sequence) {
    const struct cache_entry *next = pinned_entry(scheduler, sequence->next_point);
    struct cache_entry *old = pinned_entry(scheduler, sequence->point);
    if (next == NULL || !next->gathered)
        return;
    int32_t prompt = sequence->spec.prompt_count;
    if (old != NULL && old != next && old->prefix.origin == sequence->number &&
        (old->prefix.length > prompt || next->prefix.length <= prompt))
        old->superseded = true;
    unpin(scheduler, &sequence->point);
    sequence->point = sequence->next_point;
    sequence->next_point = (struct pin){0};
}

void confirm_points(struct scheduler *scheduler, const struct planned_step *step) {
    for (int32_t i = 0; i < scheduler->cache.points; i++) {
        struct cache_entry *entry = &scheduler->cache.entries[i];
        entry->gathered |= is_live(entry) && entry->serial <= step->cache_clock;
    }
    struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        move_to_next_point(scheduler, sequence);
    }
}

/* Replaying what it has been through before cannot be what broke the group. */
static void count_crash(struct sequence *sequence, bool alone) {
    if (sequence->length + sequence->rows_in_flight <= sequence->furthest)
        return;
    sequence->crashes++;
    sequence->crashes_alone += alone;
}

void scheduler_interrupt(struct scheduler *scheduler, bool crashed) {
    bool alone = scheduler->free_slot_count + 1 == scheduler->config.slots;
    for (struct sequence *sequence; (sequence = TAILQ_FIRST(&scheduler->running)) != NULL;) {
        if (crashed)
            count_crash(sequence, alone);
        sequence->unsound = true;
        if (sequence->crashes_alone == MAX_CRASHES)
            notify_owner(sequence, (struct sequence_event){.kind = SEQUENCE_FATAL,
                                                           .position = sequence->furthest});
        sequence->rows_in_flight = 0;
        if (sequence->ended)
            retire(scheduler, sequence);
        else
            pause_sequence(scheduler, sequence);
    }
    scheduler->committed = scheduler->planned;
    scheduler->cache_op_count = 0;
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
    scheduler->prices = config->prices;
    scheduler->pacer = (struct pacer){.budget_us = config->budget_us};
    scheduler->donor = scheduler->cache.count > 0 ? inheritance.donor : NO_DONOR;
    scheduler->next_to_send = 0;
    scheduler->may_start = true;
}

bool scheduler_is_sending(const struct scheduler *scheduler) {
    return scheduler->donor != NO_DONOR;
}

void send_cache(struct scheduler *scheduler) {
    int32_t points = scheduler->cache.points, *next = &scheduler->next_to_send;
    for (; *next < points + scheduler->pool.total && scheduler->cache_op_count < MAX_CACHE_OPS;
         ++*next) {
        if (*next < points && is_live(&scheduler->cache.entries[*next]))
            add_cache_op(scheduler, CACHE_SEND_POINT, scheduler->donor, *next);
        if (*next >= points && scheduler->pool.holds[*next - points][BY_CACHE] > 0)
            add_cache_op(scheduler, CACHE_SEND_PAGE, scheduler->donor, *next - points);
    }
    if (scheduler->cache_op_count == 0)
        scheduler->donor = NO_DONOR;
}
