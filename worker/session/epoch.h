/* A worker's life in one group: offer, load, then step until the coordinator lets it go. */
#ifndef WORKER_SESSION_EPOCH_H
#define WORKER_SESSION_EPOCH_H

#include "worker/runner/runner.h"
#include "worker/session/control.h"
#include "worker/session/lasting_cache.h"

struct worker {
    const char *coordinator;
    const char *system_root; /* This is put before /sys, /dev and /proc. */
    struct control *control;
    struct device device;
    struct model_shape shape;
    struct weight_source *source; /* NULL if the worker has no checkpoint, and so no shape */
    struct runner *kept;          /* the last that was started; it takes no more steps */
    struct lasting_cache lasting;
    bool allows_faults;
    /* These kernel cases have passed, whether or not it could record that. */
    bool has_passed_common_cases, has_passed_scaled_cases;
};

/* An epoch runs this when every rank has made its offer, which the work therefore cannot disturb,
 * and before it takes memory or joins the other ranks. */
struct preflight {
    struct status (*run)(void *context);
    void *context;
};

/* Returns why the epoch ended: STATUS_ABORTED if it was not this worker's doing. Any other cause
 * has been sent to the coordinator. The epoch closes the transport. The memory stays with `kept`,
 * for the next epoch. `preflight` may be NULL. */
struct status serve_epoch(struct worker *worker, const struct assignment *assignment,
                          struct transport *transport, const struct preflight *preflight);

#endif
