/* With these messages the prefix cache outlasts a coordinator. The coordinator labels the recovery
 * points that are worth keeping. A worker writes them to its disk, if it has one, and tells the
 * next coordinator of those that it still holds. docs/disk-cache.md gives the whole design. */
#ifndef PROTO_MESSAGES_CACHE_H
#define PROTO_MESSAGES_CACHE_H

#include "proto/cache/cache_key.h"
#include "proto/messages/tags.h"

enum { FLUSH_MS = 25000 }; /* After SIGTERM a worker may write to its disk for this long. */

WIRE_MESSAGE(CacheKey, struct cache_key);
WIRE_MEMBER(low, 1, fixed64);
WIRE_MEMBER(high, 2, fixed64);

/* A summary says which prompts an entry of the cache serves, without holding its whole text. */
WIRE_MESSAGE(PrefixSummary, struct prefix_summary);
struct prefix_summary {
    /* This is the key of the tokens before the stored state. The tail is all that follow. */
    struct cache_key head WIRE(1, CacheKey);
    int32_t state_position WIRE(2, int32, RANGE(BLOCK_TOKENS, MAX_CONTEXT));
    int32_t tail_count;
    int32_t tail[MAX_OPEN_ROWS + 1] WIRE(3, repeated int32, COUNT(tail_count),
                                         LENGTH(1, MAX_OPEN_ROWS + 1));
    /* These tell what the entry is worth, as in the coordinator's prefix cache. */
    int32_t own_tokens WIRE(4, int32, RANGE(0, MAX_CONTEXT));
    int32_t shared WIRE(5, int32, RANGE(0, 1));
};

/* Returns the entry's rows. It knows one token more. */
static inline int32_t summary_length(const struct prefix_summary *summary) {
    return summary->state_position + summary->tail_count - 1;
}

static inline struct cache_key summary_key(const struct prefix_summary *summary) {
    return key_extend(summary->head, summary->tail, summary->tail_count);
}

static inline bool summary_is_sound(const struct prefix_summary *summary) {
    return summary->state_position >= BLOCK_TOKENS && summary->state_position <= MAX_CONTEXT &&
           summary->state_position % BLOCK_TOKENS == 0 && summary->tail_count >= 1 &&
           summary->tail_count <= MAX_OPEN_ROWS + 1 && summary->own_tokens >= 0 &&
           summary->own_tokens <= MAX_CONTEXT && (summary->shared == 0 || summary->shared == 1);
}

/* A label says what a recovery point holds, and which pages go with it. */
WIRE_MESSAGE(PointLabel, struct point_label);
struct point_label {
    int32_t point WIRE(1, int32, RANGE(0, MAX_POINTS - 1));
    struct prefix_summary summary WIRE(2, PrefixSummary);
    uint64_t origin WIRE(3, uint64); /* The points of one sequence have the same. */
    int32_t page_count;
    int32_t *pages WIRE(4, repeated int32, COUNT(page_count), RANGE(0, MAX_PAGES - 1),
                        LABEL("a page"));
    /* A point in the middle of a prompt or reply is soon replaced, so it is not written to disk. */
    bool is_interim WIRE(5, bool);
};

/* The rank is to fill the label's point, and its pages from `first_page` on, from its disk. */
WIRE_MESSAGE(Fetch, struct fetch);
struct fetch {
    int32_t rank WIRE(1, int32, RANGE(0, MAX_RANKS - 1));
    struct point_label label WIRE(2, PointLabel);
    int32_t first_page WIRE(3, int32, RANGE(0, MAX_PAGES));
};

/* Orders come between plans, and take effect in the order of their fields. A labelled point and its
 * pages keep their rows until the point is forgotten, or until START, which forgets all. */
WIRE_MESSAGE(CacheOrders, struct cache_orders);
struct cache_orders {
    int32_t forgotten_count, label_count, fetch_count;
    int32_t *forgotten WIRE(1, repeated int32, COUNT(forgotten_count), RANGE(0, MAX_POINTS - 1),
                            LABEL("a point"));
    struct point_label *labels WIRE(2, repeated PointLabel, COUNT(label_count), LABEL("label"));
    struct fetch *fetches WIRE(3, repeated Fetch, COUNT(fetch_count), LENGTH(0, 1), LABEL("fetch"));
};

WIRE_MESSAGE(DiskChange, struct disk_change);
struct disk_change {
    struct prefix_summary summary WIRE(1, PrefixSummary);
    bool is_present WIRE(2, bool);
};

/* Each count is of what has happened since the last news. */
WIRE_MESSAGE(DiskCounts, struct disk_counts);
struct disk_counts {
    uint64_t written_bytes WIRE(1, uint64);
    uint64_t read_bytes WIRE(2, uint64);
    uint64_t damaged WIRE(3, uint64);
    uint64_t foreign WIRE(4, uint64);
    uint64_t failed_writes WIRE(5, uint64);
    uint64_t slow_reads WIRE(6, uint64);
};

WIRE_MESSAGE(DiskLevels, struct disk_levels);
struct disk_levels {
    uint64_t bytes WIRE(1, uint64);
    uint64_t entries WIRE(2, uint64);
    uint64_t pending WIRE(3, uint64); /* These labelled points have yet to be written. */
    uint64_t disks WIRE(4, uint64);   /* This is 1 if the rank has a folder to itself. */
};

enum fetch_outcome { FETCH_NO_NEWS, FETCH_DONE, FETCH_FAILED };

/* A worker sends news before READY, after orders, and whenever its disk has changed. */
WIRE_MESSAGE(CacheNews, struct cache_news);
struct cache_news {
    uint64_t orders_taken WIRE(1, uint64); /* in this epoch */
    bool starts_afresh WIRE(2, bool);      /* The disk has nothing but what the changes add. */
    int32_t change_count;
    struct disk_change *changes WIRE(3, repeated DiskChange, COUNT(change_count), LABEL("change"));
    enum fetch_outcome fetch WIRE(4, int32, RANGE(FETCH_NO_NEWS, FETCH_FAILED));
    struct disk_counts counts WIRE(5, DiskCounts);
    struct disk_levels levels WIRE(6, DiskLevels);
};

/* The rank that START asks tells what it holds in several parts: its labels, and the tokens of
 * their pages, a whole page's for each of `pages`. */
WIRE_MESSAGE(Holdings, struct holdings_part);
struct holdings_part {
    int32_t label_count, page_count, token_count;
    struct point_label *labels WIRE(1, repeated PointLabel, COUNT(label_count), LABEL("label"));
    int32_t *pages WIRE(2, repeated int32, COUNT(page_count), RANGE(0, MAX_PAGES - 1),
                        LABEL("a page"));
    int32_t *tokens WIRE(3, repeated int32, COUNT(token_count));
};

#endif
