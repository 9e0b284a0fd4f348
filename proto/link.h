/* The link carries messages over ZeroMQ, one in each frame. No call here waits. Close a socket with
 * zmq_close(), which gives queued messages a moment to leave when the context ends. */
#ifndef PROTO_LINK_H
#define PROTO_LINK_H

#include "proto/cluster_key.h"
#include "proto/message.h"

enum { PEER_ID_BYTES = 255, ENDPOINT_BYTES = 256 };

/* Opens a worker's end, a DEALER with an identity of its own. The socket keeps connecting until the
 * coordinator is there. `*monitor` is a second socket, for link_check_handshakes(). */
struct status link_connect(void *context, const char *endpoint, const struct cluster_key *key,
                           void **socket, void **monitor);

/* Fails if the coordinator will not talk to this key, or to a worker without one. `*failures`
 * starts at 0. */
struct status link_check_handshakes(void *monitor, const struct cluster_key *key,
                                    int32_t *failures);

/* A full queue is an error, except for HELLO and HEARTBEAT, which are repeated anyway. */
struct status link_send(void *socket, const struct message *message);

/* Sets `*received` if `*message` was filled; the caller then frees it. STATUS_INVALID means that a
 * malformed message was dropped, and the socket is still good. */
struct status link_receive(void *socket, struct message *message, bool *received);

struct peer_id {
    uint8_t length;
    uint8_t bytes[PEER_ID_BYTES];
};

bool peer_id_equal(const struct peer_id *a, const struct peer_id *b);

/* With a key, ZeroMQ asks this socket whom to let in. Open it before listening, and call
 * link_answer_gate() often. */
void *link_open_gate(void *context);
void link_answer_gate(void *gate, const struct cluster_key *key);

/* Opens the coordinator's end, a ROUTER. `bound` is the endpoint with any wildcard port filled
 * in. */
struct status link_listen(void *context, const char *endpoint, const struct cluster_key *key,
                          void **socket, char bound[ENDPOINT_BYTES]);

/* Sends to one peer, as link_send() does. A peer that is not connected gives STATUS_IO. */
struct status link_send_to(void *socket, const struct peer_id *peer, const struct message *message);

/* Receives from any peer, as link_receive() does. `*peer` is also set for a malformed message. */
struct status link_receive_from(void *socket, struct peer_id *peer, struct message *message,
                                bool *received);

#endif
