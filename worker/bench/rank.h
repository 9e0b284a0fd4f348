/* One rank of a group at the real widths, with synthetic weights. The other ranks are absent: their
 * shards of each gather are copies of this rank's. */
#ifndef WORKER_BENCH_RANK_H
#define WORKER_BENCH_RANK_H

#include "proto/model/real_shape.h"
#include "worker/bench/bench.h"
#include "worker/runner/runner.h"

struct rank_spec {
    int32_t ranks;
    int32_t layers;          /* REAL_LAYERS, or 4 to have each kind of block */
    int32_t distinct_layers; /* each later layer has the weights of the fourth before it */
    int32_t max_rows, streams, context;
    /* The rank keeps the MTP layer in step, and is the one with the most work in a prompt: the
     * last, whose rows come latest, unless the first has wider shards. Otherwise it is rank 0. */
    bool reads_prompts;
    int32_t filled; /* If this is not 0, each stream has pages for only this many tokens. */
    bool drafts;    /* The rank has the MTP layer, and keeps it in step. */
};

/* The cache begins as noise. A rank lasts until another is asked for. */
struct runner *bench_rank(struct bench *bench, struct rank_spec spec);
void drop_rank(void);

/* Prepares a step of `rows` random tokens from `position` on in each of the first `streams` slots,
 * taking the rows before as read. */
struct step_spec {
    int32_t streams, position, rows, output_rows;
    bool is_prompt; /* The ranks divide its rows, as the server's would. */
    struct sampling sampling;
    int32_t mtp_drafts; /* These are the rows after the first. */
    int32_t settled;    /* as in a segment */
};

void prepare_step(struct runner *runner, struct step_spec spec);

#endif
