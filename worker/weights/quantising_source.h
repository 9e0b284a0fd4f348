/* A source whose unquantised matrices may read as FP8 or NVFP4: large projections as `--dense`
 * says, and those that may be rounded as NVFP4. Scales come from whole blocks and whole matrices,
 * so a weight's value does not depend on who holds it. */
#ifndef WORKER_WEIGHTS_QUANTISING_SOURCE_H
#define WORKER_WEIGHTS_QUANTISING_SOURCE_H

#include <pthread.h>

#include "proto/message.h"
#include "worker/weights/source.h"

enum { MEASURED_MATRICES = 64 };

struct measured_matrix {
    pthread_mutex_t lock;
    char name[192];
    float largest; /* magnitude */
};

struct quantising_source {
    struct weight_source source;
    struct weight_source *stored;
    enum dense_format dense;
    struct measured_matrix measured[MEASURED_MATRICES]; /* by a hash of the name */
};

/* `stored` must outlive it. */
void quantising_source_open(struct quantising_source *source, struct weight_source *stored,
                            enum dense_format dense);

#endif
