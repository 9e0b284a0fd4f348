#include "worker/transport/gather_trial.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"

/* Gathers that are issued together, and their graph once it has been recorded. */
struct run {
    const struct gather_trial *trial;
    const struct gather_shape *shapes;
    int32_t count;
    bool shares_buffer; /* Otherwise each gather's part of the buffer follows the last one's. */
    void *graph;
};

static size_t bytes_of(const struct gather_trial *trial, const struct gather_shape *shape) {
    return shape->stride_bytes * trial->transport->ranks;
}

static struct status issue(const struct run *run) {
    const struct gather_trial *trial = run->trial;
    size_t offset = 0;
    for (const struct gather_shape *shape = run->shapes; shape < run->shapes + run->count;
         shape++) {
        INVARIANT(offset + bytes_of(trial, shape) <= trial->buffer_bytes);
        /* In a step, too, a gather starts under the kernel before it. */
        trial->device->launch_order.start = shape > run->shapes ? START_EARLY : START_AFTER;
        struct status status = trial->gather(trial->transport, trial->buffer + offset,
                                             shape->stride_bytes, shape->shard_bytes);
        trial->device->launch_order.start = START_AFTER;
        TRY(status);
        offset += run->shares_buffer ? 0 : bytes_of(trial, shape);
    }
    return status_ok();
}

static struct status record(struct run *run) {
    struct device *device = run->trial->device;
    /* An abort waits for a recording that has begun, so this check must follow the beginning. */
    device->ops->begin_graph(device);
    struct status status = check_wanted(run->trial->transport);
    if (!failed(status))
        status = issue(run);
    run->graph = device->ops->end_graph(device);
    return status;
}

/* The run must have been issued once, since NCCL should not connect while it is recorded. */
static struct status replay(struct run *run) {
    struct transport *transport = run->trial->transport;
    struct device *device = run->trial->device;
    if (!device->ops->begin_graph)
        return issue(run);
    if (!run->graph)
        TRY(record(run));
    if (transport->replayed)
        transport->replayed(transport, run->count);
    device->ops->replay_graph(device, run->graph);
    return status_ok();
}

static void release_graph(const struct run *run) {
    if (run->graph)
        run->trial->device->ops->release_graph(run->trial->device, run->graph);
}

/* A shard's words count up in large steps from a start that no other shard has. */
static uint64_t first_word(int32_t round, int32_t gather, int32_t rank) {
    return counted_bits((uint64_t)round << 32 | (uint32_t)gather, rank);
}

static const uint64_t WORD_STEP = 0x9E3779B97F4A7C15;

static void fill_shard(uint64_t *words, size_t bytes, uint64_t word, uint64_t wrong_bits) {
    for (size_t i = 0; i < bytes / sizeof *words; i++, word += WORD_STEP)
        words[i] = word ^ wrong_bits;
}

static struct status compare_shard(const uint64_t *words, size_t bytes, uint64_t word,
                                   int32_t sender) {
    for (size_t i = 0; i < bytes / sizeof *words; i++, word += WORD_STEP)
        if (words[i] != word)
            return status_error(STATUS_IO,
                                "rank %d's shard of %zu bytes arrived damaged at byte %zu", sender,
                                bytes, i * sizeof *words);
    return status_ok();
}

/* Where another rank's shard is to land, every bit begins wrong. */
static void fill_round(const struct run *run, int32_t round, uint64_t *words) {
    const struct transport *transport = run->trial->transport;
    for (int32_t gather = 0; gather < run->count; gather++) {
        size_t bytes = run->shapes[gather].stride_bytes;
        for (int32_t rank = 0; rank < transport->ranks; rank++, words += bytes / sizeof *words)
            fill_shard(words, bytes, first_word(round, gather, rank),
                       rank == transport->rank ? 0 : UINT64_MAX);
    }
}

static struct status compare_round(const struct run *run, int32_t round, const uint64_t *words) {
    for (int32_t gather = 0; gather < run->count; gather++) {
        const struct gather_shape *shape = &run->shapes[gather];
        for (int32_t rank = 0; rank < run->trial->transport->ranks; rank++) {
            TRY(compare_shard(words, shape->shard_bytes[rank], first_word(round, gather, rank),
                              rank));
            words += shape->stride_bytes / sizeof *words;
        }
    }
    return status_ok();
}

static struct status check_round(struct run *run, int32_t round, uint64_t *words, size_t bytes) {
    const struct gather_trial *trial = run->trial;
    struct device *device = trial->device;
    fill_round(run, round, words);
    device->ops->upload(device, trial->buffer, words, bytes);
    TRY(round == 0 ? issue(run) : replay(run));
    TRY(await_device(trial->transport, device));
    device->ops->download(device, words, trial->buffer, bytes);
    return compare_round(run, round, words);
}

