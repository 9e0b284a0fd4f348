#include "worker/bench/meter.h"

#include <stdio.h>

#include "base/alloc.h"
#include "kernels/device/cuda/probe.h"

struct reading {
    struct workload work;
    cudaEvent_t end;
};

struct meter {
    struct device *gpu;
    enum meter_kind kind;
    const struct device_ops *real;
    struct device_ops watched;
    struct reading *readings; /* the first only marks the start */
    int32_t count;
};

static struct meter *running;

static void add_reading(struct meter *meter, struct workload work) {
    meter->readings = reallocate(meter->readings, meter->count + 1, sizeof *meter->readings);
    struct reading *reading = &meter->readings[meter->count++];
    *reading = (struct reading){work, NULL};
    if (meter->kind == METER_WORK)
        return;
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    note_error(meter->gpu, cudaStreamIsCapturing(meter->gpu->stream, &capture));
    note_error(meter->gpu, cudaEventCreate(&reading->end));
    note_error(meter->gpu, cudaEventRecordWithFlags(reading->end, meter->gpu->stream,
                                                    capture ? cudaEventRecordExternal : 0));
}

void meter_note(struct workload work) {
    if (running && running->kind != METER_WHOLE)
        add_reading(running, work);
}

#define WATCH(name)                                                                                \
    static void watch_##name(struct device *gpu, const struct name##_args *args) {                 \
        running->real->name(gpu, args);                                                            \
        meter_note(running->kind == METER_WORK ? name##_workload(gpu, args)                        \
                                               : (struct workload){0});                            \
    }
METERED_OPERATIONS(WATCH)

static void stay_on_main_stream(struct device *gpu, int32_t stream) {
    (void)gpu, (void)stream;
}

struct meter *meter_create(struct device *gpu, enum meter_kind kind) {
    struct meter *meter = allocate(1, sizeof *meter);
    *meter = (struct meter){gpu, kind, gpu->ops, *gpu->ops, NULL, 0};
#define STAND_IN(name) meter->watched.name = watch_##name;
    METERED_OPERATIONS(STAND_IN)
    if (kind != METER_WHOLE)
        meter->watched.use_stream = stay_on_main_stream;
    return meter;
}

static void forget_readings(struct meter *meter) {
    for (int32_t i = 0; i < meter->count && meter->kind != METER_WORK; i++)
        cudaEventDestroy(meter->readings[i].end);
    meter->count = 0;
}

void meter_destroy(struct meter *meter) {
    forget_readings(meter);
    free(meter->readings);
    free(meter);
}

void meter_start(struct meter *meter) {
    forget_readings(meter);
    running = meter;
    meter->gpu->ops = &meter->watched;
    add_reading(meter, (struct workload){0});
}

void meter_stop(struct meter *meter) {
    if (meter->kind == METER_WHOLE)
        add_reading(meter, (struct workload){0});
    meter->gpu->ops = meter->real;
    running = NULL;
}

static double us_between(const struct meter *meter, int32_t from, int32_t to) {
    float ms = 0;
    note_error(meter->gpu,
               cudaEventElapsedTime(&ms, meter->readings[from].end, meter->readings[to].end));
    return 1e3 * ms;
}

double meter_total_us(const struct meter *meter) {
    return us_between(meter, 0, meter->count - 1);
}

struct workload meter_workload(const struct meter *counter) {
    struct workload total = {0};
    for (int32_t i = 0; i < counter->count; i++)
        add_workload(&total, &counter->readings[i].work);
    return total;
}

static bool same_kind(const struct meter *counter, int32_t a, int32_t b) {
    return strcmp(counter->readings[a].work.kind, counter->readings[b].work.kind) == 0;
}

void meter_print_profile(const struct meter *counter, const struct meter *timer, const char *name,
                         bool json) {
    INVARIANT(counter->count == timer->count);
    for (int32_t first = 1; first < counter->count; first++) {
        struct workload sum = {0};
        int32_t calls = 0, i = 1;
        double us = 0;
        while (!same_kind(counter, i, first))
            i++;
        if (i < first)
            continue;
        for (; i < counter->count; i++) {
            if (!same_kind(counter, i, first))
                continue;
            add_workload(&sum, &counter->readings[i].work);
            us += us_between(timer, i - 1, i);
            calls++;
        }
        const char *kind = counter->readings[first].work.kind;
        double bytes = sum.held_bytes + sum.passing_bytes;
        if (json)
            printf("{\"part_of\": \"%s\", \"operation\": \"%s\", \"calls\": %d, \"us\": %.1f, "
                   "\"flops\": %.0f, \"bytes\": %.0f, \"link_bytes\": %.0f}\n",
                   name, kind, calls, us, sum.flops, bytes, sum.link_bytes);
        else
            printf("  %-36s %4d x %8.1f = %8.0f us %4.0f TFLOP/s %5.2f TB/s\n", kind, calls,
                   us / calls, us, 1e-6 * sum.flops / us, 1e-6 * bytes / us);
    }
}
