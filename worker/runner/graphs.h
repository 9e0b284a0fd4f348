/* Keeps the passes of decode steps as recorded graphs, gathers included. A graph serves every pass
 * of one shape, since positions, pages and tokens are in device memory.
 *
 * A step with MTP drafts launches two graphs, one straight after the other: the drafts' and the
 * trunk's. One graph of both would need a recording for every pair of their shapes.
 *
 * NCCL needs all ranks to record and replay alike, so nothing here depends on the rank. */
#ifndef WORKER_RUNNER_GRAPHS_H
#define WORKER_RUNNER_GRAPHS_H

#include "worker/runner/step.h"

/* At the default flags there are 75 shapes for each of five settings of the indexer. */
enum { MAX_GRAPHS = 384 };

/* Two passes of one shape make the same operation list. They may differ only in the batch's count
 * of chunks, which chooses between two kernels that both take any. */
struct pass_shape {
    int32_t levels; /* The trunk's pass has none. */
    int32_t rows, score_stride, index_split, expert_form;
};

/* Says whether the step's passes are worth recording. The rows of a short prompt are not. */
static inline bool has_graph_shape(const struct step *step) {
    return is_decode_step(step) && step->outputs == step->batch.rows &&
           step->index_split != INDEX_SPLIT_ROWS;
}

struct pass_shape trunk_shape(const struct step *step);
struct pass_shape drafts_shape(const struct step *step);

struct pass_graph {
    struct pass_shape shape;
    void *graph; /* The caller records it. */
    int32_t gathers;
    uint64_t uses, last_use;
};

/* Start it zeroed. */
struct graphs {
    struct pass_graph entries[MAX_GRAPHS];
    uint64_t clock;
};

/* Gives the entry for a shape, and counts a use of it. A new shape takes the place of the one that
 * has gone unused for longest. */
struct pass_graph *graphs_find(struct graphs *graphs, struct device *device,
                               struct pass_shape shape);

/* A transport cannot close until this is done. */
void graphs_release(struct graphs *graphs, struct device *device);

#endif
