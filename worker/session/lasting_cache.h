/* The worker's part in a cache that outlasts its coordinator: it keeps the labels of the recovery
 * points, runs the disk tier, and tells the coordinator what it holds. */
#ifndef WORKER_SESSION_LASTING_CACHE_H
#define WORKER_SESSION_LASTING_CACHE_H

#include "worker/cache/disk/pacing.h"
#include "worker/cache/labels.h"
#include "worker/runner/runner.h"
#include "worker/session/control.h"

/* A struct that is left zeroed keeps nothing. */
struct lasting_cache {
    struct control *control;
    const char *cache_dir;    /* or NULL */
    char *campaign_dir;       /* inside that, for `lockstep chaos` */
    uint64_t worker_identity; /* of the weights, the program and the device */

    uint64_t identity; /* of the store's contents, as of the last START */
    uint64_t demand;
    const struct store *store;
    struct labels labels;
    struct disk_tier *tier; /* or NULL */
    struct disk_pacing pacing;
    bool is_reporting;
    int32_t rank;
    uint64_t orders_taken;
};

/* From here on the disk tier works whenever `control` waits. */
void lasting_cache_open(struct lasting_cache *lasting, struct control *control,
                        const char *cache_dir, const struct hello *hello);
void lasting_cache_close(struct lasting_cache *lasting);

/* Says in the offer for `runner` whether the cache can last, and what of it the runner could use.
 */
void lasting_cache_offer(const struct lasting_cache *lasting, const struct runner *runner,
                         struct offer *offer);

/* Sends the labels and their tokens, for a new coordinator to adopt. */
struct status lasting_cache_tell(struct lasting_cache *lasting);

/* Lets go of the last epoch's store, and must come before that changes. */
void lasting_cache_detach(struct lasting_cache *lasting, const struct start *start);

/* Lets go of the store and of the disk, for an epoch whose model is another. */
void lasting_cache_drop(struct lasting_cache *lasting);

/* Takes up the store of a runner that has its memory. The disk is scanned while weights load. */
struct status lasting_cache_attach(struct lasting_cache *lasting, struct runner *runner);

/* Sends the epoch's first news, which READY must follow. */
struct status lasting_cache_announce(struct lasting_cache *lasting);

struct status lasting_cache_obey(struct lasting_cache *lasting, const struct cache_orders *orders);
struct status lasting_cache_after_step(struct lasting_cache *lasting, int64_t step_us);

/* See disk_tier_inject(). A worker without a disk ignores the fault. */
void lasting_cache_inject(struct lasting_cache *lasting, struct fault fault);

/* Writes go on after the epoch, until the next START. */
void lasting_cache_end_epoch(struct lasting_cache *lasting);

#endif
