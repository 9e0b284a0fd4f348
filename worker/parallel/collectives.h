/* Outputs that the ranks compute in parts. Each rank writes its part at `mine`, without gaps, and
 * all_gather() gives every rank the whole.
 *
 * A long step overlaps its gathers with its work, by going through each stage in parts of its rows:
 *
 *     while (next_part(pass)) { compute; all_gather(); }
 *
 * There a gather only begins, and travels while the next parts are computed. It is finished when a
 * later loop comes to the same part, or by finish_gathers(). Each part has one under way at most.
 */
#ifndef WORKER_PARALLEL_COLLECTIVES_H
#define WORKER_PARALLEL_COLLECTIVES_H

#include "worker/model/pass.h"

/* Makes the next part's rows the pass's. After the last it restores the step's, and gives false. */
bool next_part(struct pass *pass);

void finish_gathers(struct pass *pass);

struct split_output split_columns(const struct pass *pass, void *whole, int32_t rows,
                                  struct shard shard, size_t item_bytes);

/* Two outputs that travel together. */
struct gather gather_both(const struct pass *pass, struct split_output first,
                          struct split_output second);

static inline struct gather gather_one(const struct pass *pass, struct split_output output) {
    return gather_both(pass, output, (struct split_output){0});
}

/* Of a row of elements for each of the pass's rows. `whole` has all the step's. */
static inline struct gather gather_columns(const struct pass *pass, void *whole,
                                           struct shard shard) {
    return gather_one(pass, split_columns(pass, part_of(pass, whole, shard.total), pass->rows,
                                          shard, dtype_bytes(pass->device->activation_type)));
}

/* Also adds everything gathered to the step's digest. */
void all_gather(struct pass *pass, const struct gather *gather);

/* Of the scratch's block_output. It is whole only after finish_gathers(): enter_block() reads it
 * from its parts instead. */
static inline struct gather gather_block_output(const struct pass *pass) {
    struct gather gather =
        gather_columns(pass, pass->scratch->block_output, pass->sharding->hidden);
    gather.ends_block = true;
    return gather;
}

/* Takes the current part of the last block's output, if that has been left in parts. */
bool take_block_output(struct pass *pass, struct gathered *parts);

/* Makes the scratch's block_output from a matrix that is cut by hidden columns. */
void project_output(struct pass *pass, const struct matrix *matrix, void *input);

#endif
