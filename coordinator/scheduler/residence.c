#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/scheduler/state.h"

enum {
    /* A branch nearer than this to where a prompt resumes is not worth a snapshot. */
    LEAST_BRANCH_TOKENS = 2 * DELTA_CHUNK,
    /* Nor is a shorter stretch worth waiting for while another sequence reads it. */
    LEAST_AWAITED_TOKENS = 4 * DELTA_CHUNK,
};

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

static const int32_t *text_of(const struct sequence *sequence) {
    return sequence->text != NULL ? sequence->text : sequence->spec.prompt;
}

/* False if there is no room for it. Marks that have been passed make room. */
static bool add_mark(struct sequence *sequence, int32_t tokens) {
    int32_t *spare = NULL;
    for (int32_t *mark = sequence->spec.marks; mark < sequence->spec.marks + MAX_MARKS; mark++) {
        if (*mark == tokens)
            return true;
        if (*mark - 1 <= sequence->length)
            spare = mark;
    }
    if (spare != NULL)
        *spare = tokens;
    return spare != NULL;
}

int32_t next_stop(const struct scheduler *scheduler, const struct sequence *sequence) {
    int32_t stop = sequence->count;
    for (int32_t i = 0; i < MAX_MARKS && uses_cache(scheduler, sequence); i++) {
        int32_t tokens = sequence->spec.marks[i];
        if (tokens - 1 > MAX(sequence->length, DELTA_CHUNK - 1) && tokens < sequence->count)
            stop = MIN(stop, tokens - 1);
    }
    return stop;
}

/* Whether a running sequence is about to read much of this one's text, and will leave a snapshot.
 */
static bool follows_another(struct scheduler *scheduler, const struct sequence *sequence,
                            int32_t position) {
    struct sequence *other;
    TAILQ_FOREACH(other, &scheduler->running, link) {
        if (other->generating || !uses_cache(scheduler, other))
            continue;
        int32_t common =
            common_prefix(text_of(sequence), sequence->count, other->text, other->count);
        if (common - position >= LEAST_AWAITED_TOKENS && common - 1 > other->length &&
            (common == other->count || add_mark(other, common)))
            return true;
    }
    return false;
}

bool grow(struct scheduler *scheduler, struct sequence *sequence, int32_t tokens) {
    while (sequence->page_count < pages_for(tokens)) {
        if (!prefix_cache_free_a_page(&scheduler->cache))
            return false;
        sequence->pages[sequence->page_count++] = page_allocator_take(&scheduler->pool);
    }
    return true;
}

static const struct prefix *matched_prefix(const struct scheduler *scheduler,
                                           struct cache_match match) {
    return &scheduler->cache.entries[match.entry].prefix;
}

/* A page is left for each running sequence, lest this one be paused as soon as it starts. */
static bool has_room(const struct scheduler *scheduler, const struct sequence *sequence,
                     struct cache_match match) {
    const struct page_allocator *pool = &scheduler->pool;
    int32_t needed = pages_for(sequence->count);
    for (int32_t i = 0; i < match.position / PAGE_TOKENS; i++)
        needed -= pool->holds[matched_prefix(scheduler, match)->pages[i]][BY_SEQUENCE] > 0;
    int32_t running = scheduler->config.slots - scheduler->free_slot_count;
    return needed + running <= pool->total - pool->used;
}

/* Whole pages are shared, and a partly filled one is copied. Taking a page may evict the entry and
 * even hand out that very page, but nothing writes to either before these copies are made. */
static void resume(struct scheduler *scheduler, struct sequence *sequence,
                   struct cache_match match) {
    const struct prefix *prefix = matched_prefix(scheduler, match);
    int32_t whole = match.position / PAGE_TOKENS;
    int32_t points = scheduler->cache.points;
    add_cache_op(scheduler, match.entry < points ? CACHE_SCATTER : CACHE_RESTORE,
                 match.entry < points ? match.entry : match.entry - points, sequence->slot);
    sequence->length = sequence->saved = match.position;
    sequence->state_position = prefix->state_position;
    sequence->page_count = whole;
    memcpy(sequence->pages, prefix->pages, (size_t)whole * sizeof *sequence->pages);
    page_allocator_hold(&scheduler->pool, BY_SEQUENCE, sequence->pages, whole);
    if (match.position % PAGE_TOKENS == 0)
        return;
    int32_t open = prefix->pages[whole];
    INVARIANT(grow(scheduler, sequence, match.position));
    if (sequence->pages[whole] != open)
        add_cache_op(scheduler, CACHE_COPY_PAGE, open, sequence->pages[whole]);
}

