/* What the forward pass reads of a step. step_builder.h makes one from the coordinator's plan. */
#ifndef WORKER_RUNNER_STEP_H
#define WORKER_RUNNER_STEP_H

#include "kernels/device/device.h"
#include "proto/message.h"

/* A slot keeps this many of the trunk's last hidden states, since the MTP layer may draft from any
 * row of a speculative segment. */
enum { KEPT_STATES = 1 + MAX_DRAFTS };

enum { MAX_MICROBATCHES = 4 };

/* Every rank gathers the same bytes, but in an all-to-all each link carries its own. */
struct step_digests {
    uint64_t gathered, sent[MAX_RANKS], received[MAX_RANKS];
};

/* The arrays lie in one piece of memory, which crosses to the device in one copy. The results come
 * first, and cross back in another. */
struct step_arrays {
    struct step_digests *digests;
    int32_t *output_tokens;
    float *logprobs; /* Drafts need none. */
    /* The MTP layer writes its drafts into these on the device, and has one more for the drafts
     * that no segment wants. */
    int32_t *tokens;
    size_t result_bytes;
    struct span *spans;
    struct row_place *places;
    struct pool_range *ranges;
    int32_t *output_rows;
    struct draw *draws;
    /* The MTP layer needs each row's next token, and its place among the kept states or NO_ROW. */
    int32_t *next_tokens, *kept_rows;
    size_t bytes;
};

/* The draws and drafts of all steps use this device memory. */
struct step_memory {
    void *kept_states; /* [slots][KEPT_STATES][hidden] */
    const struct tally *tallies;
    uint32_t *masks;                  /* [slots][mask_words(tokens)] */
    struct token_value *alternatives; /* [outputs][MAX_ALTERNATIVES] */
};

struct step {
    struct batch batch;
    struct step_arrays host, device;
    struct step_memory memory;
    int32_t outputs;
    /* With several microbatches, one's collective travels while the next is computed. All but the
     * last have `microbatch_rows` rows, which is a multiple of the number of ranks. */
    int32_t microbatches, microbatch_rows;
    /* In a sequence-parallel step, each rank owns an equal range of every microbatch, as far as
     * the rows go. This is then the step of this rank's ranges alone, and otherwise NULL. */
    const struct step *owned;
    bool selects;         /* Some row has more pools than it may see, so the indexer runs. */
    int32_t score_stride; /* Any rank's scores of any row fit this width. */
    enum index_split index_split;
    int32_t row_bounds[MAX_RANKS + 1];
    enum expert_form expert_form;
    /* The MTP layer runs these before the trunk. Each level has a row for each segment with MTP
     * drafts, and level n makes draft number n. */
    const struct step *levels;
    int32_t level_count;
};

/* A decode step has so few rows that its time is that of reading the weights. */
static inline bool is_decode_step(const struct step *step) {
    return step->batch.rows <= MAX_DECODE_ROWS && step->microbatches == 1 && !step->owned;
}

#endif
