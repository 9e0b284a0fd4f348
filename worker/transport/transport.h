/* How ranks move data: an all-gather and an all-to-all, both with uneven shards. Each runs in order
 * with the device's operations, on device memory. On a GPU a transport must use `device->stream` as
 * that is at the call, and its all-gather must be fit to record in a graph. */
#ifndef WORKER_TRANSPORT_TRANSPORT_H
#define WORKER_TRANSPORT_TRANSPORT_H

#include <stdatomic.h>

#include "kernels/device/device.h"
#include "proto/message.h"

struct transport;

typedef struct status collective_function(struct transport *, void *buffer, size_t stride_bytes,
                                          const size_t *shard_bytes);

/* What a rank sends to one peer, and receives from it. Either may have no bytes. */
struct peer_transfer {
    const void *send;
    size_t send_bytes;
    void *receive;
    size_t receive_bytes;
};

struct transport {
    /* Joins the other ranks, all of which must call it. */
    struct status (*connect)(struct transport *, const struct start *start);
    /* Rank r's shard is `shard_bytes[r]` at `buffer` + r * `stride_bytes`. The rest of each stride
     * may be overwritten. */
    collective_function *all_gather;
    /* A short step calls this in place of all_gather(), with sizes that are multiples of 16. May be
     * NULL. */
    collective_function *small_gather;
    /* The buffer begins with this rank's shard for each rank in turn, without gaps, and all of rank
     * r's shards have `shard_bytes[r]`. The one from rank r lands at `buffer` + (`ranks` + r) *
     * `stride_bytes`. This rank's own place there may be overwritten. */
    collective_function *all_to_all;
    /* Makes the transfers with every other rank at once, while those make theirs. It is all that a
     * new transport must bring, since kinds.h builds both collectives on it. */
    struct status (*exchange)(struct transport *, const struct peer_transfer *by_peer);
    /* Fails if a gather has failed, or is under way and never will finish. May be NULL. */
    struct status (*check)(struct transport *);
    /* Hears that a graph has been launched which holds this many gathers. May be NULL. */
    void (*replayed)(struct transport *, int32_t gathers);
    /* Lets the device get past the gathers that are under way, which fail. May be NULL. */
    void (*abandon)(struct transport *);
    /* Abandons whatever is under way, and frees the transport. Graphs that hold its gathers must
     * have been released. */
    void (*close)(struct transport *);

    struct address address;     /* for the others' connect() */
    const atomic_bool *aborted; /* once set, every wait ends */
    int32_t rank, ranks;
    bool is_remote; /* the device has nothing to do during a gather */
};

struct transport_settings {
    struct device *device;
    const struct assignment *assignment;
    const atomic_bool *aborted;
    uint64_t epoch;
    const char *coordinator; /* its endpoint: ranks are reached on the network that leads there */
    const char *system_root; /* is put before /sys, where the RDMA ports are described */
};

/* NCCL for GPUs or ZeroMQ for CPUs, joined as small_gathers.h says, and nothing for a group of one.
 * Unless `*transport` is NULL, close it whatever the outcome. */
struct status transport_open(const struct transport_settings *settings,
                             struct transport **transport);

/* Whether the group is to do without a path between its opposite ranks. */
static inline bool is_ring_of_four(const struct assignment *assignment) {
    return assignment->gather == GATHER_RING && assignment->ranks == 4;
}

static inline struct status check_wanted(const struct transport *transport) {
    if (atomic_load(transport->aborted))
        return status_error(STATUS_ABORTED, "the group has ended");
    return status_ok();
}

/* One turn of a wait: fails if the wait is in vain, else sleeps for a moment. */
struct status transport_pause(struct transport *transport);

/* Waits for work that includes gathers. */
struct status await_device(struct transport *transport, struct device *device);

#endif
