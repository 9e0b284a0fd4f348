/* The memory plan that a group would get with a node for each rank, from the offers of one local
 * worker that loads nothing. */
#ifndef COORDINATOR_OPS_PLAN_FORECAST_H
#define COORDINATOR_OPS_PLAN_FORECAST_H

#include "coordinator/group/group.h"
#include "coordinator/ops/panel.h"

struct forecaster {
    struct membership_config config;
    struct panel panel;
    enum device_kind device;  /* that the sizes are for */
    uint64_t available_bytes; /* on each node, after its reserve; known after the first forecast */
    bool knows_available;
    struct offer offers[MAX_RANKS]; /* from the last question, which `demand` points to */
    struct memory_demand demand;
};

struct forecast {
    struct offer offers[MAX_RANKS];
    struct status refusal;   /* why `serve` would not start, if so */
    struct memory_plan plan; /* after a refusal, the pages that were asked for and a context of 0 */
    struct layout_report layout;
};

/* `node_bytes` is each node's available memory, or 0 for this one's. Such a node is a Spark unless
 * the config asks for CPUs. The forecaster must not move, and must be closed whatever the outcome.
 */
struct status forecaster_open(struct forecaster *forecaster, const struct group_config *config,
                              uint64_t node_bytes);
void forecaster_close(struct forecaster *forecaster);

/* These fail if the checkpoint does not bind, but not if it does not fit. */

/* Takes the vision tower out of `config` if `serve` would leave it out. */
struct status forecast_plan(struct forecaster *forecaster, struct membership_config *config,
                            struct forecast *forecast);

/* Gives only the plan's context, or 0, and is quicker. */
struct status forecast_context(struct forecaster *forecaster, struct membership_config config,
                               int32_t *context);

/* Gives the largest --context that would be accepted, if need be without an optional tower, or 0.
 */
struct status forecast_longest_context(struct forecaster *forecaster,
                                       struct membership_config config, int32_t *context);

/* Gives what is left of the plan's context after the loss of a rank, or 0. */
struct status forecast_surviving_context(struct forecaster *forecaster,
                                         struct membership_config config,
                                         const struct memory_plan *plan, int32_t *context);

#endif
