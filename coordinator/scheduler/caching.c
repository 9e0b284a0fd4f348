#include "coordinator/scheduler/caching.h"

#include <string.h>
#include <sys/param.h>

enum {
    /* A branch nearer than this to where a prompt resumes is not worth a snapshot. */
    LEAST_BRANCH_TOKENS = 2 * DELTA_CHUNK,
    /* A shorter stretch than this is not worth waiting for while another sequence prefills it. */
    LEAST_AWAITED_TOKENS = 4 * DELTA_CHUNK,
    /* A shorter prefix is not worth a whole state on disk. This one's state is past a block. */
    LEAST_LASTING_TOKENS = MAX_OPEN_ROWS + BLOCK_TOKENS,
};

static bool uses_cache(const struct scheduler *scheduler, const struct sequence *sequence) {
    return scheduler->config.snapshots > 0 && !sequence->spec.score_prompt &&
           !sequence->spec.bypass_cache;
}

bool cache_lasts_for(const struct scheduler *scheduler, const struct sequence *sequence) {
    return scheduler->config.catalog != NULL && uses_cache(scheduler, sequence);
}

void add_cache_op(struct scheduler *scheduler, enum cache_op_kind kind, int32_t from, int32_t to) {
    INVARIANT(scheduler->cache_op_count < MAX_CACHE_OPS);
    scheduler->cache_ops[scheduler->cache_op_count++] = (struct cache_op){kind, from, to};
}

/* Returns `position`, unless the tokens up to there hold only a part of an image's identity. Then
 * it returns the position of that image. */
static int32_t identified_position(const struct prompt_images *images, int32_t position) {
    for (int32_t i = 0; i < images->count && images->items[i].position < position; i++)
        if (position + 1 - images->items[i].position < IDENTIFYING_TOKENS)
            return images->items[i].position;
    return position;
}

/* A sequence that keeps out of the cache still goes on from its own recovery point, as far as it
 * has been scored. */
struct cache_match find_cached_prefix(struct scheduler *scheduler,
                                      const struct sequence *sequence) {
    const struct sequence_spec *spec = &sequence->spec;
    if (!uses_cache(scheduler, sequence) && sequence->text == NULL)
        return (struct cache_match){.entry = NO_ENTRY, .point = NO_ENTRY};
    bool is_scoring = spec->score_prompt && sequence->scored < spec->prompt_count - 1;
    struct cache_match match = prefix_cache_find(
        &scheduler->cache, text_of(sequence), is_scoring ? sequence->scored + 1 : sequence->count);
    int32_t identified = identified_position(&spec->images, match.position);
    return identified < match.position
               ? prefix_cache_find(&scheduler->cache, text_of(sequence), identified + 1)
               : match;
}

/* Returns false if every mark is still needed. One that has been passed can be replaced. */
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

int32_t prefill_stop(const struct scheduler *scheduler, const struct sequence *sequence) {
    int32_t stop = sequence->count;
    for (int32_t i = 0; i < MAX_MARKS && uses_cache(scheduler, sequence); i++) {
        int32_t tokens = sequence->spec.marks[i];
        if (tokens - 1 > MAX(sequence->length, DELTA_CHUNK - 1) && tokens < sequence->count)
            stop = MIN(stop, tokens - 1);
    }
    return stop;
}

bool awaits_shared_prefix(struct scheduler *scheduler, const struct sequence *sequence,
                          int32_t position) {
    if (!uses_cache(scheduler, sequence))
        return false;
    struct sequence *other;
    TAILQ_FOREACH(other, &scheduler->running, link) {
        if (other->decoding || !uses_cache(scheduler, other))
            continue;
        int32_t common =
            common_prefix(text_of(sequence), sequence->count, other->text, other->count);
        if (common - position >= LEAST_AWAITED_TOKENS && common - 1 > other->length &&
            (common == other->count || add_mark(other, common)))
            return true;
    }
    return false;
}

