/* Carries stretches of memory from the ranks that have them to the others, in as few gathers as
 * the staging allows. Every rank makes the same calls. All that travels enters the step's digest.
 */
#ifndef WORKER_PARALLEL_BROADCAST_H
#define WORKER_PARALLEL_BROADCAST_H

#include "worker/model/pass.h"

enum { MAX_BROADCAST_RANGES = 256 };

struct broadcast_range {
    int32_t sender;
    const void *from; /* on the sender */
    void *to;         /* or NULL, on a rank that has no use for it */
    size_t bytes;     /* a multiple of 16 */
    bool on_host;     /* both are host memory */
};

/* Start it with `.pass` alone. A failure goes into the pass's status. */
struct broadcast {
    struct pass *pass;
    struct broadcast_range ranges[MAX_BROADCAST_RANGES];
    int32_t count;
    size_t loads[MAX_RANKS];
};

/* It arrives by the next flush, and its memory must not be touched until then. */
void broadcast_send(struct broadcast *broadcast, struct broadcast_range range);
void broadcast_flush(struct broadcast *broadcast);

#endif
