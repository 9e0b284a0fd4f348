/* Random experts in EXL3, which random_source() does not give. */
#ifndef WORKER_BENCH_SYNTHETIC_H
#define WORKER_BENCH_SYNTHETIC_H

#include "worker/bench/bench.h"
#include "worker/weights/loader.h"

/* The same shapes in the usual EXL3 pack's form, 4 bits and `mcg`. They last until the case ends.
 * Each down projection has its own input rotation. The gates and ups have one if `shared`, as the
 * usual pack is reported to, and otherwise one each. */
struct mlp_weights synthetic_exl3(struct bench *bench, const struct mlp_weights *like, bool shared);

#endif
