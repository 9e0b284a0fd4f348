#include "proto/link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <zmq.h>

enum {
    LINGER_MS = 250,
    IDENTITY_BYTES = 16,
    KEY_BYTES = 32,
    GATE_FRAMES = 7,
    DROPPED_HANDSHAKES = 8
};

static const char MONITOR[] = "inproc://handshakes";

static struct status socket_error(const char *action) {
    return status_error(STATUS_IO, "cannot %s: %s", action, zmq_strerror(errno));
}

static void set_option(void *socket, int option, int value) {
    INVARIANT(zmq_setsockopt(socket, option, &value, sizeof value) == 0);
}

static void set_key(void *socket, int option, const char text[KEY_TEXT_BYTES]) {
    INVARIANT(zmq_setsockopt(socket, option, text, KEY_TEXT_BYTES) == 0);
}

static struct status open_socket(void *context, int type, const char *endpoint, void **socket) {
    *socket = zmq_socket(context, type);
    if (*socket == NULL)
        return socket_error("open a socket");
    int64_t most_bytes = MAX_MESSAGE_BYTES;
    INVARIANT(zmq_setsockopt(*socket, ZMQ_MAXMSGSIZE, &most_bytes, sizeof most_bytes) == 0);
    set_option(*socket, ZMQ_LINGER, LINGER_MS);
    set_option(*socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    return status_ok();
}

static struct status abandon(void **socket, const char *action, const char *endpoint) {
    struct status status = status_error(
        STATUS_IO, "cannot %s %s: %s%s", action, endpoint, zmq_strerror(errno),
        errno == EINVAL || errno == EPROTONOSUPPORT ? "; expected tcp://HOST:PORT" : "");
    zmq_close(*socket);
    *socket = NULL;
    return status;
}

struct status link_connect(void *context, const char *endpoint, const struct cluster_key *key,
                           void **socket, void **monitor) {
    TRY(open_socket(context, ZMQ_DEALER, endpoint, socket));
    uint8_t identity[IDENTITY_BYTES];
    INVARIANT(getrandom(identity, sizeof identity, 0) == sizeof identity);
    identity[0] |= 1; /* ZeroMQ reserves identities that start with a zero. */
    INVARIANT(zmq_setsockopt(*socket, ZMQ_ROUTING_ID, identity, sizeof identity) == 0);
    if (key->secret[0] != '\0') {
        set_key(*socket, ZMQ_CURVE_SERVERKEY, key->public);
        set_key(*socket, ZMQ_CURVE_PUBLICKEY, key->public);
        set_key(*socket, ZMQ_CURVE_SECRETKEY, key->secret);
    }
    INVARIANT(zmq_socket_monitor(
                  *socket, MONITOR,
                  ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                      ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH) == 0);
    *monitor = zmq_socket(context, ZMQ_PAIR);
    INVARIANT(*monitor != NULL && zmq_connect(*monitor, MONITOR) == 0);
    if (zmq_connect(*socket, endpoint) == 0)
        return status_ok();
    struct status status = abandon(socket, "connect to", endpoint);
    zmq_close(*monitor);
    return status;
}

/* A coordinator with another key just hangs up, as does one that happens to be ending. */
struct status link_check_handshakes(void *monitor, const struct cluster_key *key,
                                    int32_t *failures) {
    for (uint16_t event; zmq_recv(monitor, &event, sizeof event, ZMQ_DONTWAIT) >= 0;) {
        zmq_recv(monitor, NULL, 0, ZMQ_DONTWAIT); /* This frame is the endpoint. */
        if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED)
            *failures = 0;
        else
            *failures += event == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL ? 1 : DROPPED_HANDSHAKES;
    }
    if (*failures < DROPPED_HANDSHAKES)
        return status_ok();
    return status_error(STATUS_INVALID,
                        "the coordinator refused this worker%s; give both the same --key",
                        key->secret[0] != '\0' ? "'s key" : ", which has no key");
}

void *link_open_gate(void *context) {
    void *gate = zmq_socket(context, ZMQ_REP);
    INVARIANT(gate != NULL && zmq_bind(gate, "inproc://zeromq.zap.01") == 0);
    set_option(gate, ZMQ_LINGER, 0);
    return gate;
}

