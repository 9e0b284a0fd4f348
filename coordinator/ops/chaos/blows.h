/* Turns a trial's blows into the faults that workers are sent. */
#ifndef COORDINATOR_OPS_CHAOS_BLOWS_H
#define COORDINATOR_OPS_CHAOS_BLOWS_H

#include "coordinator/ops/chaos/scenario.h"
#include "coordinator/ops/chaos/workload.h"

/* A trial's seed draws its moment from within these. */
struct trial_extent {
    int32_t ranks, layers;
    int32_t prefill_steps, decode_steps; /* that the faulty round is sure to have; at least 1 */
    int32_t history_pages;
};

struct trial_extent measure_trial(const struct workload *workload, const struct model *model,
                                  const struct engine_config *config);

/* Single workers and disks strike themselves when their moment comes. If the trial strikes the
 * coordinator or the group, rank 0 only stalls there, and its notice is the caller's cue. */
void arm_blows(struct engine *engine, const struct trial *trial, struct trial_extent extent);

/* On that cue, kills all the workers that the trial strikes, together. */
void kill_workers(struct engine *engine, const struct trial *trial, int32_t ranks);

/* Every disk is armed, but one may serve the whole group. This calls off the others' faults. */
void mend_disks(struct engine *engine, int32_t ranks);

#endif
