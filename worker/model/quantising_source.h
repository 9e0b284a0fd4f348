/* `--dense`: a source whose large unquantised projections read as FP8 or NVFP4. Scales come from
 * whole blocks and whole matrices, so a weight's value does not depend on who holds it. */
#ifndef WORKER_MODEL_QUANTISING_SOURCE_H
#define WORKER_MODEL_QUANTISING_SOURCE_H

#include "proto/message.h"
#include "worker/model/source.h"

struct quantising_source {
    struct weight_source source;
    struct weight_source *stored;
    enum dense_format dense;
    char measured[192]; /* the matrix whose largest magnitude is known */
    float largest;
};

/* With DENSE_STORED it changes nothing. `stored` must outlive it. */
void quantising_source_open(struct quantising_source *source, struct weight_source *stored,
                            enum dense_format dense);

#endif