struct status check_gather_rounds(const struct gather_trial *trial,
                                  const struct gather_shape *shapes, int32_t count,
                                  int32_t rounds) {
    struct run run = {trial, shapes, count, .shares_buffer = false};
    size_t bytes = 0;
    for (int32_t gather = 0; gather < count; gather++)
        bytes += bytes_of(trial, &shapes[gather]);
    INVARIANT(bytes <= trial->buffer_bytes);
    uint64_t *words = allocate(bytes, 1);
    struct status status = status_ok();
    for (int32_t round = 0; round < rounds && !failed(status); round++)
        status = check_round(&run, round, words, bytes);
    release_graph(&run);
    free(words);
    return status;
}

struct status check_all_to_all(const struct gather_trial *trial, const struct gather_shape *shape) {
    struct transport *transport = trial->transport;
    struct device *device = trial->device;
    int32_t me = transport->rank;
    size_t bytes = 2 * bytes_of(trial, shape), stride = shape->stride_bytes / sizeof(uint64_t);
    size_t own_bytes = shape->shard_bytes[me];
    INVARIANT(bytes <= trial->buffer_bytes);
    uint64_t *words = allocate(bytes, 1), *arrivals = words + transport->ranks * stride;
    for (int32_t peer = 0; peer < transport->ranks; peer++) {
        fill_shard(words + peer * own_bytes / sizeof *words, own_bytes, first_word(0, peer, me), 0);
        fill_shard(arrivals + peer * stride, shape->stride_bytes, first_word(0, me, peer),
                   UINT64_MAX);
    }
    device->ops->upload(device, trial->buffer, words, bytes);
    struct status status =
        transport->all_to_all(transport, trial->buffer, shape->stride_bytes, shape->shard_bytes);
    if (!failed(status))
        status = await_device(transport, device);
    if (!failed(status))
        device->ops->download(device, words, trial->buffer, bytes);
    for (int32_t peer = 0; peer < transport->ranks && !failed(status); peer++)
        if (peer != me)
            status = compare_shard(arrivals + peer * stride, shape->shard_bytes[peer],
                                   first_word(0, me, peer), peer);
    free(words);
    return status;
}

static struct status time_samples(struct run *run, struct timing_effort effort, double *us) {
    const struct gather_trial *trial = run->trial;
    if (trial->device->ops->begin_graph) {
        TRY(issue(&(struct run){trial, run->shapes, .count = 1}));
        TRY(record(run));
    }
    *us = INFINITY;
    for (int32_t sample = 0; sample < effort.samples; sample++) {
        int64_t start_us = monotonic_us();
        for (int32_t i = 0; i < effort.replays; i++)
            TRY(replay(run));
        TRY(await_device(trial->transport, trial->device));
        *us = fmin(*us, (double)(monotonic_us() - start_us) / effort.gathers / effort.replays);
    }
    return status_ok();
}

struct status time_gather(const struct gather_trial *trial, size_t shard_bytes,
                          struct timing_effort effort, double *us) {
    struct gather_shape *shapes = allocate(effort.gathers, sizeof *shapes);
    for (int32_t gather = 0; gather < effort.gathers; gather++)
        shapes[gather] = even_shape(shard_bytes);
    struct run run = {trial, shapes, effort.gathers, .shares_buffer = true};
    struct status status = time_samples(&run, effort, us);
    release_graph(&run);
    free(shapes);
    return status;
}

struct status share_records(const struct gather_trial *trial, void *records, size_t record_bytes) {
    struct device *device = trial->device;
    struct gather_shape shape = even_shape(record_bytes);
    device->ops->upload(device, trial->buffer, records, bytes_of(trial, &shape));
    TRY(issue(&(struct run){trial, &shape, .count = 1}));
    TRY(await_device(trial->transport, device));
    device->ops->download(device, records, trial->buffer, bytes_of(trial, &shape));
    return device_finish(device);
}

struct status share_slowest(const struct gather_trial *trial, double *us, size_t count) {
    double *all = allocate(MAX_RANKS * count, sizeof *all);
    memcpy(all + trial->transport->rank * count, us, count * sizeof *us);
    struct status status = share_records(trial, all, count * sizeof *us);
    for (size_t i = 0; i < MAX_RANKS * count; i++)
        us[i % count] = fmax(us[i % count], all[i]);
    free(all);
    return status;
}

struct status agree(const struct gather_trial *trial, struct status own) {
    struct status all[MAX_RANKS] = {0};
    all[trial->transport->rank].code = own.code;
    snprintf(all[trial->transport->rank].message, sizeof own.message, "%s", own.message);
    TRY(share_records(trial, all, sizeof *all));
    for (int32_t rank = 0; rank < trial->transport->ranks; rank++)
        if (failed(all[rank]))
            return status_error(STATUS_UNSUPPORTED, "on rank %d, %.400s", rank, all[rank].message);
    return status_ok();
}