static void start(struct scheduler *scheduler, struct sequence *sequence,
                  struct cache_match match) {
    const struct sequence_spec *spec = &sequence->spec;
    stop_waiting(scheduler, sequence);
    insert_by_age(&scheduler->running, sequence);
    sequence->slot = scheduler->free_slots[--scheduler->free_slot_count];
    if (sequence->text == NULL) {
        sequence->text = duplicate(spec->prompt, (size_t)spec->prompt_count, sizeof *spec->prompt);
        sequence->capacity = spec->prompt_count;
        sequence->cached = match.position;
        scheduler->counters.cached_tokens += (uint64_t)match.position;
    }
    sequence->pages =
        reallocate(sequence->pages, (size_t)pages_for(spec->prompt_count + spec->max_tokens),
                   sizeof *sequence->pages);
    adopt_point(scheduler, sequence, match);
    if (match.entry != NO_ENTRY)
        resume(scheduler, sequence, match);
    if (match.common - match.position > LEAST_BRANCH_TOKENS)
        add_mark(sequence, match.common);
    INVARIANT(grow(scheduler, sequence, sequence->count));
}

/* A sequence that keeps out of the cache still goes on from its own recovery point, as far as it
 * has been scored. */
static struct cache_match find_start(struct scheduler *scheduler, const struct sequence *sequence) {
    const struct sequence_spec *spec = &sequence->spec;
    if (!uses_cache(scheduler, sequence) && sequence->text == NULL)
        return (struct cache_match){.entry = NO_ENTRY, .point = NO_ENTRY};
    bool is_scoring = spec->score_prompt && sequence->scored < spec->prompt_count - 1;
    return prefix_cache_find(&scheduler->cache, text_of(sequence),
                             is_scoring ? sequence->scored + 1 : sequence->count);
}

/* Nothing overtakes a sequence that waits for pages or to be alone, or it could wait for ever. */
void start_waiting_sequences(struct scheduler *scheduler) {
    if (!scheduler->may_start)
        return;
    scheduler->may_start = false;
    for (struct sequence *sequence = TAILQ_FIRST(&scheduler->waiting), *next;
         sequence != NULL && scheduler->free_slot_count > 0; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        const struct sequence *first = TAILQ_FIRST(&scheduler->running);
        if (first != NULL && (is_suspect(first) || is_suspect(sequence)))
            return;
        struct cache_match match = find_start(scheduler, sequence);
        if (uses_cache(scheduler, sequence) && follows_another(scheduler, sequence, match.position))
            continue;
        if (!has_room(scheduler, sequence, match))
            return;
        start(scheduler, sequence, match);
    }
}

struct prefix prefix_of(const struct sequence *sequence) {
    struct prefix prefix = {.tokens = sequence->text,
                            .pages = sequence->pages,
                            .state_position = sequence->state_position,
                            .length = MIN(sequence->length, sequence->count - 1),
                            .origin = sequence->number};
    INVARIANT(sequence->rows_in_flight == 0 && prefix.state_position <= prefix.length);
    return prefix;
}

void remember(struct scheduler *scheduler, struct sequence *sequence, bool shared) {
    scheduler->may_start = true;
    if (!uses_cache(scheduler, sequence) || sequence->unsound)
        return;
    struct prefix prefix = prefix_of(sequence);
    prefix.shared = shared;
    if (prefix.length < DELTA_CHUNK || prefix.length <= sequence->saved)
        return;
    sequence->saved = prefix.length;
    struct cache_addition added = prefix_cache_add(&scheduler->cache, &prefix, false);
    if (added.is_new)
        add_cache_op(scheduler, CACHE_SAVE, sequence->slot, added.entry - scheduler->cache.points);
}

static void vacate(struct scheduler *scheduler, struct sequence *sequence) {
    remember(scheduler, sequence, false);
    if (uses_cache(scheduler, sequence) &&
        point_is_due(scheduler, sequence, scheduler->config.recovery_interval / 4))
        take_point(scheduler, sequence);
    release_points(scheduler, sequence);
    TAILQ_REMOVE(&scheduler->running, sequence, link);
    scheduler->free_slots[scheduler->free_slot_count++] = sequence->slot;
    page_allocator_release(&scheduler->pool, BY_SEQUENCE, sequence->pages, sequence->page_count);
    sequence->slot = NO_SLOT;
    sequence->length = sequence->state_position = sequence->saved = 0;
    sequence->page_count = sequence->pages_told = 0;
    sequence->generating = sequence->unsound = false;
}

void pause_sequence(struct scheduler *scheduler, struct sequence *sequence) {
    vacate(scheduler, sequence);
    insert_by_age(&scheduler->waiting, sequence);
    scheduler->preempted++;
}

void retire(struct scheduler *scheduler, struct sequence *sequence) {
    if (sequence->slot == NO_SLOT)
        stop_waiting(scheduler, sequence);
    else
        vacate(scheduler, sequence);
    scheduler->may_start = true;
    free(sequence->text);
    free(sequence->pages);
    free(sequence);
}
