/* A worker for simulations. It keeps tokens in pages, as a real one keeps latents, and a hash in
 * place of the recurrent state; its next token hangs on both. So a page or snapshot that is given
 * out twice, a missing copy, or a row fed twice or skipped changes a reply. */
#ifndef COORDINATOR_SCHEDULER_TESTING_MODEL_WORKER_H
#define COORDINATOR_SCHEDULER_TESTING_MODEL_WORKER_H

#include "coordinator/scheduler/testing/model_tower.h"

enum {
    MODEL_CONTEXT = 4 * PAGE_TOKENS,
    MODEL_SLOTS = 6,
    MODEL_SNAPSHOTS = 64,
    MODEL_POINTS = 2 * MODEL_SLOTS,
    MODEL_PAGES = 64,
    MODEL_VOCABULARY = 1000,
    MODEL_ROWS = 512,
};

struct model_slot {
    uint32_t state;
    int32_t state_position, length, next_token;
    int32_t page_count, pages[MODEL_CONTEXT / PAGE_TOKENS];
    int32_t biases;
};

struct model_store {
    struct model_row {
        int32_t token, next; /* the second as the MTP layer has read it */
    } cache[MODEL_PAGES][PAGE_TOKENS];
    struct model_slot points[MODEL_POINTS];
};

/* Starts zeroed. */
struct model_worker {
    uint64_t seed;
    int32_t nan_odds;                /* one position in so many has no finite logits; 0 is none */
    struct model_store store, donor; /* the second is another rank's, which can be sent */
    struct model_slot slots[MODEL_SLOTS], snapshots[MODEL_SNAPSHOTS];
    struct model_tower tower;
};

/* Adds a token to the hash of those before it. */
uint32_t model_hash(uint32_t hash, int32_t token);

/* Under a mask, the worker goes on from this token to the first that is allowed. */
int32_t model_sample(uint32_t hash, uint64_t seed, int32_t biases);
float model_score(const struct model_worker *worker, uint32_t hash, int32_t token);

/* The plan goes through the codec, which checks that it adds up. The caller frees the result. Its
 * time is concave in the rows, as a real step's is. */
struct step_result model_step(struct model_worker *worker, const struct step_plan *sent);

#endif
