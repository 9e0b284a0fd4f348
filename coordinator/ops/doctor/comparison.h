/* Finds what no node can tell alone. Where nodes differ, those in the minority get the finding. */
#ifndef COORDINATOR_OPS_DOCTOR_COMPARISON_H
#define COORDINATOR_OPS_DOCTOR_COMPARISON_H

#include "coordinator/group/compatibility.h"
#include "coordinator/ops/doctor/diagnosis.h"

/* Whether the worker has started, and speaks this protocol. */
bool can_be_examined(const struct hello *hello);

/* Reports every reason for which `serve` would refuse a worker. */
void compare_introductions(struct diagnosis *diagnosis, const struct compatibility_rules *rules);

/* Compares files, versions and the like. */
void compare_facts(struct diagnosis *diagnosis);

/* Checks that RoCE addresses join the nodes that gather with each other: all of them, or the
 * neighbours in a ring. Also checks which sockets their cables join. */
void compare_addresses(struct diagnosis *diagnosis, bool ring);

#endif
