/* Each rank has a mailbox of its own, and a queue pair on each rail to each neighbour. Channels
 * take the rails in turn, so a gather of several channels uses both devices of a cable. */
#include "base/alloc.h"
#include "worker/transport/oneshot/queue_pair.h"
#include "worker/transport/oneshot/routes.h"
#include "worker/transport/oneshot/wire.h"

struct verbs_wire {
    struct wire base;
    struct device *device;
    struct verbs_library verbs;
    struct verbs_port ports[MAX_NODE_PORTS];
    int32_t port_count;
    struct queue_pair pairs[MAX_RANKS][MAX_RAILS]; /* by peer */
    int32_t rails[MAX_RANKS];
};

struct rank_ends {
    struct queue_pair_end by_peer[MAX_RANKS][MAX_RAILS];
};

static struct status post_slot(struct wire *wire, int32_t peer, int32_t channel,
                               const struct mailbox_slot *slot, uint64_t flag) {
    struct verbs_wire *self = (struct verbs_wire *)wire;
    return queue_pair_post(&self->pairs[peer][channel % self->rails[peer]], slot, flag);
}

static struct status poll_ports(struct wire *wire) {
    const struct verbs_wire *self = (struct verbs_wire *)wire;
    for (int32_t i = 0; i < self->port_count; i++)
        if (self->ports[i].completions)
            TRY(verbs_port_poll(&self->ports[i]));
    return status_ok();
}

/* The mailbox goes last, since a peer can write to it for as long as a queue pair is open. */
static void close_ports(struct wire *wire) {
    struct verbs_wire *self = (struct verbs_wire *)wire;
    for (int32_t peer = 0; peer < MAX_RANKS; peer++)
        for (int32_t rail = 0; rail < MAX_RAILS; rail++)
            queue_pair_close(&self->pairs[peer][rail]);
    for (int32_t i = 0; i < self->port_count; i++)
        verbs_port_close(&self->ports[i]);
    self->device->ops->release_host(self->device, wire->mailbox);
    free(self);
}

/* A port that cannot be opened is left out, as in a container that was given only some. */
static struct status open_ports(struct verbs_wire *self, const char *system_root,
                                struct node_ports *own) {
    struct fabric fabric;
    fabric_read(system_root, &fabric);
    struct status status =
        status_error(STATUS_UNSUPPORTED, "no RoCE port is up with an IPv4 address");
    for (const struct rdma_port *about = fabric.ports;
         about < fabric.ports + fabric.count && own->count < MAX_NODE_PORTS; about++) {
        if (!about->is_roce || !port_is_usable(about))
            continue;
        TRY(verbs_library_load(&self->verbs));
        struct verbs_port port = {.verbs = &self->verbs, .about = *about};
        status = verbs_port_open(&port);
        if (failed(status)) {
            verbs_port_close(&port);
            continue;
        }
        self->ports[self->port_count++] = port;
        own->ports[own->count++] = (struct port_address){about->address, about->prefix_bits};
    }
    return own->count > 0 ? status_ok() : status;
}

static struct status open_pairs(struct verbs_wire *self, const struct routes *routes, int32_t me,
                                struct rank_ends *own) {
    struct mailbox **mailbox = &self->base.mailbox;
    TRY(self->device->ops->allocate_host(self->device, sizeof **mailbox, (void **)mailbox));
    memset(*mailbox, 0, sizeof **mailbox);
    for (int32_t peer = 0; peer < MAX_RANKS; peer++) {
        self->base.carries[peer] = routes->carries[me][peer];
        self->rails[peer] = routes->rails[me][peer];
        for (int32_t rail = 0; rail < self->rails[peer]; rail++) {
            struct queue_pair *pair = &self->pairs[peer][rail];
            *pair = (struct queue_pair){&self->ports[routes->ports[me][peer][rail]], .peer = peer};
            if (!pair->port->region)
                TRY(verbs_port_register(pair->port, *mailbox));
            TRY(queue_pair_open(pair));
            own->by_peer[peer][rail] = pair->near;
        }
    }
    return status_ok();
}

static struct status connect_pairs(struct verbs_wire *self, const struct rank_ends *ends,
                                   int32_t me) {
    for (int32_t peer = 0; peer < MAX_RANKS; peer++)
        for (int32_t rail = 0; rail < self->rails[peer]; rail++)
            TRY(queue_pair_connect(&self->pairs[peer][rail], ends[peer].by_peer[me][rail]));
    return status_ok();
}

struct status verbs_wire_open(const struct wire_site *site, struct wire **wire) {
    const struct gather_trial *bulk = site->bulk;
    int32_t me = bulk->transport->rank;
    struct verbs_wire *self = allocate(1, sizeof *self);
    self->base = (struct wire){.post = post_slot, .poll = poll_ports, .close = close_ports};
    self->device = bulk->device;
    struct node_ports nodes[MAX_RANKS] = {0};
    struct status status = agree(bulk, open_ports(self, site->system_root, &nodes[me]));
    if (failed(status)) {
        close_ports(&self->base);
        return status;
    }
    *wire = &self->base;
    TRY(share_records(bulk, nodes, sizeof *nodes));
    struct routes routes;
    TRY(routes_find(nodes, bulk->transport->ranks, &routes));
    struct rank_ends ends[MAX_RANKS] = {0};
    TRY(agree(bulk, open_pairs(self, &routes, me, &ends[me])));
    TRY(share_records(bulk, ends, sizeof *ends));
    return agree(bulk, connect_pairs(self, ends, me));
}
