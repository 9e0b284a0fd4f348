#include "worker/transport/nccl/gather_race.h"

#include <stdio.h>

#include "base/log.h"

enum { METHODS = 2, SAMPLES = 2 };

static const char *const METHOD_NAMES[] = {[GATHER_RING] = "ring", [GATHER_DIRECT] = "direct"};

static size_t raced_bytes(int32_t size) {
    return (size_t)2048 << 4 * size;
}

enum gather_method chosen_gather(const struct gather_choices *choices, size_t shard_bytes) {
    int32_t size = 0;
    while (size + 1 < RACED_SIZES && shard_bytes > 4 * raced_bytes(size))
        size++;
    return choices->by_size[size];
}

static void log_choices(const struct gather_choices *choices, double us[RACED_SIZES][METHODS]) {
    char line[80 * RACED_SIZES];
    for (int32_t size = 0, length = 0; size < RACED_SIZES; size++) {
        bool direct = choices->by_size[size] == GATHER_DIRECT;
        length +=
            snprintf(line + length, sizeof line - length, "%s %zu KiB %s (%.3g ms against %.3g)",
                     size ? "," : "", raced_bytes(size) >> 10, METHOD_NAMES[direct],
                     1e-3 * us[size][direct], 1e-3 * us[size][!direct]);
    }
    log_line("gathers by the size of a shard:%s", line);
}

struct status race_gathers(struct gather_trial trial, collective_function *const *gathers,
                           struct gather_choices *choices) {
    double us[RACED_SIZES][METHODS];
    for (int32_t size = 0; size < RACED_SIZES; size++) {
        /* Small gathers go in runs, which outlast the wait for the device. */
        struct timing_effort effort = {size < RACED_SIZES / 2 ? 8 : 1, 1, SAMPLES};
        struct gather_shape shape = uneven_shape(raced_bytes(size));
        for (int32_t method = 0; method < METHODS; method++) {
            trial.gather = gathers[method];
            TRY(status_within(check_gather_rounds(&trial, &shape, 1, 1),
                              "the first gathers as --gather %s makes them", METHOD_NAMES[method]));
            TRY(time_gather(&trial, raced_bytes(size), effort, &us[size][method]));
        }
    }
    trial.gather = gathers[GATHER_RING];
    TRY(share_slowest(&trial, (double *)us, sizeof us / sizeof(double)));
    for (int32_t size = 0; size < RACED_SIZES; size++)
        choices->by_size[size] =
            us[size][GATHER_DIRECT] < us[size][GATHER_RING] ? GATHER_DIRECT : GATHER_RING;
    if (trial.transport->rank == 0)
        log_choices(choices, us);
    return status_ok();
}
