/* How a group comes together. Workers say HELLO and are assigned ranks. Each offers its memory, is
 * told the memory plan in START, loads its weights and reports READY. */
#ifndef COORDINATOR_GROUP_FORMING_H
#define COORDINATOR_GROUP_FORMING_H

#include "coordinator/group/membership.h"

/* Seats or refuses a worker that has said HELLO from outside the group. Such a worker may replace
 * a rank whose death has yet to be noticed. So unless it has `probed`, a full group first sends
 * heartbeats, which fail for a dead rank, and considers the worker again when they have gone out.
 */
void consider_worker(struct membership *group, const struct peer_id *peer,
                     const struct hello *hello, bool probed);

/* Whether to log about this peer, which may have queued many messages. */
bool is_new_stranger(struct membership *group, const struct peer_id *peer);

void drop_candidate(struct membership *group, int32_t seat);

/* Assigns the ranks if enough workers have gathered, or gives up waiting for more. */
void try_to_form(struct membership *group);
void send_assignment(struct membership *group, int32_t rank);

void take_offer(struct membership *group, int32_t rank, const struct offer *offer);
void take_progress(struct membership *group, int32_t rank, struct progress progress);
void take_ready(struct membership *group, int32_t rank, const struct ready *ready);

#endif
