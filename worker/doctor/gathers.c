#include <math.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "worker/doctor/checks.h"
#include "worker/transport/nccl/nccl_log.h"

enum {
    SMALL_PART_BYTES = 8 << 10, /* about a decoding row's */
    LARGE_SHARD_BYTES = 8 << 20,
    SMALL_RUN = 32,
    LARGE_RUN = 2,
    TRIALS = 3,
};

/* Well short of what owners of Sparks report: 22-90 us, and 20-24 GB/s, or 7-9 on a triangle. One
 * of a cable's two devices alone gives about 12 GB/s. */
static const double SLOW_US = 150, SLOW_PAIR_GB_S = 15, SLOW_GB_S = 5;

struct trial {
    struct transport *transport;
    struct device *device;
    char *buffer;
};

static struct status gather(const struct trial *trial, size_t bytes, int32_t times) {
    size_t shard_bytes[MAX_RANKS] = {bytes, bytes, bytes, bytes};
    for (int32_t i = 0; i < times; i++)
        TRY(trial->transport->all_gather(trial->transport, trial->buffer, bytes, shard_bytes));
    return await_device(trial->transport, trial->device);
}

/* This first gather also opens the connections. `words` holds one shard. */
static struct status gather_known_words(const struct trial *trial, uint64_t *words) {
    struct device *device = trial->device;
    size_t count = LARGE_SHARD_BYTES / sizeof *words;
    int32_t me = trial->transport->rank;
    for (size_t i = 0; i < count; i++)
        words[i] = counted_bits(me, i);
    device->ops->upload(device, trial->buffer + (size_t)me * LARGE_SHARD_BYTES, words,
                        LARGE_SHARD_BYTES);
    TRY(gather(trial, LARGE_SHARD_BYTES, 1));
    for (int32_t rank = 0; rank < trial->transport->ranks; rank++) {
        device->ops->download(device, words, trial->buffer + (size_t)rank * LARGE_SHARD_BYTES,
                              LARGE_SHARD_BYTES);
        for (size_t i = 0; i < count; i++)
            if (words[i] != counted_bits(rank, i))
                return status_error(STATUS_IO, "rank %d's part arrived damaged at byte %zu", rank,
                                    i * sizeof *words);
    }
    return status_ok();
}

/* Gives the mean time of a gather in the fastest run. */
static struct status time_gather(const struct trial *trial, size_t bytes, int32_t run, double *us) {
    *us = INFINITY;
    for (int32_t heat = 0; heat < TRIALS; heat++) {
        int64_t start_us = monotonic_us();
        TRY(gather(trial, bytes, run));
        *us = fmin(*us, (double)(monotonic_us() - start_us + 1) / run);
    }
    return status_ok();
}

static void report_transport(const struct reporter *reporter, const struct device *device,
                             bool over_rdma) {
    if (device->kind == DEVICE_CPU) {
        report(reporter, GRADE_OK, "transport", "ZeroMQ over TCP, as always between CPUs");
        return;
    }
    struct nccl_choice choice = nccl_log_choice();
    if (choice.routes[0] == '\0')
        report(reporter, GRADE_WARNING, "transport",
               "NCCL's log did not say; unset NCCL_DEBUG_FILE and NCCL_DEBUG_SUBSYS");
    else if (choice.over_tcp && over_rdma)
        report(reporter, GRADE_FAILURE, "transport",
               "NCCL chose %s, which is TCP and many times slower than RDMA; put right what the "
               "rdma and settings lines say, and restart this worker",
               choice.routes);
    else if (choice.over_tcp)
        report(reporter, GRADE_OK, "transport", "NCCL chose %s, as it must where ranks share a GPU",
               choice.routes);
    else
        report(reporter, GRADE_OK, "transport", "NCCL chose %s%s%s", choice.routes,
               choice.devices[0] != '\0' ? ", with " : "", choice.devices);
}

struct status check_gathers(const struct reporter *reporter, struct transport *transport,
                            struct device *device, bool over_rdma, void **buffer) {
    TRY(device->ops->allocate(device, (size_t)transport->ranks * LARGE_SHARD_BYTES, buffer));
    struct trial trial = {transport, device, *buffer};
    uint64_t *words = allocate(LARGE_SHARD_BYTES, 1);
    struct status status = gather_known_words(&trial, words);
    free(words);
    TRY(status);
    report_transport(reporter, device, over_rdma);

    double small_us, large_us;
    TRY(time_gather(&trial, SMALL_PART_BYTES, SMALL_RUN, &small_us));
    bool slow = over_rdma && small_us > SLOW_US;
    report_measure(reporter, slow ? GRADE_WARNING : GRADE_OK, "latency", small_us,
                   "%.0f us for a gather of %d KiB from each rank%s", small_us,
                   SMALL_PART_BYTES >> 10,
                   slow ? ", which is slow; stop other work on the nodes and their links" : "");

    TRY(time_gather(&trial, LARGE_SHARD_BYTES, LARGE_RUN, &large_us));
    double gb_s = (transport->ranks - 1) * 1e-3 * LARGE_SHARD_BYTES / large_us;
    slow = over_rdma && gb_s < (transport->ranks == 2 ? SLOW_PAIR_GB_S : SLOW_GB_S);
    report_measure(reporter, slow ? GRADE_WARNING : GRADE_OK, "bandwidth", gb_s,
                   "%.3g GB/s received in a gather of %d MiB from each rank%s", gb_s,
                   LARGE_SHARD_BYTES >> 20,
                   slow ? ", which is slow; see that both devices of each cable are in use" : "");
    return status_ok();
}
