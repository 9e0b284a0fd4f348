#include "coordinator/group/group.h"

#include <errno.h>
#include <zmq.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "coordinator/group/local_workers.h"

enum {
    TICK_MS = 50,
    MESSAGES_A_TURN = 256, /* then the loop's other work gets its turn */
};

struct group {
    void *zmq, *socket, *gate;
    struct cluster_key key;
    struct event *readable, *look_again, *tick;
    struct membership *membership;
    struct local_workers workers;
    char endpoint[ENDPOINT_BYTES];
    uint64_t whole_epoch; /* the last in which every rank was ready */
};

/* The socket's descriptor is edge-triggered, and a send can swallow the edge. */
static void look_again(struct group *group) {
    evtimer_add(group->look_again, &(struct timeval){0});
}

static struct status send_message(void *context, const struct peer_id *peer,
                                  const struct message *message) {
    struct group *group = context;
    look_again(group);
    return link_send_to(group->socket, peer, message);
}

static void note(void *context, const char *line) {
    (void)context;
    log_line("%s", line);
}

static void dismiss(void *context, int32_t pid) {
    const struct group *group = context;
    local_workers_kill(&group->workers, pid);
}

static void restart_workers(struct group *group) {
    const struct membership *membership = group->membership;
    if (!membership->was_ready || membership->phase == GROUP_ENDED)
        return;
    if (membership->attempts == 0 && membership->count == group->workers.count &&
        group->whole_epoch != membership->epoch) {
        group->whole_epoch = membership->epoch;
        local_workers_forgive(&group->workers);
    }
    struct status status = local_workers_restart(&group->workers);
    if (failed(status))
        log_line("%s", status.message);
}

static void receive_messages(struct group *group) {
    for (int32_t i = 0; i < MESSAGES_A_TURN; i++) {
        struct peer_id peer;
        struct message message;
        bool received;
        struct status status = link_receive_from(group->socket, &peer, &message, &received);
        if (status.code == STATUS_INVALID) {
            membership_malformed(group->membership, &peer, &status, monotonic_ms());
            continue;
        }
        INVARIANT(!failed(status));
        if (!received)
            return;
        membership_receive(group->membership, &peer, &message, monotonic_ms());
        message_free(&message);
    }
    look_again(group);
}

static void on_readable(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    receive_messages(context);
}

/* Messages come first: a worker's last words say more than its exit does. */
static void on_tick(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct group *group = context;
    receive_messages(group);
    if (group->gate != NULL)
        link_answer_gate(group->gate, &group->key);
    struct worker_exit ended;
    while (local_workers_reap(&group->workers, &ended))
        membership_exited(group->membership, ended.pid, ended.how);
    membership_tick(group->membership, monotonic_ms());
    restart_workers(group);
}

static void watch(struct group *group, struct event_base *loop) {
    int descriptor;
    size_t length = sizeof descriptor;
    INVARIANT(zmq_getsockopt(group->socket, ZMQ_FD, &descriptor, &length) == 0);
    group->readable = event_new(loop, descriptor, EV_READ | EV_PERSIST, on_readable, group);
    group->look_again = evtimer_new(loop, on_readable, group);
    group->tick = event_new(loop, -1, EV_PERSIST, on_tick, group);
    INVARIANT(group->readable != NULL && group->look_again != NULL && group->tick != NULL);
    event_add(group->readable, NULL);
    event_add(group->tick, &(struct timeval){.tv_usec = TICK_MS * 1000L});
    look_again(group);
}

static struct status start(struct group *group, struct event_base *loop,
                           const struct group_config *config) {
    bool remote = config->membership.remote;
    int32_t ranks = config->membership.assignment.ranks;
    group->zmq = zmq_ctx_new();
    if (group->zmq == NULL)
        return status_error(STATUS_IO, "cannot start ZeroMQ: %s", zmq_strerror(errno));
    group->key = config->key;
    if (group->key.secret[0] != '\0')
        group->gate = link_open_gate(group->zmq);
    char *endpoint = group->endpoint;
    TRY(link_listen(group->zmq, remote ? config->listen : "tcp://127.0.0.1:*", &group->key,
                    &group->socket, endpoint));
    watch(group, loop);
    if (remote) {
        log_line("waiting for %d %s on %s", ranks, ranks > 1 ? "workers" : "worker", endpoint);
        return status_ok();
    }
    struct worker_command command = {config->worker_program, endpoint, config->model_dir,
                                     config->device, config->allow_faults};
    return local_workers_start(&group->workers, &command, ranks);
}

struct status group_open(struct event_base *loop, const struct group_config *config,
                         struct group_listener listener, struct group **opened) {
    struct group *group = allocate(1, sizeof *group);
    struct membership_io io = {
        .send = send_message, .note = note, .dismiss = dismiss, .context = group};
    group->membership = membership_create(&config->membership, io, listener, monotonic_ms());
    struct status status = start(group, loop, config);
    if (failed(status)) {
        group_close(group);
        group = NULL;
    }
    *opened = group;
    return status;
}

void group_close(struct group *group) {
    if (group == NULL)
        return;
    membership_end(group->membership);
    local_workers_stop(&group->workers);
    if (group->socket != NULL) {
        event_free(group->readable);
        event_free(group->look_again);
        event_free(group->tick);
        zmq_close(group->socket);
    }
    if (group->gate != NULL)
        zmq_close(group->gate);
    while (group->zmq != NULL && zmq_ctx_term(group->zmq) != 0 && errno == EINTR)
        continue;
    membership_free(group->membership);
    free(group);
}

struct membership *group_membership(const struct group *group) {
    return group->membership;
}

void group_step(struct group *group, const struct step_plan *plan) {
    membership_step(group->membership, plan, monotonic_ms());
}

void group_end(struct group *group) {
    membership_end(group->membership);
}
