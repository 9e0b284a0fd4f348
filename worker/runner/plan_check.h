/* What a decoded plan must satisfy before any of it reaches the device. */
#ifndef WORKER_RUNNER_PLAN_CHECK_H
#define WORKER_RUNNER_PLAN_CHECK_H

#include "worker/runner/step_builder.h"

/* Checks all that does not depend on the sequences. */
struct status check_plan(const struct step_builder *builder, const struct step_plan *plan);

/* Checks a segment against its slot's sequence, once the plan's cache operations are noted. */
struct status check_segment(const struct step_builder *builder, const struct segment *segment);

/* Gives where the stored state of a segment with a known position will stand, if it was at `from`.
 */
int32_t state_after(const struct segment *segment, int32_t from);

#endif
