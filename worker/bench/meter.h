/* Watches a device's operations between a start and a stop, by standing in for them. */
#ifndef WORKER_BENCH_METER_H
#define WORKER_BENCH_METER_H

#include "worker/bench/workload.h"

enum meter_kind {
    METER_WHOLE, /* times all of them together */
    METER_EACH,  /* times each, which keeps them to one stream, one after another */
    METER_WORK,  /* counts each one's workload, and waits for the device to do so */
};

struct meter;

struct meter *meter_create(struct device *gpu, enum meter_kind kind);
void meter_destroy(struct meter *meter);

/* One meter runs at a time. Times may be recorded into a graph; they are then the last replay's. */
void meter_start(struct meter *meter);
void meter_stop(struct meter *meter);

/* Tells the running meter, if any, of work that was just issued past the device's table. */
void meter_note(struct workload work);

double meter_total_us(const struct meter *meter);
struct workload meter_workload(const struct meter *counter);

/* A line for each kind of operation, from two meters that watched the same work. */
void meter_print_profile(const struct meter *counter, const struct meter *timer, const char *name,
                         bool json);

#endif
