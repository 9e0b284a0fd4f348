/* The checks that a step's results pass before any of its tokens is released. */
#ifndef COORDINATOR_GROUP_AGREEMENT_H
#define COORDINATOR_GROUP_AGREEMENT_H

#include "proto/message.h"

/* Checks that one rank's result answers the plan, of which only the number and segments are read.
 */
struct status check_result(const struct step_result *result, const struct step_plan *plan,
                           int32_t vocabulary);

enum { NO_DISSENTER = -1 };

/* Checks that the ranks' checked results have the same bits. If not, `*dissenter` differs from the
 * most common one. If two are equally common, it is NO_DISSENTER, and the status names both sides.
 * The two ends of each link must match too, or else `*dissenter` is the receiver. */
struct status check_agreement(const struct step_result *results, int32_t ranks, int32_t *dissenter);

#endif
