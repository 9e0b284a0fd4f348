#include "coordinator/scheduler/fetching.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/scheduler/caching.h"

enum {
    /* Fewer tokens are prefilled sooner than a state is read. */
    LEAST_FETCHED_TOKENS = 2 * DELTA_CHUNK,
    /* After this many fetches have left a sequence with no entry, it prefills instead. */
    MOST_FETCHES = 3,
    /* A step shares this many pages, so that it does not hold up the replies for long. */
    SHARED_PAGES = 64,
};

/* Each try of a sequence asks the next of the ranks that have the entry. */
static int32_t choose_reader(uint32_t ranks, int32_t tries) {
    for (int32_t skipped = tries % __builtin_popcount(ranks); skipped > 0; skipped--)
        ranks &= ranks - 1;
    return __builtin_ctz(ranks);
}

/* Takes pages as a sequence would. Those that `match` has whole are shared, and not read. */
static bool take_pages(struct scheduler *scheduler, struct sequence *holder,
                       struct cache_match match, int32_t tokens) {
    holder->page_count = match.position / PAGE_TOKENS;
    for (int32_t i = 0; i < holder->page_count; i++)
        holder->pages[i] = scheduler->cache.entries[match.entry].prefix.pages[i];
    page_allocator_hold(&scheduler->pool, BY_SEQUENCE, holder->pages, holder->page_count);
    return reserve_pages(scheduler, holder, tokens);
}

/* Returns the point, or NO_ENTRY if there is no room. */
static int32_t reserve_entry(struct scheduler *scheduler, const struct sequence *sequence,
                             struct cache_match match, const struct prefix_summary *summary) {
    int32_t length = summary_length(summary), point = NO_ENTRY;
    struct sequence holder = {.pages = allocate((size_t)pages_for(length), sizeof(int32_t))};
    int32_t *tokens = allocate((size_t)length + 1, sizeof *tokens);
    memcpy(tokens, text_of(sequence), (size_t)summary->state_position * sizeof *tokens);
    memcpy(tokens + summary->state_position, summary->tail,
           (size_t)summary->tail_count * sizeof *tokens);
    if (take_pages(scheduler, &holder, match, length))
        point = prefix_cache_expect(&scheduler->cache,
                                    &(struct prefix){tokens, holder.pages, summary->state_position,
                                                     length, sequence->number, summary->shared});
    page_allocator_release(&scheduler->pool, BY_SEQUENCE, holder.pages, holder.page_count);
    free(holder.pages);
    free(tokens);
    return point;
}

bool awaits_disk(struct scheduler *scheduler, struct sequence *sequence,
                 struct cache_match *match) {
    if (!cache_lasts_for(scheduler, sequence) || sequence->fetches == MOST_FETCHES)
        return false;
    struct catalog_match found =
        disk_catalog_find(scheduler->config.catalog, text_of(sequence), sequence->count,
                          match->position + LEAST_FETCHED_TOKENS);
    if (found.entry == NULL)
        return false;
    if (scheduler->fetch.phase != FETCH_NONE)
        return true;
    int32_t point = reserve_entry(scheduler, sequence, *match, &found.entry->summary);
    if (point == NO_ENTRY) {
        sequence->fetches = MOST_FETCHES;
        *match = find_cached_prefix(scheduler, sequence); /* Making room may have evicted it. */
        return false;
    }
    scheduler->fetch =
        (struct fetch_state){.phase = FETCH_RESERVED,
                             .point = point,
                             .rank = choose_reader(found.entry->ranks, sequence->fetches++),
                             .next_page = match->position / PAGE_TOKENS,
                             .gained_tokens = found.position - match->position,
                             .after_step = scheduler->planned + (scheduler->cache_op_count > 0)};
    return true;
}

static void end_fetch(struct scheduler *scheduler, bool has_arrived) {
    prefix_cache_settle(&scheduler->cache, scheduler->fetch.point, has_arrived);
    scheduler->fetch.phase = FETCH_NONE;
    scheduler->may_admit = true;
}

void abandon_fetch(struct scheduler *scheduler) {
    if (scheduler->fetch.phase != FETCH_NONE)
        end_fetch(scheduler, false);
}

void scheduler_note_fetch(struct scheduler *scheduler, int32_t rank, bool is_read) {
    struct fetch_state *fetch = &scheduler->fetch;
    if (fetch->phase != FETCH_READING || rank != fetch->rank)
        return;
    if (is_read)
        fetch->phase = scheduler->config.ranks > 1 ? FETCH_SHARING : FETCH_SHARED;
    else
        abandon_fetch(scheduler);
}

bool fetch_needs_a_pause(const struct scheduler *scheduler) {
    return scheduler->fetch.phase >= FETCH_SHARING;
}

void advance_fetch(struct scheduler *scheduler) {
    struct fetch_state *fetch = &scheduler->fetch;
    if (fetch->phase == FETCH_SHARED) {
        scheduler->counters.fetched_tokens += (uint64_t)fetch->gained_tokens;
        end_fetch(scheduler, true);
    }
    if (fetch->phase != FETCH_SHARING)
        return;
    const struct prefix *prefix = &scheduler->cache.entries[fetch->point].prefix;
    int32_t pages = pages_for(prefix->length), end = MIN(pages, fetch->next_page + SHARED_PAGES);
    for (; fetch->next_page < end; fetch->next_page++)
        add_cache_op(scheduler, CACHE_SHARE_PAGE, fetch->rank, prefix->pages[fetch->next_page]);
    if (end < pages)
        return;
    add_cache_op(scheduler, CACHE_SHARE_POINT, fetch->rank, fetch->point);
    fetch->phase = FETCH_SHARED;
}
