/* Random weights of any shape: NVFP4 routed experts, and bf16 elsewhere. Each block adds little to
 * the residual streams, so rows keep their own embeddings and spread over the experts.
 *
 * Ranks that read the same rows of a matrix get the same values, so a group agrees with itself.
 * Another number of ranks reads other pieces, and so has another model. */
#ifndef WORKER_WEIGHTS_RANDOM_SOURCE_H
#define WORKER_WEIGHTS_RANDOM_SOURCE_H

#include "worker/weights/source.h"

/* The source lasts as long as the program. */
struct weight_source *random_source(void);

#endif
