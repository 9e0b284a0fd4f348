/* Decode windows as recorded graphs, gathers included. A graph serves every window of one shape,
 * since positions, pages and tokens are in device memory.
 *
 * NCCL needs all ranks to record and replay alike, so nothing here depends on the rank. */
#ifndef WORKER_RUNNER_GRAPHS_H
#define WORKER_RUNNER_GRAPHS_H

#include "worker/model/pass.h"

enum { MAX_GRAPHS = 64 };

/* All that the host reads of a step while it issues it, but for its count of chunks, which chooses
 * between kernels that both take any. */
struct window_shape {
    int32_t spans, rows, outputs, selects, score_stride, index_split, expert_form;
    int32_t row_bounds[MAX_RANKS + 1];
};

struct window_graph {
    struct window_shape shape;
    void *graph; /* NULL until the shape comes a second time */
    int32_t exchanges;
    uint64_t last_use;
};

struct graphs {
    struct window_graph entries[MAX_GRAPHS];
    uint64_t uses;
};

/* Calls `issue`, or replays what it issued for a window of the same shape. */
void issue_or_replay(struct graphs *graphs, struct pass *pass, void (*issue)(struct pass *));

/* A transport cannot close until this is done. */
void graphs_release(struct graphs *graphs, struct device *device);

#endif