bool reserve_pages(struct scheduler *scheduler, struct sequence *sequence, int32_t tokens) {
    while (sequence->page_count < pages_for(tokens)) {
        if (!prefix_cache_free_a_page(&scheduler->cache))
            return false;
        sequence->pages[sequence->page_count++] = page_allocator_take(&scheduler->pool);
    }
    return true;
}

/* Whole pages are shared, and a partly filled one is copied. Taking a page may evict the entry and
 * even hand out that very page, but nothing writes to either before these operations have run. */
static void restore_entry(struct scheduler *scheduler, struct sequence *sequence,
                          struct cache_match match) {
    const struct prefix *prefix = &scheduler->cache.entries[match.entry].prefix;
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
    INVARIANT(reserve_pages(scheduler, sequence, match.position));
    if (sequence->pages[whole] != open)
        add_cache_op(scheduler, CACHE_COPY_PAGE, open, sequence->pages[whole]);
}

void restore_prefix(struct scheduler *scheduler, struct sequence *sequence,
                    struct cache_match match) {
    points_adopt(&scheduler->cache, &sequence->points, match);
    if (match.entry != NO_ENTRY)
        restore_entry(scheduler, sequence, match);
    if (match.common - match.position > LEAST_BRANCH_TOKENS)
        add_mark(sequence, match.common);
}

static struct prefix prefix_of(const struct sequence *sequence) {
    struct prefix prefix = {.tokens = sequence->text,
                            .pages = sequence->pages,
                            .state_position = sequence->state_position,
                            .length = MIN(sequence->length, sequence->count - 1),
                            .origin = sequence->number};
    INVARIANT(sequence->rows_in_flight == 0 && prefix.state_position <= prefix.length);
    return prefix;
}

static bool is_to_last(const struct scheduler *scheduler, const struct sequence *sequence,
                       const struct prefix *prefix) {
    return cache_lasts_for(scheduler, sequence) && prefix->length >= LEAST_LASTING_TOKENS;
}

/* Returns the point, or NO_ENTRY. Even a point on the way through a prompt lasts, since it takes
 * the place of the one that the prompt resumed from. */
static int32_t add_point(struct scheduler *scheduler, struct sequence *sequence,
                         const struct prefix *prefix) {
    struct cache_addition added =
        points_take(&scheduler->cache, &sequence->points, prefix, sequence->length);
    if (added.is_new)
        add_cache_op(scheduler, CACHE_GATHER, sequence->slot, added.entry);
    if (added.entry != NO_ENTRY && is_to_last(scheduler, sequence, prefix))
        scheduler->cache.entries[added.entry].lasting = true;
    return added.entry;
}

/* A snapshot has only each rank's own heads, so one that is to last is taken as a point too. */
void save_snapshot(struct scheduler *scheduler, struct sequence *sequence, bool shared) {
    scheduler->may_admit = true;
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
    if (!is_to_last(scheduler, sequence, &prefix))
        return;
    int32_t point = add_point(scheduler, sequence, &prefix);
    if (point != NO_ENTRY)
        scheduler->cache.entries[point].for_disk = true;
}

bool point_is_due(const struct scheduler *scheduler, const struct sequence *sequence,
                  int32_t tokens) {
    int32_t covered = points_covered_length(&scheduler->cache, &sequence->points);
    return scheduler->cache.points > 0 && !sequence->unsound && sequence->length > DELTA_CHUNK &&
           sequence->length - covered >= MAX(tokens, 1);
}

void take_point(struct scheduler *scheduler, struct sequence *sequence) {
    struct prefix prefix = prefix_of(sequence);
    add_point(scheduler, sequence, &prefix);
}

void save_and_release(struct scheduler *scheduler, struct sequence *sequence) {
    save_snapshot(scheduler, sequence, false);
    if (uses_cache(scheduler, sequence) &&
        point_is_due(scheduler, sequence, scheduler->config.recovery_interval / 4))
        take_point(scheduler, sequence);
    points_release(&scheduler->cache, &sequence->points);
    page_allocator_release(&scheduler->pool, BY_SEQUENCE, sequence->pages, sequence->page_count);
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
