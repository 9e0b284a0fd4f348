/* A plan tells every rank what one step does. */
#ifndef PROTO_MESSAGES_PLAN_H
#define PROTO_MESSAGES_PLAN_H

#include <float.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/messages/tags.h"
#include "proto/messages/vision.h"
#include "proto/model/limits.h"
#include "proto/model/sampling.h"

enum { POSITION_NEXT = -1, ALL_SETTLED = 0 };

WIRE_MESSAGE(TokenValues, struct token_value);
WIRE_MEMBER(token, 1, repeated int32, AS(tokens), RANGE(0, MAX_VOCABULARY - 1), LABEL("a token"));
WIRE_MEMBER(value, 2, repeated float, AS(values), RANGE(-FLT_MAX, FLT_MAX), LABEL("a value"));

/* A segment is consecutive rows of one sequence. A slot appears at most once in a plan. */
WIRE_MESSAGE(Segment, struct segment);
struct segment {
    int32_t slot WIRE(1, int32, RANGE(0, MAX_SLOTS - 1));
    /* The first row has this position. 0 starts the slot afresh; any other lies between the slot's
     * stored state and its length. POSITION_NEXT is the slot's length, and makes the first token
     * the one that it sampled last, so that a step can be planned before the last one's result. */
    int32_t position WIRE(2, sint32);
    int32_t rows WIRE(3, int32, RANGE(1, MAX_STEP_ROWS));
    /* This many pages join the slot's table before the step, which must then cover every row. */
    int32_t new_pages WIRE(4, int32, RANGE(0, MAX_CONTEXT / PAGE_TOKENS));
    /* The last `output_rows` rows each yield a token and its log-probability. The token is the next
     * row's; for the last row it is `last_target`, which may be TOKEN_SAMPLED. */
    int32_t output_rows WIRE(5, int32);
    int32_t last_target WIRE(6, sint32, RANGE(TOKEN_SAMPLED, INT32_MAX));
    /* The stored state moves up to the last chunk boundary at or before this position, or with
     * ALL_SETTLED the segment's end. Rows past it can be undone. */
    int32_t settled WIRE(16, int32, RANGE(0, MAX_CONTEXT));
    /* Either of these makes a speculative segment, whose rows after the first are drafts that the
     * worker fills in: `ngram_drafts` tokens from the context if it repeats, and otherwise
     * `mtp_drafts` from the MTP layer. Rows beyond those are dropped. Each row samples, and drafts
     * are kept for as long as each is what was sampled. */
    int32_t mtp_drafts WIRE(17, int32);
    int32_t ngram_drafts WIRE(18, int32);
    /* Each output row also reports this many of its likeliest tokens. */
    int32_t alternatives WIRE(19, int32, RANGE(0, MAX_ALTERNATIVES));
    /* The tokens after these count as generated, for penalties. */
    int32_t prompt_tokens WIRE(20, int32, RANGE(0, MAX_CONTEXT));
    /* Only a sequence's first segment in a slot brings its logit biases. */
    int32_t biases WIRE(21, int32, RANGE(0, MAX_BIASES));
    /* If this is not 0, the first row that samples has a mask of the tokens that it may choose,
     * which has a bit for each of the assignment's `tokens`. Only such a segment may take back rows
     * of a sequence that is under way, by giving a position before the slot's length. */
    int32_t mask_words WIRE(40, int32, RANGE(0, MAX_VOCABULARY / MASK_WORD_BITS));
    /* Kernels read this struct and know nothing of messages, so its tags stand here. */
    struct sampling sampling;
    WIRE_MEMBER(sampling.temperature, 7, float, RANGE(0, FLT_MAX));
    WIRE_MEMBER(sampling.top_p, 8, float, RANGE(0, 1));
    WIRE_MEMBER(sampling.seed, 9, fixed64);
    WIRE_MEMBER(sampling.choice, 10, int32, RANGE(0, INT32_MAX));
    WIRE_MEMBER(sampling.top_k, 11, int32, RANGE(0, INT32_MAX));
    WIRE_MEMBER(sampling.min_p, 12, float, RANGE(0, 1));
    WIRE_MEMBER(sampling.presence_penalty, 13, float, RANGE(-FLT_MAX, FLT_MAX));
    WIRE_MEMBER(sampling.frequency_penalty, 14, float, RANGE(-FLT_MAX, FLT_MAX));
    WIRE_MEMBER(sampling.repetition_penalty, 15, float, RANGE(0, FLT_MAX));
    WIRE_MEMBER(sampling.held_until, 30, int32, RANGE(0, INT32_MAX));
    static_assert(sizeof(struct sampling) == 48, "a new member of struct sampling needs a tag");
};

