/* Random weights of any shape: NVFP4 routed experts, and bf16 elsewhere. Each block adds little to
 * the residual streams, so rows keep their own embeddings and spread over the experts. */
#ifndef WORKER_BENCH_SYNTHETIC_H
#define WORKER_BENCH_SYNTHETIC_H

#include "worker/model/source.h"

/* Lasts as long as the program. */
struct weight_source *synthetic_source(void);

#endif
