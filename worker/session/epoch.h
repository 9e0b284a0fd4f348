/* A worker's life in one group: offer, load, then step until the coordinator lets it go. */
#ifndef WORKER_SESSION_EPOCH_H
#define WORKER_SESSION_EPOCH_H

#include "worker/runner/runner.h"
#include "worker/session/control.h"

struct worker {
    const char *coordinator;
    struct control *control;
    struct device device;
    struct model_shape shape;
    struct weight_source *source;
    struct runner *kept; /* the last that was started; it takes no more steps */
    bool allows_faults;
    uint64_t steps; /* begun in this epoch */
    /* NULL but in lockstep-bench, where it changes the assignment and gives the transport. */
    struct transport *(*stand_in)(struct assignment *);
};

/* Returns why the epoch ended: STATUS_ABORTED if it was not this worker's doing. Any other cause
 * has been sent to the coordinator. The memory stays with `kept`, for the next epoch. */
struct status serve_epoch(struct worker *worker, const struct message *assign);

#endif
