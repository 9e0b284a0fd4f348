#include "coordinator/cache/holdings.h"

#include "base/alloc.h"

/* This bit keeps an earlier coordinator's sequences apart from this one's. */
static const uint64_t EARLIER = UINT64_C(1) << 63;

void holdings_note(struct holdings *holdings, const struct holdings_part *part, int32_t pages) {
    if (holdings->tokens == NULL) {
        holdings->tokens = allocate((size_t)pages, sizeof *holdings->tokens);
        holdings->pages = pages;
    }
    for (int32_t i = 0; i < part->page_count; i++)
        if (part->pages[i] < holdings->pages)
            memcpy(holdings->tokens[part->pages[i]], part->tokens + (size_t)i * PAGE_TOKENS,
                   sizeof *holdings->tokens);
    for (int32_t i = 0; i < part->label_count; i++) {
        const struct point_label *told = &part->labels[i];
        struct point_label *label = &holdings->labels[told->point];
        free(label->pages);
        *label = *told;
        label->pages = duplicate(told->pages, (size_t)told->page_count, sizeof *told->pages);
    }
}

/* Returns the label's text, which the caller frees, or NULL if the pages do not bear it out. */
static int32_t *text_of(const struct holdings *holdings, const struct point_label *label) {
    const struct prefix_summary *summary = &label->summary;
    for (int32_t i = 0; i < label->page_count; i++)
        if (label->pages[i] >= holdings->pages)
            return NULL;
    int32_t *text = allocate((size_t)summary_length(summary) + 1, sizeof *text);
    for (int32_t at = 0; at < summary->state_position; at++)
        text[at] = holdings->tokens[label->pages[at / PAGE_TOKENS]][at % PAGE_TOKENS];
    memcpy(text + summary->state_position, summary->tail,
           (size_t)summary->tail_count * sizeof *text);
    struct cache_key *keys = block_keys(text, summary->state_position);
    bool agrees = same_key(keys[summary->state_position / BLOCK_TOKENS], summary->head);
    free(keys);
    if (agrees)
        return text;
    free(text);
    return NULL;
}

void holdings_adopt(const struct holdings *holdings, struct prefix_cache *cache) {
    INVARIANT(cache->count == 0 && (holdings->pages == 0 || holdings->pages == cache->pool->total));
    for (int32_t point = 0; point < cache->points; point++) {
        const struct point_label *label = &holdings->labels[point];
        const struct prefix_summary *summary = &label->summary;
        int32_t *text = label->page_count > 0 ? text_of(holdings, label) : NULL;
        if (text == NULL)
            continue;
        page_allocator_claim(cache->pool, label->pages, label->page_count);
        prefix_cache_adopt(cache, point,
                           &(struct prefix){text, label->pages, summary->state_position,
                                            summary_length(summary), label->origin | EARLIER,
                                            summary->shared},
                           summary->own_tokens, !label->is_interim);
        page_allocator_release(cache->pool, BY_SEQUENCE, label->pages, label->page_count);
        free(text);
    }
}

void holdings_free(struct holdings *holdings) {
    for (int32_t point = 0; point < MAX_POINTS; point++)
        free(holdings->labels[point].pages);
    free(holdings->tokens);
    memset(holdings, 0, sizeof *holdings);
}
