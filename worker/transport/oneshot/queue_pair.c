#include "worker/transport/oneshot/queue_pair.h"

#include <arpa/inet.h>
#include <errno.h>
#include <sys/param.h>
#include <sys/random.h>

enum {
    /* A peer's data is at most two gathers behind for each channel and source, but acknowledgements
     * may lag further. */
    MAX_SLOTS_IN_FLIGHT = 128,
    POLLED_AT_ONCE = 16,
    /* A dead link is reported after about 7 waits of 4.096 us * 2^14, which is half a second. With
     * a count of 7, Soft-RoCE retries for ever. */
    ACK_TIMEOUT_EXPONENT = 14,
    RETRIES = 6,
    HOP_LIMIT = 64,
    PACKET_NUMBER_MASK = (1 << 24) - 1,
};

static struct status port_failure(const struct verbs_port *port, const char *what, int error) {
    return status_error(STATUS_IO, "%s failed %s: %s", port->about.device, what, strerror(error));
}

struct status verbs_port_open(struct verbs_port *port) {
    const struct verbs_library *verbs = port->verbs;
    struct ibv_device **devices = verbs->get_device_list(NULL);
    int error = ENODEV;
    for (struct ibv_device **device = devices; device && *device; device++) {
        if (strcmp(verbs->get_device_name(*device), port->about.device) == 0) {
            port->context = verbs->open_device(*device);
            error = errno;
        }
    }
    if (devices)
        verbs->free_device_list(devices);
    if (!port->context)
        return status_error(STATUS_IO,
                            "libibverbs cannot open %s (%s); install ibverbs-providers, and give "
                            "this user or container the devices in /dev/infiniband",
                            port->about.device, strerror(error));
    struct ibv_port_attr attributes = {0};
    error = verbs->query_port(port->context, (uint8_t)port->about.number, (void *)&attributes);
    if (error != 0)
        return port_failure(port, "to describe its port", error);
    port->mtu = attributes.active_mtu;
    return status_ok();
}

/* Relaxed ordering is not asked for, since it would let a flag land before its data. */
struct status verbs_port_register(struct verbs_port *port, struct mailbox *mailbox) {
    const struct verbs_library *verbs = port->verbs;
    port->domain = verbs->alloc_pd(port->context);
    if (!port->domain)
        return port_failure(port, "to make a protection domain", errno);
    port->region = verbs->reg_mr(port->domain, mailbox, sizeof *mailbox,
                                 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!port->region)
        return status_error(STATUS_IO,
                            "%s failed to register %zu MiB: %s; start the worker after `ulimit -l "
                            "unlimited`, or with LimitMEMLOCK=infinity; `lockstep doctor` looks "
                            "for other causes",
                            port->about.device, sizeof *mailbox >> 20, strerror(errno));
    /* After an error, the writes of data complete too. */
    port->completions =
        verbs->create_cq(port->context, 2 * MAX_SLOTS_IN_FLIGHT * MAX_RANKS, NULL, NULL, 0);
    return port->completions ? status_ok() : port_failure(port, "to make a queue", errno);
}

struct status verbs_port_poll(const struct verbs_port *port) {
    struct ibv_wc completions[POLLED_AT_ONCE];
    int count = ibv_poll_cq(port->completions, POLLED_AT_ONCE, completions);
    if (count < 0)
        return port_failure(port, "to report its writes", EIO);
    for (int i = 0; i < count; i++) {
        struct queue_pair *pair = (struct queue_pair *)(uintptr_t)completions[i].wr_id;
        if (completions[i].status != IBV_WC_SUCCESS)
            return status_error(STATUS_IO,
                                "an RDMA write from %s to rank %d failed: %s; that rank has gone, "
                                "or the link to it is down",
                                port->about.device, pair->peer,
                                port->verbs->wc_status_str(completions[i].status));
        pair->slots_in_flight--;
    }
    return status_ok();
}

void verbs_port_close(struct verbs_port *port) {
    const struct verbs_library *verbs = port->verbs;
    if (port->completions)
        verbs->destroy_cq(port->completions);
    if (port->region)
        verbs->dereg_mr(port->region);
    if (port->domain)
        verbs->dealloc_pd(port->domain);
    if (port->context)
        verbs->close_device(port->context);
}

static struct status move_to(const struct queue_pair *pair, struct ibv_qp_attr attributes,
                             int mask) {
    int error = pair->port->verbs->modify_qp(pair->qp, &attributes, IBV_QP_STATE | mask);
    if (error != 0)
        return status_error(STATUS_IO, "%s failed to connect to rank %d: %s",
                            pair->port->about.device, pair->peer, strerror(error));
    return status_ok();
}

