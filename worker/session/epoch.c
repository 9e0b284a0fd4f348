#include "worker/session/epoch.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "worker/runner/split_timing.h"
#include "worker/session/faults.h"
#include "worker/session/offer.h"
#include "worker/transport/nccl/nccl_log.h"
#include "worker/transport/small_gathers.h"
#include "worker/weights/quantising_source.h"
#include "worker/weights/random_source.h"

enum { PROGRESS_INTERVAL_MS = 250 };

struct epoch {
    struct transport watched; /* what the runner gathers through: `transport`, observed */
    struct worker *worker;
    struct quantising_source source;
    struct runner *runner;
    struct transport *transport;
    const struct preflight *preflight;
    struct faults faults;
    int64_t reported_ms;
    uint64_t steps, gathers;
};

static void enter_gathers(struct epoch *epoch, int32_t gathers) {
    epoch->gathers += gathers;
    for (int32_t i = 0; i < gathers; i++) {
        faults_meet(&epoch->faults, PHASE_GATHER);
        control_count_gather(epoch->worker->control);
    }
}

static void watch_replay(struct transport *watched, int32_t gathers) {
    struct epoch *epoch = (struct epoch *)watched;
    if (epoch->transport->replayed)
        epoch->transport->replayed(epoch->transport, gathers);
    enter_gathers(epoch, gathers);
}

/* Rank r's shard arrives in stride number `first_stride` + r of the buffer. */
static struct status watch(struct epoch *epoch, collective_function *collective, char *buffer,
                           size_t stride_bytes, const size_t *shard_bytes, int32_t first_stride) {
    struct transport *transport = epoch->transport;
    if (epoch->worker->device.recording)
        return collective(transport, buffer, stride_bytes, shard_bytes);
    enter_gathers(epoch, 1);
    TRY(collective(transport, buffer, stride_bytes, shard_bytes));
    for (int32_t rank = 0; rank < transport->ranks; rank++)
        if (rank != transport->rank && shard_bytes[rank] > 0)
            faults_see_shard(&epoch->faults, buffer + (first_stride + rank) * stride_bytes);
    return status_ok();
}

static struct status watch_gather(struct transport *watched, void *buffer, size_t stride_bytes,
                                  const size_t *shard_bytes) {
    struct epoch *epoch = (struct epoch *)watched;
    return watch(epoch, epoch->transport->all_gather, buffer, stride_bytes, shard_bytes, 0);
}

static struct status watch_small_gather(struct transport *watched, void *buffer,
                                        size_t stride_bytes, const size_t *shard_bytes) {
    struct epoch *epoch = (struct epoch *)watched;
    return watch(epoch, epoch->transport->small_gather, buffer, stride_bytes, shard_bytes, 0);
}

static struct status watch_all_to_all(struct transport *watched, void *buffer, size_t stride_bytes,
                                      const size_t *shard_bytes) {
    struct epoch *epoch = (struct epoch *)watched;
    return watch(epoch, epoch->transport->all_to_all, buffer, stride_bytes, shard_bytes,
                 watched->ranks);
}

static struct status watch_check(struct transport *watched) {
    struct transport *transport = ((struct epoch *)watched)->transport;
    return transport->check ? transport->check(transport) : status_ok();
}

static struct status send(const struct epoch *epoch, struct message message) {
    return control_send(epoch->worker->control, message);
}

/* Faults, cache orders and pixels may come before any other message. */
static struct status take_aside(struct epoch *epoch, const struct message *message) {
    if (message->kind == MESSAGE_CACHE_ORDERS)
        return lasting_cache_obey(&epoch->worker->lasting, &message->orders);
    if (message->kind == MESSAGE_PIXELS)
        return tower_take_pixels(&epoch->runner->tower, &message->pixels);
    if (!epoch->worker->allows_faults)
        return status_error(STATUS_INVALID, "it was sent a fault, and has no --allow-faults");
    if (message->fault.kind >= FAULT_DISK_DAMAGE)
        lasting_cache_inject(&epoch->worker->lasting, message->fault);
    else
        faults_arm(&epoch->faults, message->fault);
    return status_ok();
}

