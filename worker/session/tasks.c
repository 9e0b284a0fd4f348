#include "worker/session/tasks.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "worker/doctor/checks.h"
#include "worker/session/offer.h"
#include "worker/transport/nccl/nccl_log.h"
#include "worker/weights/quantising_source.h"

struct task_run {
    struct worker *worker;
    const struct node *node;
    const struct assignment *assignment;
    uint64_t epoch;
    struct reporter reporter;
    int64_t reported_ms;
};

static struct status send(const struct task_run *run, struct message message) {
    return control_send(run->worker->control, message);
}

/* A line that fails here also ends the epoch, at the next heartbeat. */
static void send_finding(void *context, const struct finding *finding) {
    send(context, (struct message){MESSAGE_FINDING, .finding = *finding});
}

static struct status send_progress(void *context, struct progress progress) {
    struct task_run *run = context;
    if (atomic_load(control_epoch_over(run->worker->control)))
        return status_error(STATUS_ABORTED, "the coordinator has gone");
    /* Counts of bytes may be left out, but the coordinator must know which case is running. */
    if (progress.total_bytes > 0 && monotonic_ms() - run->reported_ms < HEARTBEAT_MS)
        return status_ok();
    run->reported_ms = monotonic_ms();
    send(run, (struct message){MESSAGE_PROGRESS, .progress = progress});
    return status_ok();
}

static struct nccl_site read_site(const struct task_run *run) {
    struct nccl_site site = {.ranks = run->assignment->ranks,
                             .unified_memory =
                                 memory_kind_of(&run->worker->device) == MEMORY_UNIFIED,
                             .is_ring = is_ring_of_four(run->assignment)};
    nccl_site_read(run->worker->system_root, run->worker->coordinator, &site);
    return site;
}

static void prepare_nccl(const struct task_run *run) {
    const struct device *device = &run->worker->device;
    if (device->kind != DEVICE_CUDA || run->assignment->ranks == 1)
        return;
    if (expects_rdma(device, run->assignment)) {
        struct nccl_site site = read_site(run);
        struct nccl_settings settings;
        nccl_settings_derive(&site, &settings);
        nccl_settings_apply(&settings);
    }
    nccl_log_watch(expects_rdma(device, run->assignment));
}

static struct status offer_for(const struct task_run *run, struct device *device) {
    struct worker *worker = run->worker;
    struct quantising_source source;
    struct runner *runner = NULL;
    struct offer offer;
    quantising_source_open(&source, worker->source, run->assignment->precision.dense);
    struct status status =
        runner_create(&runner, device, &source.source, &worker->shape, run->assignment);
    if (!failed(status))
        status = offer_make(runner, worker->kept, &offer);
    runner_destroy(runner);
    TRY(status);
    offer_describe_host(worker->system_root, device, &offer);
    return send(run, (struct message){MESSAGE_OFFER, .offer = offer});
}

static struct status size_up(const struct task_run *run) {
    struct device *own = &run->worker->device, gpu = sizing_gpu();
    return offer_for(
        run, run->assignment->task == TASK_SIZE_CUDA && own->kind != DEVICE_CUDA ? &gpu : own);
}

static void check_links(const struct task_run *run) {
    bool needed = expects_rdma(&run->worker->device, run->assignment);
    struct fabric fabric;
    fabric_read(run->worker->system_root, &fabric);
    check_ports(&run->reporter, &fabric, needed);
    if (needed) {
        struct nccl_site site = read_site(run);
        check_nccl_site(&run->reporter, &site);
    }
}

static void check_host(const struct task_run *run, const struct reporter *reporter) {
    const struct device *device = &run->worker->device;
    struct memory_state memory = memory_state_read(run->worker->system_root);
    if (memory_kind_of(device) != MEMORY_GPU)
        check_driver_pools(reporter, &memory);
    check_kexec_handover(reporter, &memory, expects_rdma(device, run->assignment));
}

static struct verdict_key verdict_key_of(const struct worker *worker, const struct node *node,
                                         enum case_set cases) {
    const struct device *device = &worker->device;
    struct verdict_key key = {.build = node->build_fingerprint, .cases = cases};
    snprintf(key.device, sizeof key.device, "%s", device->name);
    if (device->kind == DEVICE_CUDA)
        read_driver_release(worker->system_root, key.driver);
    return key;
}

static bool needs_scaled_cases(const struct assignment *assignment) {
    return assignment->precision.activations == ACTIVATIONS_8BIT;
}

struct status recall_kernel_refusal(const struct worker *worker, const struct node *node) {
    struct verdict_key key = verdict_key_of(worker, node, COMMON_CASES);
    return check_kernel_verdict(&key);
}

