/* Keeps decode steps as recorded graphs, gathers included. A graph serves every step of one shape,
 * since positions, pages and tokens are in device memory.
 *
 * NCCL needs all ranks to record and replay alike, so nothing here depends on the rank. */
#ifndef WORKER_RUNNER_GRAPHS_H
#define WORKER_RUNNER_GRAPHS_H

#include "worker/runner/step.h"

enum { MAX_GRAPHS = 64 };

/* Two steps of one shape make the same operation list. They may differ only in the batch's count of
 * chunks, which chooses between two kernels that both take any. */
struct step_shape {
    int32_t spans, rows, outputs, selects, score_stride, index_split, expert_form;
    int32_t row_bounds[MAX_RANKS + 1];
};

struct step_graph {
    struct step_shape shape;
    void *graph; /* The caller records it. */
    int32_t gathers;
    uint64_t uses, last_use;
};

/* Start it zeroed. */
struct graphs {
    struct step_graph entries[MAX_GRAPHS];
    uint64_t clock;
};

/* Gives the entry for the step's shape, and counts a use of it. A new shape takes the place of the
 * one that has gone unused for longest. */
struct step_graph *graphs_find(struct graphs *graphs, struct device *device,
                               const struct step *step);

/* A transport cannot close until this is done. */
void graphs_release(struct graphs *graphs, struct device *device);

#endif