static struct status expect(struct epoch *epoch, enum message_kind kind, struct message *message) {
    TRY(control_receive(epoch->worker->control, message));
    while (message->kind == MESSAGE_FAULT || message->kind == MESSAGE_CACHE_ORDERS ||
           message->kind == MESSAGE_PIXELS) {
        struct status taken = take_aside(epoch, message);
        message_free(message);
        TRY(taken);
        TRY(control_receive(epoch->worker->control, message));
    }
    if (message->kind == kind)
        return status_ok();
    struct status status = status_error(STATUS_INVALID, "the coordinator sent %s where %s was due",
                                        message_kind_name(message->kind), message_kind_name(kind));
    message_free(message);
    return status;
}

/* Neither weights nor a cache may pass between random weights and any others. */
static void drop_other_model(struct worker *worker, const struct assignment *assignment) {
    if (worker->kept == NULL ||
        shape_fingerprint(&assignment->random_shape) ==
            shape_fingerprint(&worker->kept->sharding.assignment.random_shape))
        return;
    lasting_cache_drop(&worker->lasting);
    runner_destroy(worker->kept);
    worker->kept = NULL;
}

static struct status make_offer(struct epoch *epoch, const struct assignment *assignment) {
    struct worker *worker = epoch->worker;
    if (assignment->precision.activations == ACTIVATIONS_8BIT)
        TRY(check_scaled_mmas(&worker->device));
    drop_other_model(worker, assignment);
    bool is_random = has_random_weights(assignment);
    quantising_source_open(&epoch->source, is_random ? random_source() : worker->source,
                           assignment->precision.dense);
    TRY(runner_create(&epoch->runner, &worker->device, &epoch->source.source,
                      is_random ? &assignment->random_shape : &worker->shape, assignment));
    struct offer offer;
    TRY(offer_make(epoch->runner, worker->kept, &offer));
    offer_describe_host(worker->system_root, &worker->device, &offer);
    lasting_cache_offer(&worker->lasting, epoch->runner, &offer);
    offer.address = epoch->transport->address;
    return send(epoch, (struct message){MESSAGE_OFFER, .offer = offer});
}

static struct status report_progress(void *context, uint64_t done_bytes) {
    struct epoch *epoch = context;
    TRY(check_wanted(epoch->transport));
    if (monotonic_ms() - epoch->reported_ms < PROGRESS_INTERVAL_MS)
        return status_ok();
    epoch->reported_ms = monotonic_ms();
    return send(epoch,
                (struct message){MESSAGE_PROGRESS,
                                 .progress = {.done_bytes = done_bytes,
                                              .total_bytes = epoch->runner->costs.weight_bytes}});
}

static struct status describe_gathers(const struct epoch *epoch, struct ready *ready) {
    if (epoch->runner->sharding.assignment.times_splits) {
        TRY(small_gathers_meet(epoch->transport));
        TRY(time_splits(epoch->runner, ready));
    }
    ready->fell_back = nccl_warn_of_tcp();
    const struct small_gathers *found = small_gathers_of(epoch->transport);
    if (found)
        snprintf(ready->small_gathers, sizeof ready->small_gathers, "%s", found->summary);
    return status_ok();
}

static struct status get_ready(struct epoch *epoch) {
    struct message message;
    TRY(expect(epoch, MESSAGE_START, &message));
    bool tells = message.start.tellers >> epoch->transport->rank & 1;
    struct status told = tells ? lasting_cache_tell(&epoch->worker->lasting) : status_ok();
    lasting_cache_detach(&epoch->worker->lasting, &message.start);
    runner_inherit(epoch->runner, epoch->worker->kept, &message.start);
    epoch->worker->kept = epoch->runner;
    struct start start = message.start;
    start.moves = NULL;
    start.move_count = 0;
    message_free(&message);
    TRY(told);
    if (epoch->preflight)
        TRY(epoch->preflight->run(epoch->preflight->context));
    faults_meet(&epoch->faults, PHASE_LOAD);
    TRY(epoch->transport->connect(epoch->transport, &start));
    epoch->watched = *epoch->transport;
    epoch->watched.all_gather = watch_gather;
    if (epoch->transport->small_gather)
        epoch->watched.small_gather = watch_small_gather;
    epoch->watched.all_to_all = watch_all_to_all;
    epoch->watched.check = watch_check;
    epoch->watched.replayed = watch_replay;
    TRY(runner_take_memory(epoch->runner, start.pages, &epoch->watched));
    TRY(lasting_cache_attach(&epoch->worker->lasting, epoch->runner));
    TRY(runner_load_weights(epoch->runner, (struct load_watcher){report_progress, epoch}));
    struct ready ready = {0};
    if (epoch->transport->ranks > 1)
        TRY(describe_gathers(epoch, &ready));
    TRY(lasting_cache_announce(&epoch->worker->lasting));
    return send(epoch, (struct message){MESSAGE_READY, .ready = ready});
}

