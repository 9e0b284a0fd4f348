/* How ranks exchange data: one operation, an all-gather with uneven shards. */
#ifndef WORKER_TRANSPORT_TRANSPORT_H
#define WORKER_TRANSPORT_TRANSPORT_H

#include <stdatomic.h>

#include "kernels/device/device.h"
#include "proto/message.h"

struct transport {
    /* Joins the other ranks, all of which must call it. */
    struct status (*connect)(struct transport *, const struct start *start);
    /* Rank r's shard is `shard_bytes[r]` at `buffer` + r * `stride_bytes`, in device memory. It
     * runs in order with the device's operations. The rest of each stride may be overwritten. On a
     * GPU it must use `device->stream` as that is at the call, and be fit to record in a graph. */
    struct status (*all_gather)(struct transport *, void *buffer, size_t stride_bytes,
                                const size_t *shard_bytes);
    /* Fails if a gather that is under way never will finish. May be NULL. */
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
};

/* NCCL for GPUs, ZeroMQ for CPUs, and nothing for a group of one. Unless `*transport` is NULL,
 * close it whatever the outcome. */
struct status transport_open(const struct transport_settings *settings,
                             struct transport **transport);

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