struct status queue_pair_open(struct queue_pair *pair) {
    const struct verbs_port *port = pair->port;
    struct ibv_qp_init_attr wanted = {.send_cq = port->completions,
                                      .recv_cq = port->completions,
                                      .cap = {.max_send_wr = 2 * MAX_SLOTS_IN_FLIGHT,
                                              .max_recv_wr = 1,
                                              .max_send_sge = 1,
                                              .max_recv_sge = 1,
                                              .max_inline_data = sizeof(uint64_t)},
                                      .qp_type = IBV_QPT_RC};
    pair->qp = port->verbs->create_qp(port->domain, &wanted);
    if (!pair->qp)
        return port_failure(port, "to make a queue pair", errno);
    /* A packet that is left over from an earlier epoch must not pass for one of this. */
    uint32_t noise;
    INVARIANT(getrandom(&noise, sizeof noise, 0) == sizeof noise);
    pair->near = (struct queue_pair_end){.mailbox = (uintptr_t)port->region->addr,
                                         .key = port->region->rkey,
                                         .address = port->about.address,
                                         .number = pair->qp->qp_num,
                                         .first_packet = noise & PACKET_NUMBER_MASK,
                                         .mtu = port->mtu};
    return move_to(pair,
                   (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT,
                                        .port_num = (uint8_t)port->about.number,
                                        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE},
                   IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

/* A RoCE v2 GID is the IPv4 address, mapped into IPv6. */
static struct ibv_ah_attr path_to(const struct rdma_port *port, uint32_t address) {
    struct ibv_ah_attr path = {
        .is_global = 1,
        .port_num = (uint8_t)port->number,
        .grh = {.sgid_index = (uint8_t)port->gid_index, .hop_limit = HOP_LIMIT}};
    uint32_t gid[4] = {0, 0, htonl(0xFFFF), htonl(address)};
    memcpy(path.grh.dgid.raw, gid, sizeof gid);
    return path;
}

struct status queue_pair_connect(struct queue_pair *pair, struct queue_pair_end far) {
    pair->far = far;
    TRY(move_to(pair,
                (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR,
                                     .ah_attr = path_to(&pair->port->about, far.address),
                                     .path_mtu = MIN(pair->near.mtu, far.mtu),
                                     .dest_qp_num = far.number,
                                     .rq_psn = far.first_packet,
                                     .max_dest_rd_atomic = 1},
                IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    return move_to(pair,
                   (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS,
                                        .timeout = ACK_TIMEOUT_EXPONENT,
                                        .retry_cnt = RETRIES,
                                        .sq_psn = pair->near.first_packet,
                                        .max_rd_atomic = 1},
                   IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                       IBV_QP_MAX_QP_RD_ATOMIC);
}

static struct ibv_send_wr write_to(const struct queue_pair *pair, const void *place,
                                   struct ibv_sge *source) {
    return (struct ibv_send_wr){
        .wr_id = (uintptr_t)pair,
        .sg_list = source,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .wr.rdma = {pair->far.mailbox + ((uintptr_t)place - pair->near.mailbox), pair->far.key}};
}

/* A reliable queue pair carries out its writes in order. The wait for room ends, since every write
 * is acknowledged or runs out of retries. */
struct status queue_pair_post(struct queue_pair *pair, const struct mailbox_slot *slot,
                              uint64_t flag) {
    while (pair->slots_in_flight == MAX_SLOTS_IN_FLIGHT)
        TRY(verbs_port_poll(pair->port));
    struct ibv_sge data = {(uintptr_t)slot->data, flag_bytes(flag), pair->port->region->lkey};
    struct ibv_sge flag_copy = {(uintptr_t)&flag, sizeof flag, 0};
    struct ibv_send_wr data_write = write_to(pair, slot->data, &data);
    struct ibv_send_wr flag_write = write_to(pair, &slot->flag, &flag_copy), *refused;
    data_write.next = &flag_write;
    flag_write.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
    int error = ibv_post_send(pair->qp, data.length > 0 ? &data_write : &flag_write, &refused);
    if (error != 0) {
        /* An earlier write's failure says more. */
        TRY(verbs_port_poll(pair->port));
        return port_failure(pair->port, "to post a write", error);
    }
    pair->slots_in_flight++;
    return status_ok();
}

void queue_pair_close(struct queue_pair *pair) {
    if (pair->qp)
        pair->port->verbs->destroy_qp(pair->qp);
}
