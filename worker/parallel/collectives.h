/* The operations that change a tensor's spread. They move data and never sum it, and all that they
 * bring enters a digest. They append nothing if the tensor is already where it is wanted.
 *
 * A shard is computed straight into the collective's buffer, so it must be a whole tensor of
 * scratch, and not a view of one. What arrives stays where it lands, unless it is assembled. */
#ifndef WORKER_PARALLEL_COLLECTIVES_H
#define WORKER_PARALLEL_COLLECTIVES_H

#include "worker/runner/pass.h"

/* Gives every rank all of a tensor. Rows that come from their owners land as one whole tensor.
 * Columns are left SPREAD_GATHERED, for one GEMM, norm, merge or sampler to read. */
struct tensor all_gather(struct pass *pass, struct tensor shard);

/* Rows are digested 16 bytes at a time. */
static inline bool can_gather_floats(int32_t columns) {
    return columns * sizeof(float) % 16 == 0;
}

/* Gathers two tensors that are spread by columns, for the latency of one gather. */
void all_gather_pair(struct pass *pass, struct tensor *first, struct tensor *second);

/* Brings all the columns of each row to the rank that keeps that row's residual streams. That is an
 * all-to-all in a sequence-parallel step. Otherwise every rank keeps every row, and it is an
 * all-gather. The result is SPREAD_GATHERED, which mhc() and norms read. */
struct tensor to_row_owners(struct pass *pass, struct tensor shard);

/* Copies a SPREAD_GATHERED tensor into one with whole rows. */
struct tensor assemble(struct pass *pass, struct tensor gathered);

/* Declares that the last operation reads a tensor that is gathered or whole. The operation must
 * digest the tensor if `field` is then given a digest. */
void declare_gathered(struct pass *pass, struct gathered *field, struct tensor tensor);

#endif