static bool has_prefill(const struct step_plan *plan) {
    for (int32_t i = 0; i < plan->segment_count; i++)
        if (plan->segments[i].position >= 0 &&
            plan->segments[i].position < plan->segments[i].prompt_tokens)
            return true;
    return plan->tower.pieces > 0;
}

static struct status compute_step(struct runner *runner, const struct step_plan *plan,
                                  struct step_result *result) {
    TRY(runner_prepare(runner, plan));
    TRY(runner_issue(runner));
    return runner_collect(runner, result);
}

static struct status profile_step(struct epoch *epoch, const struct step_plan *plan,
                                  struct step_result *result) {
    struct profiler profiler = {
        &epoch->worker->device, epoch->transport,
        .profile = {.rows = plan->token_count, .has_prefill = has_prefill(plan)}};
    int64_t start_us = monotonic_us();
    epoch->runner->profiler = &profiler;
    struct status status = compute_step(epoch->runner, plan, result);
    epoch->runner->profiler = NULL;
    TRY(status);
    profiler.profile.elapsed_us = monotonic_us() - start_us;
    return send(epoch, (struct message){MESSAGE_PROFILE, .profile = profiler.profile});
}

static struct status run_step(struct epoch *epoch, const struct step_plan *plan) {
    uint64_t number = ++epoch->steps;
    if (plan->step != number)
        return status_error(STATUS_INVALID, "step %" PRIu64 " was due", number);
    if (number == 1)
        faults_meet(&epoch->faults, PHASE_RECOVERY);
    if (plan->segment_count > 0 || plan->tower.pieces > 0)
        faults_meet(&epoch->faults, has_prefill(plan) ? PHASE_PREFILL : PHASE_DECODE);
    int64_t start_us = monotonic_us();
    uint64_t gathers = epoch->gathers, oneshot_gathers = small_gathers_count(epoch->transport);
    struct step_result result;
    TRY(plan->is_profiled ? profile_step(epoch, plan, &result)
                          : compute_step(epoch->runner, plan, &result));
    result.step = number;
    result.oneshot_gathers = (int32_t)(small_gathers_count(epoch->transport) - oneshot_gathers);
    result.bulk_gathers = (int32_t)(epoch->gathers - gathers) - result.oneshot_gathers;
    result.elapsed_us = monotonic_us() - start_us;
    TRY(send(epoch, (struct message){MESSAGE_RESULT, .result = result}));
    return lasting_cache_after_step(&epoch->worker->lasting, (int64_t)result.elapsed_us);
}

static struct status run_epoch(struct epoch *epoch, const struct assignment *assignment) {
    TRY(make_offer(epoch, assignment));
    TRY(get_ready(epoch));
    for (;;) {
        struct message message;
        TRY(expect(epoch, MESSAGE_PLAN, &message));
        struct status status = status_within(run_step(epoch, &message.plan),
                                             "the plan of step %" PRIu64, message.plan.step);
        message_free(&message);
        TRY(status);
    }
}

static void close_transport(struct epoch *epoch) {
    struct transport *transport = epoch->transport;
    struct device *device = &epoch->worker->device;
    if (transport->abandon)
        transport->abandon(transport);
    /* What an abandoned step met is of no account. A broken device says so again. */
    (void)device_finish(device);
    if (epoch->runner != NULL)
        graphs_release(&epoch->runner->graphs, device);
    transport->close(transport);
}

struct status serve_epoch(struct worker *worker, const struct assignment *assignment,
                          struct transport *transport, const struct preflight *preflight) {
    struct epoch epoch = {.worker = worker,
                          .transport = transport,
                          .preflight = preflight,
                          .faults = {.control = worker->control, .device = &worker->device},
                          .reported_ms = monotonic_ms()};
    struct status ending = run_epoch(&epoch, assignment);
    if (ending.code != STATUS_ABORTED)
        send(&epoch, (struct message){MESSAGE_FAILURE, .cause = ending});
    /* First, since a gather that is under way would keep the device's memory busy for ever. */
    close_transport(&epoch);
    faults_end(&epoch.faults);
    lasting_cache_end_epoch(&worker->lasting);
    if (epoch.runner != worker->kept)
        runner_destroy(epoch.runner);
    else if (epoch.runner != NULL)
        runner_detach(epoch.runner);
    return ending;
}
