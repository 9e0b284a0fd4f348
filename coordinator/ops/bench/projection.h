/* What docs/performance.md projects for the real model on Sparks. None of it was measured on one.
 * A test compares these figures with that page's. */
#ifndef COORDINATOR_OPS_BENCH_PROJECTION_H
#define COORDINATOR_OPS_BENCH_PROJECTION_H

#include "coordinator/ops/bench/results.h"

/* The figures are in tokens a second, and all 0 where there is no projection. */
struct projection {
    int32_t prefill_least, prefill_most;
    int32_t stream_without_drafts, stream_with_drafts;
};

/* Gives zeros unless the subject is the real model on two to four ranks, at a preset precision. A
 * server does not tell its precision, which is taken to be the default. */
struct projection projection_for(const struct bench_subject *subject);

static inline bool projects_anything(struct projection projection) {
    return projection.prefill_most > 0;
}

/* These say whether the projection has a figure to stand beside a measurement. */
bool projects_prefill(struct projection projection, const struct prefill_result *prefill);
bool projects_decode(struct projection projection, const struct decode_result *decode);

#endif
