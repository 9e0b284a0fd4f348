/* Carries ranges of memory from the ranks that have them to the others, in as few gathers as the
 * staging memory allows. Every rank makes the same calls. All that travels enters the digest. */
#ifndef WORKER_PARALLEL_BROADCAST_H
#define WORKER_PARALLEL_BROADCAST_H

#include "worker/transport/transport.h"

enum { MAX_BROADCAST_RANGES = 256 };

struct broadcast_range {
    int32_t sender;
    const void *from; /* on the sender */
    void *to;         /* or NULL, on a rank that has no use for it */
    size_t bytes;     /* a multiple of 16 */
    bool on_host;     /* Both are host memory. */
};

/* The caller sets the fields up to `digest`, and zeroes the rest. */
struct broadcast {
    struct device *device;
    struct transport *transport;
    char *staging;
    size_t staging_bytes; /* This must be the same on every rank. */
    uint64_t *digest;
    struct status status; /* After the first failure, nothing more is sent. */
    struct broadcast_range ranges[MAX_BROADCAST_RANGES];
    int32_t count, arrived;
    size_t loads[MAX_RANKS];
};

/* The range arrives by the next flush, and its memory must not be touched until then. */
void broadcast_send(struct broadcast *self, struct broadcast_range range);
void broadcast_flush(struct broadcast *self);

#endif
