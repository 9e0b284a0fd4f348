/* A serving group joins the membership to the channel. Messages, exits and time go in as events.
 * The group carries out the actions that are I/O, and hands the others to its owner. */
#ifndef COORDINATOR_GROUP_GROUP_H
#define COORDINATOR_GROUP_GROUP_H

#include "coordinator/group/channel.h"
#include "coordinator/group/membership.h"

struct group_config {
    struct membership_config membership;
    struct channel_config channel;
};

struct group {
    struct membership *membership;
    struct channel channel;
    void (*handle)(void *owner, const struct action *action);
    void *owner;
};

/* The caller sets `handle` and `owner`, and zeroes the rest. The group must not move, and must be
 * closed whatever the outcome. */
struct status group_open(struct group *group, struct event_base *loop,
                         const struct group_config *config);

/* Ends the local workers. Remote ones are released by membership_end(), which should come first. */
void group_close(struct group *group);

/* Drains the membership's actions. The owner calls this after each event that it gives the
 * membership itself, such as a step. */
void group_act(struct group *group);

#endif
