/* An epoch is one attempt at a group: it opens by gathering workers, passes through the phases, and
 * ends when the group is broken up. */
#ifndef COORDINATOR_GROUP_EPOCH_H
#define COORDINATOR_GROUP_EPOCH_H

#include "coordinator/group/membership.h"

#define NO_DEADLINE INT64_MAX

/* Appends an action to the caller's list, and returns it so that its fields can be set. */
struct action *add_action(struct membership *group, enum action_kind kind);

__attribute__((format(printf, 2, 3))) void group_note(struct membership *group, const char *format,
                                                      ...);

void enter_phase(struct membership *group, enum group_phase phase, int64_t within_ms);

/* Notes that the rank has given what the phase waits for, and returns whether all now have. */
bool count_answer(struct membership *group, int32_t rank);

/* These send to members. A rank that turns out to be unreachable ends the epoch. */
void deliver(struct membership *group, int32_t rank, struct message message);
void broadcast(struct membership *group, struct message message);
void broadcast_heartbeat(struct membership *group);

/* Opens the next epoch. */
void gather_workers(struct membership *group);

/* Ends the epoch and opens the next, unless the group has never been ready: then it has failed. */
void break_up(struct membership *group, struct status cause);

void become_unavailable(struct membership *group);

#endif
