/* What `lockstep bench` has measured, and on what. */
#ifndef COORDINATOR_OPS_BENCH_RESULTS_H
#define COORDINATOR_OPS_BENCH_RESULTS_H

#include <linux/limits.h>
#include <time.h>

#include "coordinator/ops/number_list.h"
#include "proto/transports.h"

/* One request to a server may have this many prompts. */
enum { MAX_STREAMS = 128 };

struct rank_description {
    char host[NAME_BYTES];
    char device[NAME_BYTES]; /* A server does not tell this, and it is then empty. */
};

/* The subject is the group or server that is measured. */
struct bench_subject {
    char model[NAME_MAX + 1];
    bool has_real_shape;
    int32_t context, ranks, ranks_wanted;
    struct rank_description workers[MAX_RANKS];

    /* These three describe a server. For the command's own group, `url` is NULL. */
    const char *url;
    char server_version[NAME_BYTES], server_commit[NAME_BYTES];

    /* The rest describe the command's own group. */
    bool has_random_weights;
    int32_t layers, vocabulary, chunk, drafts;
    struct precision precision;
    enum device_kind device;
    enum transport_kind bulk_transport, oneshot_transport;
};

/* A rate is in tokens a second, over some runs. */
struct rate {
    double median, least, most;
    int32_t runs;
};

struct prefill_result {
    int32_t tokens;
    struct rate rate;
};

struct decode_result {
    int32_t streams, reply_tokens;
    struct rate rate;   /* of all the streams together */
    bool was_staggered; /* Some stream ended before another began. */
    /* These are sums over the runs. */
    uint64_t steps, elapsed_us;
    uint64_t drafts_offered, drafts_accepted, ngram_drafts;
};

/* These are each rank's profiles of some steps, added up. */
struct profiled_steps {
    int32_t steps[MAX_RANKS];
    struct step_profile sums[MAX_RANKS];
};

enum step_kind { STEP_PROMPT, STEP_DECODE, STEP_KINDS };

/* A default length of prompt may be left out for one of these reasons. */
enum omission { OMITTED_FOR_CONTEXT, OMITTED_FOR_TIME, OMISSIONS };

struct bench_results {
    time_t date;
    struct bench_subject subject;
    struct prefill_result prefill[MAX_LISTED];
    struct decode_result decode[MAX_LISTED];
    int32_t prefill_count, decode_count;
    int32_t omitted_from[OMISSIONS]; /* the shortest length that was left out, or 0 */
    struct profiled_steps profiles[STEP_KINDS];
    bool met_other_requests;
    uint64_t recoveries;
};

static inline double step_ms(const struct decode_result *decode) {
    return 1e-3 * (double)decode->elapsed_us / (double)decode->steps;
}

/* Some drafts must have been offered. */
static inline double draft_acceptance(const struct decode_result *decode) {
    return (double)decode->drafts_accepted / (double)decode->drafts_offered;
}

#endif
