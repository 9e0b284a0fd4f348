/* The coordinator's one channel to its workers, on an event loop: a ZeroMQ socket, a timer and any
 * local worker processes. Serving, doctor and plan all use it. */
#ifndef COORDINATOR_GROUP_CHANNEL_H
#define COORDINATOR_GROUP_CHANNEL_H

#include <event2/event.h>

#include "coordinator/group/local_workers.h"
#include "proto/link.h"

/* A coordinator that dies leaves these: its address, at which the workers go on calling, and any
 * local worker processes. */
struct orphans {
    char endpoint[ENDPOINT_BYTES];
    struct local_workers workers;
};

struct channel_config {
    const char *listen; /* for remote workers; NULL starts local ones with `command` */
    struct cluster_key key;
    struct worker_command command; /* without its endpoint */
    const struct orphans *orphans; /* to take over, or NULL */
};

struct channel_listener {
    /* If `damage` is a failure, the peer sent something that does not decode, and no message. */
    void (*received)(void *context, const struct peer_id *peer, const struct message *message,
                     const struct status *damage);
    /* This is called several times a heartbeat, after the messages that were waiting. */
    void (*tick)(void *context);
    void *context;
};

struct channel {
    void *zmq, *socket, *gate;
    struct cluster_key key;
    struct channel_listener listener;
    struct event *readable, *look_again, *tick;
    struct local_workers workers;
    bool took_orphans;
    char endpoint[ENDPOINT_BYTES];
};

/* Listens, and starts `workers` local workers unless they are remote. The channel must not move,
 * and must be closed whatever the outcome. */
struct status channel_open(struct channel *channel, struct event_base *loop,
                           const struct channel_config *config, int32_t workers,
                           struct channel_listener listener);

/* Hands over the local workers, so that closing the channel leaves them running. */
struct orphans channel_disown(struct channel *channel);

/* Ends the local workers too. */
void channel_close(struct channel *channel);

struct status channel_send(struct channel *channel, const struct peer_id *peer,
                           const struct message *message);

#endif
