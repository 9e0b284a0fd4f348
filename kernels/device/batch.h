/* A batch says which sequences a step's rows belong to. Its arrays are in device memory. */
#ifndef KERNELS_DEVICE_BATCH_H
#define KERNELS_DEVICE_BATCH_H

#include "kernels/device/numeric.h"
#include "proto/model/limits.h"

/* A slot keeps its latest rows in tail buffers, at position mod TAIL_ROWS. A tail buffer holds
 * an open delta chunk, the convolution's reach before it, and a speculative segment of 32 rows
 * that may yet be rejected. */
enum { TAIL_ROWS = 64 };

/* A span is a run of consecutive rows of one sequence.
 *
 * The slot's recurrent state stands at position `state_from` before the step and at `state_to`
 * after it. Both are multiples of DELTA_CHUNK, and 0 means the zero state. The slot's next span
 * may begin anywhere from `state_to` to this span's end, and these two must be less than
 * TAIL_ROWS - CONV_TAPS apart. A caller undoes rows past `state_to` by running others in their
 * place. */
struct span {
    int32_t slot, position, first_row, rows;
    int32_t state_from, state_to;
};

struct row_place {
    int32_t span, slot, position;
};

/* This rank scores these pools for a row. A pool is POOL_TOKENS tokens with one index key. */
struct pool_range {
    int32_t first, count;
};

/* Early: kernels read all three arrays before they wait, so only the host may write them. The last
 * spans may be padding, with no rows. */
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

/* Returns how many pools are complete once the token at `position` is in. */
PORTABLE int32_t finished_pools(int32_t position) {
    return (position + 1) / POOL_TOKENS;
}

/* Returns where a sequence's pool lies in the paged KV cache. The pool's MLA latents lie at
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
