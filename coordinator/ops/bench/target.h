/* A target runs the benchmark's requests: the command's own group, or a server. Its calls run the
 * event loop until they are done, and fail once a signal has come. */
#ifndef COORDINATOR_OPS_BENCH_TARGET_H
#define COORDINATOR_OPS_BENCH_TARGET_H

#include "coordinator/ops/bench/burst.h"
#include "coordinator/ops/bench/results.h"

/* These count from the target's start, and include other clients' requests. */
struct target_counters {
    uint64_t steps, generated_tokens, recoveries;
    uint64_t drafts_accepted, drafts_rejected, ngram_drafts;
};

enum text_form {
    TEXT_PLAIN,
    TEXT_QUESTION, /* The text is a user's turn, if the model has a chat format. */
};

struct bench_target {
    /* Fills an empty list, which the caller frees whatever the outcome. This is NULL for random
     * weights, which have no tokenizer. */
    struct status (*encode)(struct bench_target *, const char *text, enum text_form form,
                            struct token_list *tokens);
    struct status (*run)(struct bench_target *, struct burst *burst);
    /* Runs the burst, and adds the profiles of its steps. This is NULL for a server. */
    struct status (*profile)(struct bench_target *, struct burst *burst,
                             struct profiled_steps profiles[STEP_KINDS]);
    struct status (*read_counters)(struct bench_target *, struct target_counters *counters);
    void (*close)(struct bench_target *);
    struct bench_subject subject;
};

#endif
