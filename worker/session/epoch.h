/* A worker's life in one group: offer, load, then step until the coordinator lets it go. */
#ifndef WORKER_SESSION_EPOCH_H
#define WORKER_SESSION_EPOCH_H

#include "worker/runner/runner.h"
#include "worker/session/control.h"
#include "worker/session/lasting_cache.h"

struct worker {
    const char *coordinator;
    struct control *control;
    struct device device;
    struct model_shape shape;
    struct weight_source *source;
    struct runner *kept; /* the last that was started; it takes no more steps */
    struct lasting_cache lasting;
    bool allows_faults;
};

/* Returns why the epoch ended: STATUS_ABORTED if it was not this worker's doing. Any other cause
 * has been sent to the coordinator. The epoch closes the transport. The memory stays with `kept`,
 * for the next epoch. */
struct status serve_epoch(struct worker *worker, const struct assignment *assignment,
                          struct transport *transport);

#endif
