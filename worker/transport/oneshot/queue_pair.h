/* A RoCE v2 port with a mailbox registered on it, and reliable queue pairs that write the mailbox's
 * slots to another rank's. */
#ifndef WORKER_TRANSPORT_ONESHOT_QUEUE_PAIR_H
#define WORKER_TRANSPORT_ONESHOT_QUEUE_PAIR_H

#include "kernels/gather/oneshot_gather.h"
#include "worker/transport/fabric.h"
#include "worker/transport/oneshot/verbs_library.h"

/* Start it zeroed, but for `verbs` and `about`. Close it whatever the outcome of opening it. */
struct verbs_port {
    const struct verbs_library *verbs;
    struct rdma_port about;
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_mr *region;
    struct ibv_cq *completions;
    enum ibv_mtu mtu;
};

struct status verbs_port_open(struct verbs_port *port);
struct status verbs_port_register(struct verbs_port *port, struct mailbox *mailbox);

/* Takes the completions of its queue pairs' writes, and fails if one has. */
struct status verbs_port_poll(const struct verbs_port *port);

/* Its queue pairs must have been closed. */
void verbs_port_close(struct verbs_port *port);

/* What one end of a queue pair must know of the other. */
struct queue_pair_end {
    uint64_t mailbox;
    uint32_t key, address, number, first_packet, mtu;
};

/* Start it zeroed, but for `port` and `peer`. It must not move once it is open. */
struct queue_pair {
    struct verbs_port *port;
    int32_t peer;
    struct ibv_qp *qp;
    struct queue_pair_end near, far;
    int32_t slots_in_flight;
};

/* Sets `near`. Close the queue pair whatever the outcome. */
struct status queue_pair_open(struct queue_pair *pair);

/* Neither end may write until both have connected. */
struct status queue_pair_connect(struct queue_pair *pair, struct queue_pair_end far);

/* Posts a write of the slot's data, and then one of the flag. */
struct status queue_pair_post(struct queue_pair *pair, const struct mailbox_slot *slot,
                              uint64_t flag);

void queue_pair_close(struct queue_pair *pair);

#endif
