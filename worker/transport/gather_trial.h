/* Checks and times an all-gather as a decode step runs it: on a GPU, inside a graph. Outside one,
 * the time would mostly be the host's. Every rank makes the same calls. */
#ifndef WORKER_TRANSPORT_GATHER_TRIAL_H
#define WORKER_TRANSPORT_GATHER_TRIAL_H

#include "worker/transport/transport.h"

/* The buffer is device memory. After a failure it can only be freed once the transport has
 * abandoned its gathers. */
struct gather_trial {
    struct transport *transport;
    collective_function *gather;
    struct device *device;
    char *buffer;
    size_t buffer_bytes;
};

/* Sizes are multiples of 16. */
struct gather_shape {
    size_t stride_bytes, shard_bytes[MAX_RANKS];
};

static inline struct gather_shape even_shape(size_t bytes) {
    return (struct gather_shape){bytes, {bytes, bytes, bytes, bytes}};
}

/* `bytes` is a multiple of 32. */
static inline struct gather_shape uneven_shape(size_t bytes) {
    return (struct gather_shape){bytes, {bytes, bytes - 16, bytes / 2, bytes}};
}

/* In each round, gathers these shapes one straight after another, with new data, and compares
 * every byte. Rounds after the first replay a graph. All the shapes must fit the buffer at once. */
struct status check_gather_rounds(const struct gather_trial *trial,
                                  const struct gather_shape *shapes, int32_t count, int32_t rounds);

/* Makes one all-to-all by the trial's transport, and compares every byte. The buffer must hold two
 * strides for each rank. */
struct status check_all_to_all(const struct gather_trial *trial, const struct gather_shape *shape);

/* A sample replays a graph of `gathers` this many times. */
struct timing_effort {
    int32_t gathers, replays, samples;
};

/* Gives the mean time of a gather in the fastest sample. */
struct status time_gather(const struct gather_trial *trial, size_t shard_bytes,
                          struct timing_effort effort, double *us);

/* `records` has one for each rank, in host memory. Sends this rank's, and fills in the others. */
struct status share_records(const struct gather_trial *trial, void *records, size_t record_bytes);

/* Replaces each of the times by the slowest rank's, so that all ranks choose alike. */
struct status share_slowest(const struct gather_trial *trial, double *us, size_t count);

/* Succeeds if every rank's `own` has. Otherwise all ranks fail with STATUS_UNSUPPORTED and the
 * lowest such rank's message. Any other code means that the trial's own gather has failed. */
struct status agree(const struct gather_trial *trial, struct status own);

#endif