/* The kernels come last, since one that goes wrong may take the device with it. */
static struct status examine(const struct task_run *run) {
    const struct reporter *reporter = &run->reporter;
    const struct assignment *assignment = run->assignment;
    struct device *device = &run->worker->device;
    check_software(reporter, run->worker->system_root, device, &run->node->no_gpu,
                   assignment->ranks);
    check_host(run, reporter);
    check_links(run);
    struct status binding = offer_for(run, device);
    if (failed(binding))
        report(reporter, GRADE_FAILURE, "weights", "%.440s; use a whole checkpoint of this model",
               binding.message);
    else
        report(reporter, GRADE_OK, "weights", "every tensor is there, in a known format and shape");
    TRY(check_files(reporter, run->node->checkpoint, assignment->hashes_files));
    struct status refusal = recall_kernel_refusal(run->worker, run->node);
    struct verdict_key scaled_key = verdict_key_of(run->worker, run->node, SCALED_CASES);
    if (!failed(refusal) && needs_scaled_cases(assignment))
        refusal = check_kernel_verdict(&scaled_key);
    if (failed(refusal))
        report(reporter, GRADE_FAILURE, "verdict", "%s", refusal.message);
    if (assignment->kernels != KERNELS_NONE)
        TRY(check_kernels(
            reporter, device,
            (struct case_choice){.is_thorough = assignment->kernels == KERNELS_ALL,
                                 .needs_scaled_cases = needs_scaled_cases(assignment)}));
    return send(run, (struct message){.kind = MESSAGE_READY});
}

static struct status join_and_gather(const struct task_run *run, struct transport *transport,
                                     void **buffer) {
    struct device *device = &run->worker->device;
    struct message message;
    TRY(send(run, (struct message){MESSAGE_OFFER, .offer.address = transport->address}));
    TRY(control_receive(run->worker->control, &message));
    struct status status = message.kind == MESSAGE_START
                               ? transport->connect(transport, &message.start)
                               : status_error(STATUS_INVALID, "a START was due");
    message_free(&message);
    TRY(status);
    TRY(check_gathers(&run->reporter, transport, device, expects_rdma(device, run->assignment),
                      buffer));
    return send(run, (struct message){.kind = MESSAGE_READY});
}

/* Passes on a failure, and waits to be released. */
static struct status conclude(const struct task_run *run, struct status outcome) {
    if (failed(outcome) && outcome.code != STATUS_ABORTED)
        send(run, (struct message){MESSAGE_FAILURE, .cause = outcome});
    for (;;) {
        struct message message;
        TRY(control_receive(run->worker->control, &message));
        message_free(&message);
    }
}

static struct status open_transport(const struct task_run *run, struct transport **transport) {
    struct worker *worker = run->worker;
    prepare_nccl(run);
    return transport_open(&(struct transport_settings){&worker->device, run->assignment,
                                                       control_epoch_over(worker->control),
                                                       run->epoch, worker->coordinator,
                                                       run->worker->system_root},
                          transport);
}

/* The transport outlasts this rank's gathers, which the others may not have finished. */
static struct status try_gathers(const struct task_run *run) {
    struct transport *transport = NULL;
    void *buffer = NULL;
    struct status status = open_transport(run, &transport);
    status = conclude(run, failed(status) ? status : join_and_gather(run, transport, &buffer));
    if (transport)
        transport->close(transport);
    run->worker->device.ops->release(&run->worker->device, buffer);
    return status;
}

static void log_trouble(void *context, const struct finding *finding) {
    (void)context;
    if (finding->grade != GRADE_OK)
        log_line("warning: %s", finding->text);
}

/* NCCL's own messages do not name these causes, so a worker's first epoch logs them. */
static void warn_of_the_node(const struct task_run *run) {
    const struct reporter log = {.take = log_trouble};
    check_host(run, &log);
    if (expects_rdma(&run->worker->device, run->assignment)) {
        struct nccl_site site = read_site(run);
        check_routing(&log, &site);
    }
}

static struct status pass_once(const struct task_run *run, enum case_set cases, bool *has_passed) {
    if (*has_passed)
        return status_ok();
    struct verdict_key key = verdict_key_of(run->worker, run->node, cases);
    TRY(require_sound_kernels(&run->reporter, &run->worker->device, &key));
    *has_passed = true;
    return status_ok();
}

static struct status check_before_loading(void *context) {
    struct task_run *run = context;
    if (!run->assignment->checks_kernels)
        return status_ok();
    TRY(pass_once(run, COMMON_CASES, &run->worker->has_passed_common_cases));
    if (needs_scaled_cases(run->assignment))
        TRY(pass_once(run, SCALED_CASES, &run->worker->has_passed_scaled_cases));
    return status_ok();
}

static struct status serve(struct task_run *run) {
    if (run->worker->kept == NULL)
        warn_of_the_node(run);
    struct transport *transport = NULL;
    struct status status = open_transport(run, &transport);
    if (!failed(status))
        return serve_epoch(run->worker, run->assignment, transport,
                           &(struct preflight){check_before_loading, run});
    send(run, (struct message){MESSAGE_FAILURE, .cause = status});
    if (transport)
        transport->close(transport);
    return status;
}

struct status take_assignment(struct worker *worker, const struct node *node,
                              const struct message *assign) {
    struct task_run run = {worker,
                           node,
                           &assign->assignment,
                           assign->epoch,
                           {send_finding, send_progress, &run},
                           monotonic_ms()};
    bool needs_checkpoint =
        run.assignment->task != TASK_GATHER &&
        !(run.assignment->task == TASK_SERVE && has_random_weights(run.assignment));
    if (needs_checkpoint && worker->source == NULL)
        return conclude(&run, status_error(STATUS_INVALID, "it was started without --model"));
    switch (run.assignment->task) {
    case TASK_SIZE:
    case TASK_SIZE_CUDA:
        return conclude(&run, size_up(&run));
    case TASK_EXAMINE:
        return conclude(&run, examine(&run));
    case TASK_GATHER:
        return try_gathers(&run);
    case TASK_SERVE:
        break;
    }
    return serve(&run);
}
