#include <time.h>

#include "base/alloc.h"
#include "worker/transport/kinds.h"
#include "worker/transport/small_gathers.h"

void *transport_allocate(const struct transport_settings *settings, size_t bytes) {
    struct transport *transport = allocate(1, bytes);
    transport->all_gather = all_gather_directly;
    transport->all_to_all =
        is_ring_of_four(settings->assignment) ? all_to_all_by_relay : all_to_all_directly;
    transport->aborted = settings->aborted;
    transport->rank = settings->assignment->rank;
    transport->ranks = settings->assignment->ranks;
    return transport;
}

static struct status connect_alone(struct transport *transport, const struct start *start) {
    (void)transport;
    (void)start;
    return status_ok();
}

static void close_alone(struct transport *transport) {
    free(transport);
}

static struct status open_bulk(const struct transport_settings *settings,
                               struct transport **transport) {
#ifdef LOCKSTEP_CUDA
    if (settings->device->kind == DEVICE_CUDA)
        return nccl_transport_open(settings, transport);
#endif
    return zmq_transport_open(settings, transport);
}

struct status transport_open(const struct transport_settings *settings,
                             struct transport **transport) {
    *transport = NULL;
    if (settings->assignment->ranks == 1) {
        *transport = transport_allocate(settings, sizeof **transport);
        (*transport)->connect = connect_alone;
        (*transport)->close = close_alone;
        return status_ok();
    }
    TRY(open_bulk(settings, transport));
    *transport = small_gathers_open(settings, *transport);
    return status_ok();
}

struct status transport_pause(struct transport *transport) {
    TRY(check_wanted(transport));
    if (transport->check)
        TRY(transport->check(transport));
    /* A GB10 overheats if its cores spin. */
    nanosleep(&(struct timespec){.tv_nsec = 10000}, NULL);
    return status_ok();
}

struct status await_device(struct transport *transport, struct device *device) {
    for (bool idle = false;;) {
        TRY(device->ops->poll(device, &idle));
        /* A gather that has given up leaves the device idle too, with wrong data. */
        if (idle)
            return transport->check ? transport->check(transport) : status_ok();
        TRY(transport_pause(transport));
    }
}
