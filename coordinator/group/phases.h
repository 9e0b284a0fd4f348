/* What the membership's parts share: forming.c brings a group together, and membership.c watches
 * over it and breaks it up. */
#ifndef COORDINATOR_GROUP_PHASES_H
#define COORDINATOR_GROUP_PHASES_H

#include "coordinator/group/membership.h"

#define NO_DEADLINE INT64_MAX

__attribute__((format(printf, 2, 3))) void group_note(struct membership *group, const char *format,
                                                      ...);

void enter_phase(struct membership *group, enum group_phase phase, int64_t within_ms);

/* Marks the rank, and says whether it was the last. */
bool count_answer(struct membership *group, int32_t rank);

/* A rank that cannot be reached ends the epoch. */
void deliver(struct membership *group, int32_t rank, struct message message);
void broadcast(struct membership *group, struct message message);

/* Ends the epoch. Before the group has ever been ready, that is the end of it. */
void break_up(struct membership *group, struct status cause);

/* Opens the next epoch. */
void gather_workers(struct membership *group);

/* A HELLO from outside the group. */
void consider(struct membership *group, const struct peer_id *peer, const struct hello *hello);

/* Whether to log about this peer: it may have queued many messages. */
bool is_new_stranger(struct membership *group, const struct peer_id *peer);

void drop_candidate(struct membership *group, int32_t seat);
void become_unavailable(struct membership *group);

/* While gathering: assigns the ranks if there are enough, or gives up waiting for more. */
void try_to_form(struct membership *group);
void send_assignment(struct membership *group, int32_t rank);
void take_offer(struct membership *group, int32_t rank, const struct offer *offer);
void take_progress(struct membership *group, int32_t rank, struct progress progress);
void take_ready(struct membership *group, int32_t rank, const struct ready *ready);

#endif
