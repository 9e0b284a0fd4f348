#include "worker/bench/served.h"

#include <stdio.h>
#include <unistd.h>

#include "kernels/device/cuda/probe.h"
#include "worker/bench/absent_ranks.h"
#include "worker/session/epoch.h"
#include "worker/weights/random_source.h"

enum { RANKS = 4, MAX_REPLAYS = 4096, LEAST_REPLAYS = 20 };

struct replay {
    cudaEvent_t start, end;
    int32_t rows;
    int32_t passes; /* Its step has this many: the trunk's, and perhaps the drafts'. */
    bool was_recorded;
    uint64_t step;
};

static struct {
    struct worker worker;
    struct absent_ranks absent;
    const struct device_ops *real;
    struct device_ops timed;
    struct replay replays[MAX_REPLAYS];
    int32_t count;
    uint64_t steps;
} served;

static void replay_timed(struct device *gpu, void *graph) {
    if (served.count == MAX_REPLAYS) {
        served.real->replay_graph(gpu, graph);
        return;
    }
    struct replay *replay = &served.replays[served.count++];
    const struct runner *runner = served.worker.kept;
    replay->rows = runner->step.batch.rows;
    replay->passes = 1 + (runner->step.level_count > 0);
    replay->was_recorded = runner->recordings > 0;
    replay->step = served.steps;
    note_error(gpu, cudaEventRecord(replay->start, gpu->stream));
    served.real->replay_graph(gpu, graph);
    note_error(gpu, cudaEventRecord(replay->end, gpu->stream));
}

/* Each step ends with one download, as long as no request asks for alternatives. */
static void count_step(struct device *gpu, void *to, const void *from, size_t bytes) {
    served.steps++;
    served.real->download(gpu, to, from, bytes);
}

static double us_between(struct device *gpu, cudaEvent_t from, cudaEvent_t to) {
    float ms = 0;
    note_error(gpu, cudaEventElapsedTime(&ms, from, to));
    return 1e3 * ms;
}

/* Says whether a step begins at this replay, and only replays graphs that it found ready. */
static bool begins_warm_step(const struct replay *first) {
    const struct replay *end = served.replays + served.count;
    return first < end && first + first->passes <= end &&
           first[first->passes - 1].step == first->step && !first[first->passes - 1].was_recorded;
}

/* Reports over the warm steps that another follows at once. */
static void report_width(struct device *gpu, int32_t rows, int32_t passes) {
    double busy_us = 0, period_us = 0;
    int32_t count = 0;
    for (const struct replay *one = served.replays; one < served.replays + served.count; one++) {
        if (one->rows != rows || one->passes != passes || !begins_warm_step(one) ||
            !begins_warm_step(one + passes) || one[passes].step != one->step + 1)
            continue;
        for (int32_t pass = 0; pass < passes; pass++)
            busy_us += us_between(gpu, one[pass].start, one[pass].end);
        period_us += us_between(gpu, one->start, one[passes].start);
        count++;
    }
    if (count >= LEAST_REPLAYS)
        printf("{\"rows\": %d, \"mtp_drafts\": %s, \"steps\": %d, \"graph_us\": %.1f, "
               "\"period_us\": %.1f}\n",
               rows, passes > 1 ? "true" : "false", count, busy_us / count, period_us / count);
}

static struct status serve_once(struct worker *worker) {
    struct hello hello = {.protocol = PROTOCOL_VERSION,
                          .pid = getpid(),
                          .device = DEVICE_CUDA,
                          .host = "lockstep-bench",
                          .shape_fingerprint = shape_fingerprint(&worker->shape)};
    memcpy(hello.device_name, worker->device.name, NAME_BYTES);
    memcpy(hello.memory_id, worker->device.memory_id, NAME_BYTES);
    struct cluster_key key;
    TRY(cluster_key_read(NULL, worker->coordinator, &key));
    TRY(control_open(&worker->control, worker->coordinator, &key, &hello));
    struct message assign;
    struct status status = control_join(worker->control, NULL, &assign);
    if (!failed(status) && assign.assignment.ranks != 1)
        status = status_error(STATUS_INVALID, "the coordinator must have --tp 1");
    assign.assignment.ranks = RANKS;
    assign.assignment.times_splits = false;
    served.absent.transport.aborted = control_epoch_over(worker->control);
    if (!failed(status))
        status = serve_epoch(worker, &assign.assignment, &served.absent.transport, NULL);
    control_close(worker->control);
    return status.code == STATUS_ABORTED ? status_ok() : status;
}

void serve_as_rank(struct bench *bench, const char *coordinator, const char *model) {
    struct worker *worker = &served.worker;
    *worker = (struct worker){.coordinator = coordinator,
                              .system_root = "",
                              .device = bench->gpu,
                              .source = random_source()};
    struct device *gpu = &worker->device;
    must(shape_read(model, &worker->shape));
    served.absent = absent_ranks(&bench->settings, gpu, RANKS);
    served.real = gpu->ops;
    served.timed = *gpu->ops;
    served.timed.replay_graph = replay_timed;
    served.timed.download = count_step;
    gpu->ops = &served.timed;
    for (struct replay *one = served.replays; one < served.replays + MAX_REPLAYS; one++) {
        note_error(gpu, cudaEventCreate(&one->start));
        note_error(gpu, cudaEventCreate(&one->end));
    }
    must(serve_once(worker));
    for (int32_t rows = 1; rows <= MAX_DECODE_ROWS; rows++)
        for (int32_t passes = 1; passes <= 2; passes++)
            report_width(gpu, rows, passes);
    must(device_finish(gpu));
    runner_destroy(worker->kept);
}
