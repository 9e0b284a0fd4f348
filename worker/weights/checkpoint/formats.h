/* A checkpoint as a source of weights. Each matrix's format is told from its own tensors. */
#ifndef WORKER_WEIGHTS_CHECKPOINT_FORMATS_H
#define WORKER_WEIGHTS_CHECKPOINT_FORMATS_H

#include "proto/model/shape.h"
#include "worker/weights/checkpoint/checkpoint.h"
#include "worker/weights/source.h"

struct checkpoint_source {
    struct weight_source source;
    struct checkpoint checkpoint;
};

/* Close `checkpoint` whatever the outcome. */
struct status checkpoint_source_open(struct checkpoint_source *source, const char *dir,
                                     const struct model_shape *shape);

#endif