static inline bool is_speculative(const struct segment *segment) {
    return segment->mtp_drafts > 0 || segment->ngram_drafts > 0;
}

enum cache_op_kind {
    CACHE_SAVE,    /* A slot's state goes to a snapshot. */
    CACHE_RESTORE, /* A snapshot goes to a slot, whose page table is emptied. */
    CACHE_COPY_PAGE,
    CACHE_GATHER,  /* Every rank's shard of a slot's state goes to a recovery point on all ranks. */
    CACHE_SCATTER, /* A recovery point goes to a slot, as with CACHE_RESTORE. */
    /* Rank `from` sends page or point `to` to the ranks that are not keepers. A plan with these
     * operations has nothing else. */
    CACHE_SEND_PAGE,
    CACHE_SEND_POINT,
    /* Rank `from` sends page or point `to`, which it has fetched, to all the others. */
    CACHE_SHARE_PAGE,
    CACHE_SHARE_POINT,
};

WIRE_MESSAGE(CacheOp, struct cache_op);
struct cache_op {
    enum cache_op_kind kind WIRE(1, int32, RANGE(CACHE_SAVE, CACHE_SHARE_POINT));
    int32_t from WIRE(2, int32, AS(source), RANGE(0, MAX_PAGES - 1));
    int32_t to WIRE(3, int32, AS(target), RANGE(0, MAX_PAGES - 1));
};

enum { MAX_CACHE_OPS = 8 * MAX_SLOTS };

/* The routed experts' GEMMs have two schedules, which give the same bits. */
enum expert_form { EXPERTS_BY_SIZE, EXPERTS_STREAMED, EXPERTS_TILED };

enum index_split {
    INDEX_SPLIT_NONE,
    INDEX_SPLIT_ROWS,  /* Each rank picks pools for some rows. */
    INDEX_SPLIT_POOLS, /* Each rank scores some of every row's pools. */
};

enum { INDEX_SPLITS = INDEX_SPLIT_POOLS + 1, MAX_POOL_SPLIT_ROWS = 64 };

/* `tokens`, `pages`, `biases` and `masks` hold those of each segment in turn. */
WIRE_MESSAGE(Plan, struct step_plan);
struct step_plan {
    uint64_t step WIRE(1, uint64);
    int32_t segment_count, token_count, page_count;
    /* A plan with cache operations or tower work may have no segment. */
    struct segment *segments WIRE(2, repeated Segment, COUNT(segment_count), LENGTH(0, MAX_SLOTS),
                                  LABEL("segment"));
    int32_t *tokens WIRE(3, repeated int32, COUNT(token_count), LENGTH(0, MAX_STEP_ROWS),
                         RANGE(0, INT32_MAX), LABEL("a token"));
    int32_t *pages WIRE(4, repeated int32, COUNT(page_count), RANGE(0, MAX_PAGES - 1),
                        LABEL("a page"));
    enum index_split index_split WIRE(5, int32, RANGE(0, INDEX_SPLITS - 1));
    /* With INDEX_SPLIT_ROWS, rank r picks pools for rows [row_bounds[r], row_bounds[r + 1]).
     * Entries past the last rank equal token_count. */
    int32_t row_bounds[MAX_RANKS + 1] WIRE(6, repeated int32);
    enum expert_form expert_form WIRE(7, int32, RANGE(EXPERTS_BY_SIZE, EXPERTS_TILED));
    int32_t cache_op_count, bias_count;
    /* The cache operations run in this order, before the rows. */
    struct cache_op *cache_ops WIRE(8, repeated CacheOp, COUNT(cache_op_count),
                                    LENGTH(0, MAX_CACHE_OPS), LABEL("cache operation"));
    struct token_value *biases WIRE(9, TokenValues, COUNT(bias_count), LABEL("the biases"));
    /* Each rank owns a range of the rows, and it alone does their work that needs no shard. */
    bool sequence_parallel WIRE(30, bool);
    int32_t mask_word_count;
    uint32_t *masks WIRE(40, repeated fixed32, COUNT(mask_word_count));
    /* The tower runs after the cache operations, and before the rows. */
    struct tower_work tower WIRE(60, TowerWork);
    /* Each image token in `tokens` takes the next of these rows of the embedding buffer. The rest
     * of its image must be in the buffer too. */
    int32_t embedding_row_count;
    int32_t *embedding_rows WIRE(61, repeated int32, COUNT(embedding_row_count),
                                 RANGE(0, MAX_EMBEDDING_ROWS - 1), LABEL("an embedding's row"));
    /* Each rank times the step's launches one by one, and sends a PROFILE. No bit changes. */
    bool is_profiled WIRE(10, bool);
};

#endif
