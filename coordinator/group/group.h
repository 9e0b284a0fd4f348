/* Drives the membership from an event loop: a ZeroMQ socket, a timer and any local workers. */
#ifndef COORDINATOR_GROUP_GROUP_H
#define COORDINATOR_GROUP_GROUP_H

#include <event2/event.h>

#include "coordinator/group/membership.h"

struct group_config {
    struct membership_config membership;
    const char *listen;                              /* for remote workers */
    const char *worker_program, *model_dir, *device; /* for local ones */
    bool allow_faults;                               /* likewise */
    struct cluster_key key;
};

struct group;

/* The listener is called from the loop and from group_step(). */
struct status group_open(struct event_base *loop, const struct group_config *config,
                         struct group_listener listener, struct group **opened);

/* Releases remote workers, and ends local ones. Accepts NULL. */
void group_close(struct group *group);

struct membership *group_membership(const struct group *group);

/* See membership_step(). */
void group_step(struct group *group, const struct step_plan *plan);

/* See membership_end(). */
void group_end(struct group *group);

#endif
