/* Kernels that only benchmarks need. They run on the device's stream. */
#ifndef WORKER_BENCH_FIXTURES_H
#define WORKER_BENCH_FIXTURES_H

#include "kernels/device/device.h"

enum noise { NOISE_BF16, NOISE_FLOAT };

C_LINKAGE void fill_normal(struct device *gpu, void *to, enum noise type, size_t count,
                           uint64_t key);

/* Quantises the deviates that fill_normal() would give. */
C_LINKAGE void fill_latents(struct device *gpu, struct fp8_latent *to, size_t tokens, uint64_t key);

/* Reads `bytes`, which pushes all else out of L2 and leaves nothing to write back. */
C_LINKAGE void sweep(struct device *gpu, const void *memory, size_t bytes);

/* Does nothing but MMAs, and returns their FLOPs. */
C_LINKAGE double multiply_idly(struct device *gpu, void *sink);

/* What is rotated in each copy of a shard, by that copy's own distance, so that no two copies have
 * the same rows. */
enum rotated_part { ROTATE_NOTHING, ROTATE_SHARD, ROTATE_CODES_OF_RUNS };

/* Copies `bytes` to each of `count` places, `stride_bytes` apart, but number `skipped`. */
C_LINKAGE void echo_shard(struct device *gpu, const void *from, size_t bytes, void *to,
                          size_t stride_bytes, int32_t count, int32_t skipped,
                          enum rotated_part rotated);

/* Holds four multiprocessors for this long, as NCCL's four channels would. */
C_LINKAGE void occupy_link(struct device *gpu, double us);

#endif
