/* The one-shot transport has only an all-gather, of up to MAX_ONESHOT_BYTES a rank. That is one
 * operation of the device, which kernels/gather/oneshot_gather.h describes, over a wire. */
#ifndef WORKER_TRANSPORT_ONESHOT_ONESHOT_H
#define WORKER_TRANSPORT_ONESHOT_ONESHOT_H

#include "worker/transport/oneshot/wire.h"

/* Takes over the wire, and needs no connect(). Close `*transport` whatever the outcome. */
struct status oneshot_open(const struct transport_settings *settings, struct wire *wire,
                           struct transport **transport);

/* Gathers that are issued or recorded from now on wait this long for another rank. */
void oneshot_set_timeout(struct transport *transport, int64_t timeout_ms);

/* Counts the gathers that the device has begun. */
uint64_t oneshot_count(const struct transport *transport);

#endif
