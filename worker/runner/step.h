/* Turns the coordinator's plans into what the kernels read, and follows each slot's sequence. */
#ifndef WORKER_RUNNER_STEP_H
#define WORKER_RUNNER_STEP_H

#include "base/arena.h"
#include "worker/cache/layout.h"
#include "worker/runner/history.h"

/* A slot keeps this many of the trunk's last hidden states: any of a window's may be drafted from.
 */
enum { KEPT_STATES = 1 + MAX_DRAFTS };

/* One piece of memory, which crosses to the device in one copy. The results come first, and cross
 * back in another. */
struct step_arrays {
    uint64_t *digest;
    int32_t *output_tokens;
    float *logprobs;
    int32_t *tokens; /* the MTP layer's drafts are written into it on the device */
    size_t result_bytes;
    struct span *spans;
    struct row_place *places;
    struct pool_range *ranges;
    int32_t *output_rows;
    struct draw *draws;
    /* For the MTP layer: each row's next token, its own number or NO_ROW at position 0, and its
     * place among the kept states or NO_ROW. */
    int32_t *next_tokens, *embedded_rows, *kept_rows;
    size_t bytes;
};

/* What the draws and drafts of all steps use, in device memory. */
struct step_memory {
    void *kept_states; /* [slots][KEPT_STATES][hidden] */
    const struct tally *tallies;
    struct token_value *alternatives; /* [outputs][MAX_ALTERNATIVES] */
};

struct step {
    struct batch batch;
    struct step_arrays host, device;
    struct step_memory memory;
    int32_t outputs;
    bool selects; /* some row has more pools than it may see */
    /* Room for any rank's scores of any row. It grows in steps, so that it seldom changes. */
    int32_t score_stride;
    enum index_split index_split;
    int32_t row_bounds[MAX_RANKS + 1];
    enum expert_form expert_form;
    /* Passes of the MTP layer, which come first. Level n has a row for each window with more than n
     * predictions, deepest window first, and makes its draft number n. */
    const struct step *levels;
    int32_t level_count;
};

struct sequence {
    int32_t length, state_position, pages;
    bool begun;   /* it has had rows in this slot */
    bool sampled; /* its last row sampled `next_token` */
    int32_t next_token;
};

/* A segment as it is run: its position known, and a window cut to the drafts that there are. */
struct running_segment {
    struct segment segment;
    int32_t first_row, first_output;
    int32_t state_from;
    bool copied;
};

struct step_builder {
    const struct sharding *sharding;
    struct device *device;
    const struct cache *cache;
    int32_t pages, snapshots, table_pages;
    struct sequence sequences[MAX_SLOTS];
    struct state_marks saved[MAX_SNAPSHOTS];
    struct history history;
    struct running_segment running[MAX_SLOTS];
    int32_t running_count;
    struct step levels[MAX_DRAFTS];
    void *host_arrays, *device_arrays; /* `array_bytes` each */
    size_t array_bytes;
    int32_t *device_tables;
    struct step_memory memory;
    struct drafted drafted[MAX_SLOTS];
    struct token_value *alternatives; /* on the host */
};

/* Takes the device memory. */
void step_builder_lay_out(struct step_builder *builder, const struct sharding *sharding,
                          struct device *device, struct arena *arena);

/* Takes the host memory. Close the builder whatever the outcome, even if it was only laid out. */
struct status step_builder_open(struct step_builder *builder, const struct cache *cache,
                                int32_t snapshots);
void step_builder_close(struct step_builder *builder);

/* What step_builder_open() takes, once the builder is laid out. */
size_t step_builder_host_bytes(const struct step_builder *builder);

/* A plan is taken in three parts: step_begin() checks it and clears the digest, each of its copies
 * is made and noted, and step_build() lays out its rows. After a failure no step may follow. The
 * device must be idle at first. */
struct status step_begin(struct step_builder *builder, const struct step_plan *plan,
                         struct step *step);
void step_note_copy(struct step_builder *builder, struct cache_op copy);
struct status step_build(struct step_builder *builder, const struct step_plan *plan,
                         struct step *step);

/* Fetches the finished step's outputs, and keeps each window's drafts as far as they were right.
 * The result's arrays are the builder's until the next step. */
struct status step_settle(struct step_builder *builder, const struct step *step,
                          struct step_result *result);

#endif
