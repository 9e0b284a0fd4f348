/* The sort groups a step's expert picks by expert, and cuts the groups into a grouped GEMM's
 * tiles. */
#ifndef KERNELS_MOE_SORT_H
#define KERNELS_MOE_SORT_H

#include "kernels/device/operation.h"
#include "proto/model/limits.h"

enum { NARROW_TILE_ROWS = 8, WIDE_TILE_ROWS = 72 };

/* A tile is `count` entries of the order, from `first` on, that all picked `expert`. */
struct expert_tile {
    int32_t expert, first, count;
};

/* Returns the tile's entries among the `rows` from `first_row` on, counted from there. The count is
 * 0 or less if there are none. */
PORTABLE struct expert_tile clip_tile(struct expert_tile tile, int32_t first_row, int32_t rows) {
    int32_t first = max_i32(tile.first - first_row, 0);
    struct expert_tile clipped = {tile.expert, first,
                                  min_i32(tile.first + tile.count - first_row, rows) - first};
    return clipped;
}

/* A tile has at most NARROW_TILE_ROWS or WIDE_TILE_ROWS entries. This chooses between them for
 * the average expert. */
PORTABLE int32_t expert_tile_rows(int32_t picks, int32_t experts) {
    return picks <= NARROW_TILE_ROWS * experts ? NARROW_TILE_ROWS : WIDE_TILE_ROWS;
}

/* Returns enough tiles for any routing. */
PORTABLE int32_t expert_tile_count(int32_t picks, int32_t experts, int32_t tile_rows) {
    return min_i32(picks, picks / tile_rows + experts);
}

/* Returns enough tiles for any number of picks up to `picks`. */
PORTABLE int32_t expert_tile_capacity(int32_t picks, int32_t experts) {
    return expert_tile_count(picks, experts, NARROW_TILE_ROWS);
}

/* An expert's tiles are as few as can be, and about equal in whole eights of rows. */
PORTABLE int32_t even_tile_rows(int32_t count, int32_t tile_rows) {
    return 8 * ceil_div(count, 8 * max_i32(ceil_div(count, tile_rows), 1));
}

enum { SORT_SLICES = 64 };
#define SORT_WORKSPACE_BYTES (sizeof(int32_t) * SORT_SLICES * MAX_EXPERTS)

struct sort_args {
    const int32_t *expert_ids; /* [picks]; one out of range counts as 0, with FAULT_EXPERT_ID */
    int32_t *order;            /* [picks]: their indices, by expert and then ascending */
    int32_t *places;           /* [picks]: where each is in the order */
    struct expert_tile *tiles; /* [expert_tile_count()], in order; unused ones are all zero */
    int32_t *workspace;        /* SORT_WORKSPACE_BYTES */
    int32_t picks, experts, tile_rows;
};

#endif
