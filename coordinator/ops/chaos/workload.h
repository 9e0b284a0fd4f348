/* A trial's requests, and what they were answered. */
#ifndef COORDINATOR_OPS_CHAOS_WORKLOAD_H
#define COORDINATOR_OPS_CHAOS_WORKLOAD_H

#include "coordinator/engine/engine.h"

enum { WORKLOAD_REQUESTS = 3, REPLY_TOKENS = 32, LEAST_WORKLOAD_CONTEXT = 4 * REPLY_TOKENS };

struct reply {
    struct workload *workload;
    struct open_sequence *sequence; /* while it is open */
    struct token_value tokens[REPLY_TOKENS];
    int32_t count;
};

struct workload {
    struct sequence_params requests[WORKLOAD_REQUESTS];
    struct reply replies[WORKLOAD_REQUESTS];
    struct status failure; /* the first */
    int64_t last_token_ms;
};

/* One prompt is short, and one takes three chunks if the context allows. A third begins as that one
 * does, and so resumes from the cache. One reply is greedy, one sampled, and one has penalties. */
void workload_create(struct workload *workload, uint64_t seed, const struct model *model,
                     int32_t chunk, int32_t context);

/* Cancels what is still open. */
void workload_free(struct workload *workload);

void workload_submit(struct workload *workload, struct engine *engine, bool bypass_cache);
bool workload_is_open(const struct workload *workload);

/* Whether the replies agree in every token and log-probability bit. */
bool same_replies(const struct reply *a, const struct reply *b);

#endif
