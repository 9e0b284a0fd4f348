/* In an exchange, each rank pushes one frame to every other, even an empty one. A rank cannot
 * finish without everyone's frame, so a peer is at most one exchange ahead, and one early frame a
 * peer is all that needs keeping. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <zmq.h>

#include "worker/transport/kinds.h"
#include "worker/transport/local_address.h"

enum { ABORT_CHECK_MS = 50 };

struct shard_header {
    uint64_t epoch, exchange, rank;
};

struct zmq_transport {
    struct transport base;
    void *context, *inbox, *outboxes[MAX_RANKS];
    uint64_t epoch, exchanges;
    zmq_msg_t arrived[MAX_RANKS][2]; /* by the exchange's parity; empty until it arrives */
};

static struct status zmq_failure(const char *what) {
    return status_error(STATUS_IO, "cannot %s: %s", what, zmq_strerror(zmq_errno()));
}

static struct status open_socket(struct zmq_transport *self, int type, void **socket) {
    int linger_ms = 0;
    *socket = zmq_socket(self->context, type);
    if (!*socket || zmq_setsockopt(*socket, ZMQ_LINGER, &linger_ms, sizeof linger_ms) != 0)
        return zmq_failure("open a socket to the other ranks");
    return status_ok();
}

static struct status connect_peers(struct transport *transport, const struct start *start) {
    struct zmq_transport *self = (struct zmq_transport *)transport;
    for (int32_t peer = 0; peer < transport->ranks; peer++) {
        if (peer == transport->rank)
            continue;
        char endpoint[ADDRESS_BYTES + 1] = "";
        memcpy(endpoint, start->addresses[peer].bytes, start->addresses[peer].length);
        TRY(open_socket(self, ZMQ_PUSH, &self->outboxes[peer]));
        if (zmq_connect(self->outboxes[peer], endpoint) != 0)
            return status_within(zmq_failure("connect"), "rank %d at \"%s\"", peer, endpoint);
    }
    return status_ok();
}

static struct status send_shard(struct zmq_transport *self, int32_t peer, const void *shard,
                                size_t bytes) {
    struct shard_header header = {self->epoch, self->exchanges, self->base.rank};
    zmq_msg_t frame;
    if (zmq_msg_init_size(&frame, sizeof header + bytes) != 0)
        return zmq_failure("make room for a shard");
    memcpy(zmq_msg_data(&frame), &header, sizeof header);
    if (bytes > 0)
        memcpy((char *)zmq_msg_data(&frame) + sizeof header, shard, bytes);
    struct status status = zmq_msg_send(&frame, self->outboxes[peer], ZMQ_DONTWAIT) < 0
                               ? zmq_failure("send a shard")
                               : status_ok();
    zmq_msg_close(&frame);
    return status_within(status, "rank %d", peer);
}

/* Frames that belong to no open exchange of this epoch are dropped. */
static void file_frame(struct zmq_transport *self, zmq_msg_t *frame) {
    struct shard_header header;
    if (zmq_msg_size(frame) < sizeof header)
        return;
    memcpy(&header, zmq_msg_data(frame), sizeof header);
    if (header.epoch == self->epoch && header.rank < MAX_RANKS &&
        header.exchange - self->exchanges < 2)
        zmq_msg_move(&self->arrived[header.rank][header.exchange % 2], frame);
}

static struct status receive_shard(struct zmq_transport *self, int32_t peer, void *shard,
                                   size_t bytes) {
    zmq_msg_t *wanted = &self->arrived[peer][self->exchanges % 2], frame;
    while (zmq_msg_size(wanted) == 0) {
        TRY(check_wanted(&self->base));
        zmq_msg_init(&frame);
        bool received = zmq_msg_recv(&frame, self->inbox, 0) >= 0;
        if (!received && zmq_errno() != EAGAIN && zmq_errno() != EINTR)
            return zmq_failure("receive a shard");
        file_frame(self, &frame);
        zmq_msg_close(&frame);
    }
    size_t got = zmq_msg_size(wanted) - sizeof(struct shard_header);
    if (got != bytes)
        return status_error(STATUS_INVALID, "rank %d sent a shard of %zu bytes where %zu were due",
                            peer, got, bytes);
    if (bytes > 0)
        memcpy(shard, (char *)zmq_msg_data(wanted) + sizeof(struct shard_header), bytes);
    zmq_msg_close(wanted);
    zmq_msg_init(wanted);
    return status_ok();
}

static struct status exchange(struct transport *transport, const struct peer_transfer *by_peer) {
    struct zmq_transport *self = (struct zmq_transport *)transport;
    for (int32_t peer = 0; peer < transport->ranks; peer++)
        if (peer != transport->rank)
            TRY(send_shard(self, peer, by_peer[peer].send, by_peer[peer].send_bytes));
    for (int32_t peer = 0; peer < transport->ranks; peer++)
        if (peer != transport->rank)
            TRY(receive_shard(self, peer, by_peer[peer].receive, by_peer[peer].receive_bytes));
    self->exchanges++;
    return status_ok();
}

static void close_sockets(struct transport *transport) {
    struct zmq_transport *self = (struct zmq_transport *)transport;
    for (int32_t peer = 0; peer < MAX_RANKS; peer++) {
        zmq_msg_close(&self->arrived[peer][0]);
        zmq_msg_close(&self->arrived[peer][1]);
        if (self->outboxes[peer])
            zmq_close(self->outboxes[peer]);
    }
    if (self->inbox)
        zmq_close(self->inbox);
    if (self->context)
        zmq_ctx_term(self->context);
    free(self);
}

static struct status open_inbox(struct zmq_transport *self, const char *coordinator) {
    char host[LOCAL_ADDRESS_BYTES], endpoint[ADDRESS_BYTES];
    TRY(local_address_towards(coordinator, host));
    snprintf(endpoint, sizeof endpoint, "tcp://%s:*", host);
    TRY(open_socket(self, ZMQ_PULL, &self->inbox));
    int timeout_ms = ABORT_CHECK_MS;
    size_t length = ADDRESS_BYTES;
    if (zmq_setsockopt(self->inbox, ZMQ_RCVTIMEO, &timeout_ms, sizeof timeout_ms) != 0 ||
        zmq_bind(self->inbox, endpoint) != 0 ||
        zmq_getsockopt(self->inbox, ZMQ_LAST_ENDPOINT, self->base.address.bytes, &length) != 0)
        return status_within(zmq_failure("listen for the other ranks"), "%s", endpoint);
    self->base.address.length = (int32_t)length - 1;
    return status_ok();
}

struct status zmq_transport_open(const struct transport_settings *settings,
                                 struct transport **transport) {
    struct zmq_transport *self = transport_allocate(settings, sizeof *self);
    *transport = &self->base;
    self->base.connect = connect_peers;
    self->base.exchange = exchange;
    self->base.close = close_sockets;
    self->epoch = settings->epoch;
    for (int32_t peer = 0; peer < MAX_RANKS; peer++) {
        zmq_msg_init(&self->arrived[peer][0]);
        zmq_msg_init(&self->arrived[peer][1]);
    }
    self->context = zmq_ctx_new();
    if (!self->context)
        return zmq_failure("start ZeroMQ");
    return open_inbox(self, settings->coordinator);
}
