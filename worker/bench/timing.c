#include "worker/bench/timing.h"

#include <cuda_profiler_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/output.h"
#include "base/version.h"

enum { SWEEP_BYTES = 256 << 20, CALLS_A_GRAPH = 100, MIN_REPLAYS = 3, MAX_REPLAYS = 101 };
static const double REPLAY_BUDGET_US = 100000;

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void issue_metered(struct bench *bench, struct timed_work work, struct meter *meter) {
    if (work.style != REPEATED)
        sweep(&bench->gpu, bench->sweep_memory, SWEEP_BYTES);
    meter_start(meter);
    for (int call = 0; call < (work.style == REPEATED ? CALLS_A_GRAPH : 1); call++)
        work.issue(bench, work.context);
    meter_stop(meter);
}

/* A graph holds the sweep and the marks too, so that its own launch is not timed. The meter is left
 * with the last run's times. */
static double median_us(struct bench *bench, struct timed_work work, struct meter *meter) {
    struct device *gpu = &bench->gpu;
    void *graph = NULL;
    if (work.style != EAGER) {
        gpu->ops->begin_graph(gpu);
        issue_metered(bench, work, meter);
        graph = gpu->ops->end_graph(gpu);
    }
    double times[MAX_REPLAYS + 1], spent_us = 0;
    size_t count = 0;
    while (count <= MIN_REPLAYS || (count <= MAX_REPLAYS && spent_us < REPLAY_BUDGET_US)) {
        if (work.style == EAGER)
            issue_metered(bench, work, meter);
        else
            gpu->ops->replay_graph(gpu, graph);
        must(device_finish(gpu));
        spent_us += times[count++] = meter_total_us(meter);
    }
    if (graph)
        gpu->ops->release_graph(gpu, graph);
    qsort(times + 1, count - 1, sizeof *times, by_value); /* the first uploads the graph */
    return times[1 + (count - 1) / 2] / (work.style == REPEATED ? CALLS_A_GRAPH : 1);
}

static double plain_median_us(struct bench *bench, struct timed_work work) {
    struct meter *clock = meter_create(&bench->gpu, METER_WHOLE);
    double us = median_us(bench, work, clock);
    meter_destroy(clock);
    return us;
}

static void issue_products(struct bench *bench, void *flops) {
    *(double *)flops = multiply_idly(&bench->gpu, bench->sweep_memory);
}

static void issue_copy(struct bench *bench, void *memory) {
    echo_shard(&bench->gpu, memory, 4L * SWEEP_BYTES, memory, 4L * SWEEP_BYTES, 2, 0, ROTATE_SHARD);
}

void open_timing(struct bench *bench) {
    must(bench->gpu.ops->allocate(&bench->gpu, SWEEP_BYTES, &bench->sweep_memory));
    double flops = 0;
    double us = plain_median_us(bench, (struct timed_work){issue_products, &flops, COLD, 0});
    bench->peak_flops_per_us = flops / us;
    void *memory = case_noise(bench, NOISE_FLOAT, 2L * SWEEP_BYTES);
    us = plain_median_us(bench, (struct timed_work){issue_copy, memory, COLD, 0});
    bench->peak_bytes_per_us = 8.0 * SWEEP_BYTES / us;
    if (bench->settings.json && bench->settings.profile)
        printf(
            "{\"gpu\": \"%s\", \"peak_tflops\": %.1f, \"peak_tbps\": %.3f, \"commit\": \"%s\"}\n",
            bench->gpu.name, 1e-6 * bench->peak_flops_per_us, 1e-6 * bench->peak_bytes_per_us,
            lockstep_commit());
    end_case(bench);
}

void report(const struct bench *bench, double us, struct workload least) {
    const struct bench_settings *settings = &bench->settings;
    double limit_us =
        fmax(least.flops / bench->peak_flops_per_us, least.held_bytes / bench->peak_bytes_per_us);
    bool simulated = settings->link_latency_us > 0 || settings->link_gbps > 0;
    char limit[32];
    snprintf(limit, sizeof limit, "%.1f", limit_us);
    if (settings->json)
        printf("{\"case\": \"%s\", \"us\": %.2f, \"limit_us\": %s, \"gpu\": \"%s\", \"commit\": "
               "\"%s\"%s}\n",
               bench->name, us, limit_us > 0 ? limit : "null", bench->gpu.name, lockstep_commit(),
               simulated ? ", \"link\": \"simulated\"" : "");
    else
        printf("%-18s %12.1f us   limit %10s%s\n", bench->name, us, limit_us > 0 ? limit : "-",
               simulated ? "   simulated link" : "");
    flush_output();
}

void time_and_report(struct bench *bench, struct timed_work work) {
    struct meter *counter = meter_create(&bench->gpu, METER_WORK);
    cudaProfilerStart();
    meter_start(counter);
    work.issue(bench, work.context);
    meter_stop(counter);
    must(device_finish(&bench->gpu));
    cudaProfilerStop();
    struct workload least = meter_workload(counter);
    if (work.least_bytes > 0)
        least.held_bytes = work.least_bytes;
    if (!bench->settings.once)
        report(bench, plain_median_us(bench, work),
               work.style != REPEATED ? least : (struct workload){0});
    if (bench->settings.profile && work.style != REPEATED) {
        struct meter *timer = meter_create(&bench->gpu, METER_EACH);
        median_us(bench, work, timer);
        meter_print_profile(counter, timer, bench->name, bench->settings.json);
        meter_destroy(timer);
    }
    meter_destroy(counter);
}
