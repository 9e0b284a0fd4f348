/* One thread block sorts a few picks: each pick counts those that come before it, and the first
 * of each tile writes the tile. */
#ifndef KERNELS_MOE_SMALL_SORT_CUH
#define KERNELS_MOE_SMALL_SORT_CUH

#include "kernels/device/cuda/reduce.cuh"
#include "kernels/moe/sort.h"

constexpr int FEW_PICKS = 128;

/* FEW_PICKS threads call it, each with its pick's expert, or MAX_EXPERTS past the last pick. */
__device__ inline void sort_few(const sort_args &args, int expert) {
    __shared__ int experts[FEW_PICKS];
    __shared__ expert_tile by_place[FEW_PICKS];
    int pick = threadIdx.x;
    experts[pick] = expert;
    __syncthreads();
    int first = 0, count = 0, earlier = 0;
#pragma unroll 8
    for (int other = 0; other < args.picks; other++) {
        first += experts[other] < expert;
        count += experts[other] == expert;
        earlier += experts[other] == expert && other < pick;
    }
    if (pick < args.picks) {
        int place = first + earlier, rows = earlier == 0 ? count : 0;
        if (count > args.tile_rows) {
            rows = even_tile_rows(count, args.tile_rows);
            rows = earlier % rows == 0 ? min(rows, count - earlier) : 0;
        }
        args.order[place] = pick;
        args.places[pick] = place;
        by_place[place] = {expert, place, rows};
    }
    __syncthreads();
    bool opens = pick < args.picks && by_place[pick].count > 0;
    prefix tiles = block_prefix<FEW_PICKS>(opens);
    if (opens)
        args.tiles[tiles.before] = by_place[pick];
    if (pick >= tiles.total && pick < args.picks &&
        pick < expert_tile_count(args.picks, args.experts, args.tile_rows))
        args.tiles[pick] = {};
}

#endif
