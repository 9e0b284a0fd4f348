/* Rank 0 of a small model with random weights, on the CPU. The model has every kind of block and an
 * MTP layer. The other ranks are absent, and their shards are copies of this rank's. */
#ifndef WORKER_RUNNER_TESTING_TOY_RANK_H
#define WORKER_RUNNER_TESTING_TOY_RANK_H

#include "worker/runner/runner.h"
#include "worker/weights/quantising_source.h"

enum { TOY_SLOTS = 3, TOY_VOCABULARY = 128, TOY_ROWS = 80, TOY_OVERLAP_ROWS = 16 };

struct toy_rank {
    struct device device;
    struct transport transport;
    struct quantising_source source;
    struct runner *runner;
};

/* `hidden` is also the width of the dense MLP. */
struct model_shape toy_shape(int32_t hidden);
struct weight_source *toy_source(void);

/* Each slot has one page. */
void toy_rank_open(struct toy_rank *rank, int32_t ranks, int32_t hidden, bool whole_attention);
void toy_rank_open_at(struct toy_rank *rank, int32_t ranks, int32_t hidden, bool whole_attention,
                      struct precision precision);
void toy_rank_close(struct toy_rank *rank);

/* Adds a step's digest, outputs and drafts to a hash. */
uint64_t hash_result(uint64_t hash, const struct step_result *result);

#endif