/* A ZAP request's second frame is its id, and its seventh the client's public key. */
void link_answer_gate(void *gate, const struct cluster_key *key) {
    uint8_t frames[GATE_FRAMES][KEY_BYTES], known[KEY_BYTES];
    INVARIANT(zmq_z85_decode(known, key->public) != NULL);
    while (zmq_recv(gate, frames[0], KEY_BYTES, ZMQ_DONTWAIT) >= 0) {
        int lengths[GATE_FRAMES] = {0};
        for (int32_t i = 1; i < GATE_FRAMES; i++)
            lengths[i] = zmq_recv(gate, frames[i], KEY_BYTES, ZMQ_DONTWAIT);
        INVARIANT(lengths[1] >= 0 && lengths[1] <= KEY_BYTES);
        bool admitted = lengths[GATE_FRAMES - 1] == KEY_BYTES &&
                        memcmp(frames[GATE_FRAMES - 1], known, KEY_BYTES) == 0;
        zmq_send(gate, "1.0", 3, ZMQ_SNDMORE);
        zmq_send(gate, frames[1], (size_t)lengths[1], ZMQ_SNDMORE);
        zmq_send(gate, admitted ? "200" : "400", 3, ZMQ_SNDMORE);
        /* These frames are the status's text, the user and the metadata. */
        for (int32_t empty = 3; empty > 0; empty--)
            zmq_send(gate, "", 0, empty > 1 ? ZMQ_SNDMORE : 0);
    }
}

struct status link_listen(void *context, const char *endpoint, const struct cluster_key *key,
                          void **socket, char bound[ENDPOINT_BYTES]) {
    TRY(open_socket(context, ZMQ_ROUTER, endpoint, socket));
    set_option(*socket, ZMQ_ROUTER_MANDATORY, 1);
    /* A worker may reconnect before its old connection is seen to be dead. */
    set_option(*socket, ZMQ_ROUTER_HANDOVER, 1);
    if (key->secret[0] != '\0') {
        set_option(*socket, ZMQ_CURVE_SERVER, 1);
        set_key(*socket, ZMQ_CURVE_SECRETKEY, key->secret);
    }
    size_t length = ENDPOINT_BYTES;
    if (zmq_bind(*socket, endpoint) != 0 ||
        zmq_getsockopt(*socket, ZMQ_LAST_ENDPOINT, bound, &length) != 0)
        return abandon(socket, "listen on", endpoint);
    return status_ok();
}

bool peer_id_equal(const struct peer_id *a, const struct peer_id *b) {
    return a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

/* Returns 0 or the error number. */
static int send_frame(void *socket, const void *bytes, size_t length, int flags) {
    while (zmq_send(socket, bytes, length, flags | ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return errno;
    return 0;
}

struct status link_send_to(void *socket, const struct peer_id *peer,
                           const struct message *message) {
    uint8_t *bytes;
    size_t length;
    TRY(message_encode(message, &bytes, &length));
    int error = peer != NULL ? send_frame(socket, peer->bytes, peer->length, ZMQ_SNDMORE) : 0;
    if (error == 0)
        error = send_frame(socket, bytes, length, 0);
    free(bytes);

    bool repeated = message->kind == MESSAGE_HELLO || message->kind == MESSAGE_HEARTBEAT;
    if (error == 0 || (error == EAGAIN && repeated))
        return status_ok();
    const char *kind = message_kind_name(message->kind);
    if (error == EAGAIN)
        return status_error(STATUS_EXHAUSTED, "cannot send %s: the queue is full", kind);
    return status_error(STATUS_IO, "cannot send %s: %s", kind,
                        error == EHOSTUNREACH ? "the connection is closed" : zmq_strerror(error));
}

struct status link_send(void *socket, const struct message *message) {
    return link_send_to(socket, NULL, message);
}

static struct status receive_frame(void *socket, zmq_msg_t *frame, bool *received) {
    *received = false;
    while (zmq_msg_recv(frame, socket, ZMQ_DONTWAIT) < 0) {
        if (errno == EAGAIN)
            return status_ok();
        if (errno != EINTR)
            return socket_error("receive");
    }
    *received = true;
    return status_ok();
}

static struct status receive_message(void *socket, zmq_msg_t *frame, struct message *message,
                                     bool *received) {
    bool arrived;
    TRY(receive_frame(socket, frame, &arrived));
    if (!arrived)
        return status_ok();
    if (zmq_msg_more(frame)) {
        while (arrived && zmq_msg_more(frame))
            TRY(receive_frame(socket, frame, &arrived));
        return status_error(STATUS_INVALID, "malformed message: it has several frames");
    }
    TRY(message_decode(zmq_msg_data(frame), zmq_msg_size(frame), message));
    *received = true;
    return status_ok();
}

struct status link_receive(void *socket, struct message *message, bool *received) {
    *received = false;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    struct status status = receive_message(socket, &frame, message, received);
    zmq_msg_close(&frame);
    return status;
}

struct status link_receive_from(void *socket, struct peer_id *peer, struct message *message,
                                bool *received) {
    *received = false;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bool arrived;
    struct status status = receive_frame(socket, &frame, &arrived);
    if (arrived) {
        size_t length = zmq_msg_size(&frame);
        peer->length = (uint8_t)(length < PEER_ID_BYTES ? length : PEER_ID_BYTES);
        memcpy(peer->bytes, zmq_msg_data(&frame), peer->length);
        status = receive_message(socket, &frame, message, received);
    }
    zmq_msg_close(&frame);
    return status;
}
