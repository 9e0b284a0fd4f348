/* Carries out the coordinator's cache operations: copies within a rank, and between ranks. */
#ifndef WORKER_CACHE_TRANSFERS_H
#define WORKER_CACHE_TRANSFERS_H

#include "worker/cache/layout.h"
#include "worker/parallel/broadcast.h"

/* Issues a checked operation. What it sends arrives by the broadcast's next flush. */
void cache_transfer(struct cache *cache, struct broadcast *broadcast, struct cache_op op);

#endif
