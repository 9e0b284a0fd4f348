/* The operations that change a tensor's spread. They move data and never sum it, and all that they
 * bring enters the step's digest. In a group of one they append nothing.
 *
 * A shard is computed straight into its slot of the gather's buffer, so it must be a whole tensor
 * of scratch, and not a view of one. */
#ifndef WORKER_PARALLEL_COLLECTIVES_H
#define WORKER_PARALLEL_COLLECTIVES_H

#include "worker/runner/pass.h"

/* Gives every rank the whole of a tensor that is spread by columns or by rows. */
struct tensor all_gather(struct pass *pass, struct tensor shard);

/* Replaces two shards by their wholes, for the latency of one gather. */
void all_gather_pair(struct pass *pass, struct tensor *first, struct tensor *second);

/* Brings a block's output to the ranks that keep its rows' residual streams, which are all of them.
 * The result is SPREAD_GATHERED: mhc() reads it where it landed, and others need assemble(). */
struct tensor to_row_owners(struct pass *pass, struct tensor shard);

struct tensor assemble(struct pass *pass, struct tensor gathered);

/* Declares that the last operation reads a tensor that is gathered or whole, and digests it. */
void declare_gathered(struct pass *pass, struct gathered *field, struct tensor tensor);

#endif
