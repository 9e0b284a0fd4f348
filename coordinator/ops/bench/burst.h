/* A burst is some prompts that are sent at once, and when their tokens came. */
#ifndef COORDINATOR_OPS_BENCH_BURST_H
#define COORDINATOR_OPS_BENCH_BURST_H

#include "coordinator/ops/bench/results.h"
#include "coordinator/text/tokenizer/tokenizer.h"

/* The caller sets the first four, and zeroes the rest. Replies are sampled with the model's own
 * settings, and go on past its stop tokens. */
struct burst {
    const struct token_list *prompts;
    int32_t streams, reply_tokens, seed;

    int64_t sent_us, first_token_us, last_token_us;
    int32_t tokens[MAX_STREAMS]; /* that each stream has had */
    int32_t begun_streams;
    bool was_staggered;    /* Some stream ended before another began. */
    int32_t cached_tokens; /* The target sets this to those that the prefix cache had. */
};

void burst_note_sent(struct burst *burst);
void burst_note_token(struct burst *burst, int32_t stream);

/* Fails unless every stream has had its whole reply. */
struct status burst_check_complete(const struct burst *burst);

#endif
