#include "coordinator/scheduler/admission.h"

#include "base/alloc.h"
#include "coordinator/scheduler/caching.h"
#include "coordinator/scheduler/fetching.h"

static void insert_by_age(struct sequence_list *list, struct sequence *sequence) {
    struct sequence *other;
    TAILQ_FOREACH(other, list, link) {
        if (other->number > sequence->number) {
            TAILQ_INSERT_BEFORE(other, sequence, link);
            return;
        }
    }
    TAILQ_INSERT_TAIL(list, sequence, link);
}

static void stop_waiting(struct scheduler *scheduler, struct sequence *sequence) {
    TAILQ_REMOVE(&scheduler->waiting, sequence, link);
    if (sequence->text != NULL)
        scheduler->preempted--;
    else
        scheduler->queued--;
}

/* A page is left for each running sequence, or this one would be preempted at once. */
static bool has_room(const struct scheduler *scheduler, const struct sequence *sequence,
                     struct cache_match match) {
    const struct page_allocator *pool = &scheduler->pool;
    int32_t needed = pages_for(sequence->count);
    for (int32_t i = 0; i < match.position / PAGE_TOKENS; i++)
        needed -=
            pool->holds[scheduler->cache.entries[match.entry].prefix.pages[i]][BY_SEQUENCE] > 0;
    int32_t running = scheduler->config.slots - scheduler->free_slot_count;
    return needed + running <= pool->total - pool->used;
}

static void admit(struct scheduler *scheduler, struct sequence *sequence,
                  struct cache_match match) {
    const struct sequence_spec *spec = &sequence->spec;
    stop_waiting(scheduler, sequence);
    sequence->fetches = 0;
    insert_by_age(&scheduler->running, sequence);
    sequence->slot = scheduler->free_slots[--scheduler->free_slot_count];
    if (sequence->text == NULL) {
        sequence->text = duplicate(spec->prompt, (size_t)spec->prompt_count, sizeof *spec->prompt);
        sequence->capacity = spec->prompt_count;
        sequence->matcher = spec->grammar != NULL ? matcher_create(spec->grammar) : NULL;
        sequence->cached = match.position;
        scheduler->counters.cached_tokens += (uint64_t)match.position;
    }
    sequence->pages =
        reallocate(sequence->pages, (size_t)pages_for(spec->prompt_count + spec->max_tokens),
                   sizeof *sequence->pages);
    restore_prefix(scheduler, sequence, match);
    INVARIANT(reserve_pages(scheduler, sequence, sequence->count));
}

/* Nothing overtakes a sequence that waits for pages or to be alone, or it could wait for ever. */
void admit_waiting_sequences(struct scheduler *scheduler) {
    if (!scheduler->may_admit)
        return;
    scheduler->may_admit = false;
    for (struct sequence *sequence = TAILQ_FIRST(&scheduler->waiting), *next;
         sequence != NULL && scheduler->free_slot_count > 0; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        const struct sequence *first = TAILQ_FIRST(&scheduler->running);
        if (first != NULL && (is_suspect(first) || is_suspect(sequence)))
            return;
        struct cache_match match = find_cached_prefix(scheduler, sequence);
        if (awaits_shared_prefix(scheduler, sequence, match.position))
            continue;
        if (has_room(scheduler, sequence, match) && awaits_disk(scheduler, sequence, &match))
            continue;
        if (!has_room(scheduler, sequence, match))
            return;
        admit(scheduler, sequence, match);
    }
}

static void vacate(struct scheduler *scheduler, struct sequence *sequence) {
    save_and_release(scheduler, sequence);
    TAILQ_REMOVE(&scheduler->running, sequence, link);
    scheduler->free_slots[scheduler->free_slot_count++] = sequence->slot;
    sequence->slot = NO_SLOT;
    sequence->length = sequence->state_position = sequence->saved = 0;
    sequence->page_count = sequence->pages_told = 0;
    sequence->prefill_left_us = 0;
    sequence->decoding = sequence->unsound = false;
    sequence->stale_in_flight = sequence->mtp_state_lost = false;
}

void preempt(struct scheduler *scheduler, struct sequence *sequence) {
    vacate(scheduler, sequence);
    insert_by_age(&scheduler->waiting, sequence);
    scheduler->preempted++;
}

void retire(struct scheduler *scheduler, struct sequence *sequence) {
    if (sequence->slot == NO_SLOT)
        stop_waiting(scheduler, sequence);
    else
        vacate(scheduler, sequence);
    scheduler->may_admit = true;
    matcher_free(sequence->matcher);
    free(sequence->text);
    free(sequence->pages);
    free(sequence);
}
