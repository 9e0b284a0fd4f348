/* Each slot's tokens, and what is derived from them: n-gram drafts, and tallies for penalties.
 * Tokens are kept by page, on the host, so that a shared page brings its tokens along. */
#ifndef WORKER_RUNNER_HISTORY_H
#define WORKER_RUNNER_HISTORY_H

#include "worker/cache/store.h"
#include "worker/parallel/sharding.h"

struct slot_history {
    int32_t *pages;
    int32_t *latest; /* by the hash of a few tokens: the position after their last occurrence */
    struct tally *tallies;
    int32_t indexed, tallied; /* tokens so far */
    bool biased;
};

struct history {
    const struct sharding *sharding;
    int32_t (*tokens)[PAGE_TOKENS]; /* the store's */
    struct slot_history slots[MAX_SLOTS];
    int32_t slot_count, vocabulary;
    struct tally *device_tallies; /* [slots][vocabulary]; the caller provides it */
};

void history_allocate(struct history *history, const struct sharding *sharding,
                      struct store *store);
void history_free(struct history *history);

/* Gives what history_allocate() takes. */
size_t history_bytes(const struct sharding *sharding);

/* The position must lie in one of the slot's pages. */
static inline int32_t *history_token(const struct history *history, int32_t slot,
                                     int32_t position) {
    return &history->tokens[history->slots[slot].pages[position / PAGE_TOKENS]]
                           [position % PAGE_TOKENS];
}

/* Starts the history of a sequence that is new to the slot. */
void history_open(struct history *history, int32_t slot, const struct token_value *biases,
                  int32_t bias_count);

/* Forgets the tokens from the segment's position on. This comes before they are overwritten. */
void history_take_back(struct history *history, struct device *device,
                       const struct segment *segment);

/* Looks for an earlier place where the last tokens of `length` occur, at least `least_match` of
 * them, and gives the position after it, or 0. */
int32_t history_find_repeat(struct history *history, int32_t slot, int32_t length,
                            int32_t least_match);

/* Says whether the segment's draws are adjusted. If so, brings the device's tallies up to `length`.
 */
bool history_tally(struct history *history, struct device *device, const struct segment *segment,
                   int32_t length);

#endif
