#include "worker/transport/nccl/gather_race.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"

enum { METHODS = 2, TRIALS = 3 };

struct race {
    struct transport *transport;
    struct device *device;
    collective_function *const *gathers;
    void *buffer;
    double us[MAX_RANKS][RACED_SIZES][METHODS];
};

static size_t raced_bytes(int32_t size) {
    return (size_t)2048 << 4 * size;
}

enum gather_method chosen_gather(const struct gather_choices *choices, size_t shard_bytes) {
    int32_t size = 0;
    while (size + 1 < RACED_SIZES && shard_bytes > 4 * raced_bytes(size))
        size++;
    return choices->by_size[size];
}

static struct status gather_evenly(const struct race *race, int32_t method, size_t bytes,
                                   int32_t times) {
    size_t shard_bytes[MAX_RANKS] = {bytes, bytes, bytes, bytes};
    for (int32_t i = 0; i < times; i++)
        TRY(race->gathers[method](race->transport, race->buffer, bytes, shard_bytes));
    return await_device(race->transport, race->device);
}

/* The best trial counts: the first opens the connections. Small gathers go in runs, which outlast
 * the wait for the device. */
static struct status time_size(struct race *race, int32_t size) {
    int32_t run = size < RACED_SIZES / 2 ? 8 : 1;
    double *best = race->us[race->transport->rank][size];
    for (int32_t turn = 0; turn < TRIALS * METHODS; turn++) {
        int64_t start_us = monotonic_us();
        TRY(gather_evenly(race, turn % METHODS, raced_bytes(size), run));
        double us = (double)(monotonic_us() - start_us) / run;
        best[turn % METHODS] = turn < METHODS ? us : fmin(us, best[turn % METHODS]);
    }
    return status_ok();
}

static struct status run_race(struct race *race) {
    struct device *device = race->device;
    for (int32_t size = 0; size < RACED_SIZES; size++)
        TRY(time_size(race, size));
    device->ops->upload(device, race->buffer, race->us, sizeof race->us);
    TRY(gather_evenly(race, GATHER_RING, sizeof *race->us, 1));
    device->ops->download(device, race->us, race->buffer, sizeof race->us);
    return device_finish(device);
}

static void choose(const struct race *race, struct gather_choices *choices) {
    char line[80 * RACED_SIZES];
    for (int32_t size = 0, length = 0; size < RACED_SIZES; size++) {
        double slowest[METHODS] = {0};
        for (int32_t i = 0; i < race->transport->ranks * METHODS; i++)
            slowest[i % METHODS] =
                fmax(slowest[i % METHODS], race->us[i / METHODS][size][i % METHODS]);
        bool direct = slowest[GATHER_DIRECT] < slowest[GATHER_RING];
        choices->by_size[size] = direct ? GATHER_DIRECT : GATHER_RING;
        length +=
            snprintf(line + length, sizeof line - length, "%s %zu KiB %s (%.3g ms against %.3g)",
                     size ? "," : "", raced_bytes(size) >> 10, direct ? "direct" : "ring",
                     1e-3 * slowest[direct], 1e-3 * slowest[!direct]);
    }
    if (race->transport->rank == 0)
        log_line("gathers by the size of a shard:%s", line);
}

struct status race_gathers(struct transport *transport, struct device *device,
                           collective_function *const *gathers, void *buffer,
                           struct gather_choices *choices) {
    struct race race = {
        .transport = transport, .device = device, .gathers = gathers, .buffer = buffer};
    TRY(run_race(&race));
    choose(&race, choices);
    return status_ok();
}
