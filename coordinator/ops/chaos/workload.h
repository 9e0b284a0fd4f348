/* A trial's clients: their requests, and what they were answered. */
#ifndef COORDINATOR_OPS_CHAOS_WORKLOAD_H
#define COORDINATOR_OPS_CHAOS_WORKLOAD_H

#include "coordinator/engine/engine.h"

struct workload_size {
    int32_t streams, reply_tokens;
    int32_t prompt_tokens; /* or 0, for three chunks if the context allows */
};

enum round {
    ROUND_HISTORY, /* The first half of each long prompt is asked, as a conversation's last turn. */
    ROUND_FAULTY,  /* The requests are asked, and meet the faults. */
    ROUND_REFERENCE, /* They are asked again without the cache. */
};

struct client {
    struct workload *workload;
    struct sequence_params request, history;
    struct open_sequence *sequence; /* while it is open */
    struct token_value *tokens;     /* The first answer fills these, and later ones must match. */
    int32_t known, received;        /* tokens in all, and in the answer that is under way */
    bool was_cut_off;               /* by the coordinator's death */
    int32_t computed_tokens;        /* when it was */
    int32_t cached_tokens;          /* in the faulty round's last try */
};

struct workload {
    struct client *clients;
    int32_t count;
    int32_t prompt_tokens, history_tokens; /* of a long prompt; the second may be 0 */
    enum round round;
    struct status failure; /* the first */
    bool differs;          /* Two answers to one request differ in some bit. */
    int64_t last_token_ms;
};

/* Fails if the requests would not fit the context. */
struct status workload_check(struct workload_size size, int32_t context);

/* From three streams on, the first has a short prompt and a greedy reply, and the third begins as
 * the second does, and so resumes from the cache. The others are sampled, and every third has
 * penalties. The workload must not move. */
void workload_create(struct workload *workload, uint64_t seed, struct workload_size size,
                     bool has_history, const struct model *model, int32_t chunk, int32_t context);

/* Cancels what is still open. */
void workload_free(struct workload *workload);

void workload_submit(struct workload *workload, struct engine *engine, enum round round);
bool workload_is_open(const struct workload *workload);

/* Closes the open requests of an engine that is about to die. The second sends them, with their
 * seeds, to the next engine. */
void workload_cut_off(struct workload *workload, const struct engine *engine);
void workload_retry(struct workload *workload, struct engine *engine);

/* Whether each request that was sent again found its history in the cache. */
bool retries_were_cached(const struct workload *workload);

/* These give sums over the faulty round's requests. */
int64_t workload_cached_tokens(const struct workload *workload);
int64_t tokens_lost_by_retries(const struct workload *workload);

#endif
