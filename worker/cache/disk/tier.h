/* The disk tier writes labelled recovery points to a folder, and fetches them back. It moves one
 * entry at a time, a piece at a time, through a ring of host buffers. Background threads wait for
 * the disk. The caller's thread copies to and from the device, in the turns that it grants between
 * steps, while the device is idle.
 *
 * tier.c runs the transfers, pieces.c cuts an entry up, index.c knows what the folder holds, and
 * jobs.c does the I/O. */
#ifndef WORKER_CACHE_DISK_TIER_H
#define WORKER_CACHE_DISK_TIER_H

#include "proto/messages/diagnosis.h"
#include "worker/cache/layout.h"

struct disk_tier;

/* Takes the buffers for this cache's layout. `path` must outlive the tier, and `identity` covers
 * all but the tokens that the cache's bits depend on. */
struct status disk_tier_open(struct disk_tier **opened, struct device *device,
                             const struct cache *cache, const char *path, uint64_t identity);

/* Waits for the jobs that have begun. Accepts NULL. */
void disk_tier_close(struct disk_tier *tier);

/* Starts to use the cache's store, and to tell all entries anew. A tier that has no folder yet
 * tries for it again. */
void disk_tier_attach(struct disk_tier *tier, struct cache *cache, uint64_t limit_bytes);

/* Drops all that is queued or under way, and touches the store no more. */
void disk_tier_detach(struct disk_tier *tier);

/* Queues a write. The label, and what it names, must last until disk_tier_forget(). */
void disk_tier_write(struct disk_tier *tier, const struct point_label *label);
void disk_tier_forget(struct disk_tier *tier, int32_t point);

/* Starts a fetch, which goes before any write. The news will tell its outcome. */
void disk_tier_fetch(struct disk_tier *tier, const struct fetch *fetch);
void disk_tier_cancel_fetch(struct disk_tier *tier);
bool disk_tier_is_fetching(const struct disk_tier *tier);

/* Has one of the disk's faults befall the read or write that comes after `fault.skips` others. */
void disk_tier_inject(struct disk_tier *tier, struct fault fault);

bool disk_tier_is_busy(const struct disk_tier *tier);

/* Does a little of what can be done without waiting. Returns false if there was nothing. */
bool disk_tier_turn(struct disk_tier *tier);

/* Takes what there is to tell, or as much as fits a message, and returns whether it is to be sent,
 * as it is in any case if it `is_due`. The changes are good until the next call. */
bool disk_tier_take_news(struct disk_tier *tier, bool is_due, struct cache_news *news);

#endif
