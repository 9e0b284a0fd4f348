#include "coordinator/group/channel.h"

#include <errno.h>
#include <string.h>
#include <zmq.h>

#include "base/log.h"

enum {
    TICK_MS = 50,
    MESSAGES_A_TURN = 256, /* After this many, the loop's other work gets its turn. */
};

/* The socket's descriptor is edge-triggered, and a send can swallow the edge. */
static void look_again(struct channel *channel) {
    evtimer_add(channel->look_again, &(struct timeval){0});
}

struct status channel_send(struct channel *channel, const struct peer_id *peer,
                           const struct message *message) {
    look_again(channel);
    return link_send_to(channel->socket, peer, message);
}

static void on_readable(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct channel *channel = context;
    for (int32_t i = 0; i < MESSAGES_A_TURN; i++) {
        struct peer_id peer;
        struct message message;
        bool received = false;
        struct status status = link_receive_from(channel->socket, &peer, &message, &received);
        INVARIANT(!failed(status) || status.code == STATUS_INVALID);
        if (!failed(status) && !received)
            return;
        channel->listener.received(channel->listener.context, &peer, &message, &status);
        if (!failed(status))
            message_free(&message);
    }
    look_again(channel);
}

/* Messages come first: a worker's last words say more than its exit does. */
static void on_tick(evutil_socket_t descriptor, short what, void *context) {
    struct channel *channel = context;
    on_readable(descriptor, what, channel);
    if (channel->gate != NULL)
        link_answer_gate(channel->gate, &channel->key);
    channel->listener.tick(channel->listener.context);
}

static void watch(struct channel *channel, struct event_base *loop) {
    int descriptor;
    size_t length = sizeof descriptor;
    INVARIANT(zmq_getsockopt(channel->socket, ZMQ_FD, &descriptor, &length) == 0);
    channel->readable = event_new(loop, descriptor, EV_READ | EV_PERSIST, on_readable, channel);
    channel->look_again = evtimer_new(loop, on_readable, channel);
    channel->tick = event_new(loop, -1, EV_PERSIST, on_tick, channel);
    INVARIANT(channel->readable != NULL && channel->look_again != NULL && channel->tick != NULL);
    event_add(channel->readable, NULL);
    event_add(channel->tick, &(struct timeval){.tv_usec = TICK_MS * 1000L});
    look_again(channel);
}

struct status channel_open(struct channel *channel, struct event_base *loop,
                           const struct channel_config *config, int32_t workers,
                           struct channel_listener listener) {
    *channel = (struct channel){.zmq = zmq_ctx_new(), .key = config->key, .listener = listener};
    const char *endpoint = config->listen != NULL ? config->listen : "tcp://127.0.0.1:*";
    if (config->orphans != NULL) {
        endpoint = config->orphans->endpoint;
        channel->workers = config->orphans->workers;
        channel->workers.command.endpoint = channel->endpoint;
        channel->took_orphans = true;
    }
    if (channel->zmq == NULL)
        return status_error(STATUS_IO, "cannot start ZeroMQ: %s", zmq_strerror(errno));
    if (channel->key.secret[0] != '\0')
        channel->gate = link_open_gate(channel->zmq);
    TRY(link_listen(channel->zmq, endpoint, &channel->key, &channel->socket, channel->endpoint));
    watch(channel, loop);
    if (config->listen != NULL) {
        log_line("waiting for %d %s on %s", workers, workers > 1 ? "workers" : "worker",
                 channel->endpoint);
        return status_ok();
    }
    if (channel->took_orphans)
        return status_ok();
    struct worker_command command = config->command;
    command.endpoint = channel->endpoint;
    return local_workers_start(&channel->workers, &command, workers);
}

struct orphans channel_disown(struct channel *channel) {
    struct orphans orphans = {.workers = channel->workers};
    memcpy(orphans.endpoint, channel->endpoint, sizeof orphans.endpoint);
    channel->workers = (struct local_workers){0};
    return orphans;
}

void channel_close(struct channel *channel) {
    local_workers_stop(&channel->workers);
    if (channel->socket != NULL) {
        event_free(channel->readable);
        event_free(channel->look_again);
        event_free(channel->tick);
        zmq_close(channel->socket);
    }
    if (channel->gate != NULL)
        zmq_close(channel->gate);
    while (channel->zmq != NULL && zmq_ctx_term(channel->zmq) != 0 && errno == EINTR)
        continue;
}
