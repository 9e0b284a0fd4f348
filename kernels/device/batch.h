/* Which sequences a step's rows belong to. The arrays are in device memory. */
#ifndef KERNELS_DEVICE_BATCH_H
#define KERNELS_DEVICE_BATCH_H

#include "kernels/device/numeric.h"
#include "proto/model/limits.h"

/* A slot remembers its latest rows in rings, at position mod TAIL_ROWS. A ring holds an open delta
 * chunk, the convolution's reach before it, and a window of 32 rows that may yet be rejected. */
enum { TAIL_ROWS = 64 };

/* Consecutive rows of one sequence.
 *
 * The slot's recurrent state stands at `state_from` before the step and at `state_to` after it.
 * Both are multiples of DELTA_CHUNK, and 0 means the zero state. The next span of the slot may
 * begin anywhere from `state_to` to this span's end, which must be less than TAIL_ROWS - CONV_TAPS
 * apart: rows past `state_to` are undone by running others in their place. */
struct span {
    int32_t slot, position, first_row, rows;
    int32_t state_from, state_to;
};

struct row_place {
    int32_t span, slot, position;
};

/* The pools that this rank scores for a row. */
struct pool_range {
    int32_t first, count;
};

/* Early: kernels read all three arrays before they wait, so only the host may write them. */
struct batch {
    const struct span *spans;
    const struct row_place *places;
    const int32_t *page_tables; /* [slots][table_pages] */
    int32_t span_count, rows, chunks, table_pages;
};

PORTABLE int32_t span_end(const struct span *span) {
    return span->position + span->rows;
}

PORTABLE int32_t span_chunks(const struct span *span) {
    return ceil_div(span_end(span) - span->state_from, DELTA_CHUNK);
}

/* The pools that are complete once the token at `position` is in. */
PORTABLE int32_t finished_pools(int32_t position) {
    return (position + 1) / POOL_TOKENS;
}

/* Where a sequence's pool lies among all the pools of all pages. Its tokens lie likewise at
 * POOL_TOKENS times this. */
PORTABLE int32_t paged_pool(const struct batch *batch, int32_t slot, int32_t pool) {
    int32_t page = batch->page_tables[(size_t)slot * batch->table_pages + pool / PAGE_POOLS];
    return page * PAGE_POOLS + pool % PAGE_POOLS;
}

PORTABLE size_t paged_token(const struct batch *batch, int32_t slot, int32_t position) {
    return (size_t)paged_pool(batch, slot, position / POOL_TOKENS) * POOL_TOKENS +
           position % POOL_TOKENS;
}

#endif
