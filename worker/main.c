/* lockstep-worker: holds one rank's share of the model, and runs the coordinator's plans. */
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "proto/log.h"
#include "proto/options.h"
#include "proto/supervisor.h"
#include "proto/version.h"
#include "worker/checkpoint/formats.h"
#include "worker/epoch.h"

enum { WANT_AUTO, WANT_CPU, WANT_CUDA };

struct settings {
    const char *coordinator, *model, *key_file;
    struct cluster_key key;
    int32_t device, gpu;
    bool allow_faults;
};

static struct status open_device(const struct settings *settings, struct device *device) {
    if (settings->device != WANT_CPU) {
        struct status status = device_open_cuda(device, settings->gpu);
        if (settings->device == WANT_CUDA || status.code != STATUS_UNSUPPORTED)
            return status;
    }
    device_open_cpu(device);
    return status_ok();
}

/* Of this program's file, or 0 if it cannot be read. */
static uint64_t build_fingerprint(void) {
    FILE *program = fopen("/proc/self/exe", "rb");
    if (!program)
        return 0;
    uint64_t hash = 0;
    char piece[1 << 16];
    for (size_t bytes; (bytes = fread(piece, 1, sizeof piece, program)) > 0;)
        hash = XXH64(piece, bytes, hash);
    fclose(program);
    return hash;
}

static struct hello introduce(const struct worker *worker, const struct checkpoint *checkpoint) {
    struct hello hello = {.protocol = PROTOCOL_VERSION,
                          .pid = getpid(),
                          .device = worker->device.kind,
                          .shape_fingerprint = shape_fingerprint(&worker->shape),
                          .tensors_fingerprint = checkpoint_fingerprint(checkpoint),
                          .build_fingerprint = build_fingerprint(),
                          .allows_faults = worker->allows_faults};
    gethostname(hello.host, sizeof hello.host - 1);
    memcpy(hello.device_name, worker->device.name, NAME_BYTES);
    memcpy(hello.memory_id, worker->device.memory_id, NAME_BYTES);
    if (hello.memory_id[0] == '\0')
        host_memory_id(hello.memory_id);
    return hello;
}

/* Serves one group after another, for as long as the device works. */
static struct status serve(struct worker *worker) {
    for (;;) {
        struct message assign;
        const struct engine *kept = worker->kept;
        TRY(control_join(worker->control,
                         kept && kept->has_weights ? &kept->share.assignment : NULL, &assign));
        struct status ending = serve_epoch(worker, &assign);
        if (ending.code != STATUS_ABORTED && ending.code != STATUS_IO)
            return ending;
        TRY(device_finish(&worker->device));
        if (worker->kept || ending.code != STATUS_ABORTED)
            log_line("%s; waiting for a coordinator at %s", ending.message, worker->coordinator);
    }
}

static struct status serve_checkpoint(const struct settings *settings, struct worker *worker,
                                      const struct checkpoint *checkpoint) {
    TRY(open_device(settings, &worker->device));
    struct hello hello = introduce(worker, checkpoint);
    struct status status =
        control_open(&worker->control, settings->coordinator, &settings->key, &hello);
    if (!failed(status)) {
        supervisor_ready();
        status = serve(worker);
        control_close(worker->control);
    }
    engine_destroy(worker->kept);
    worker->device.ops->close(&worker->device);
    return status;
}

static struct status run(const struct settings *settings) {
    struct checkpoint_source source;
    struct worker worker = {.coordinator = settings->coordinator,
                            .source = &source.source,
                            .allows_faults = settings->allow_faults};
    TRY(shape_read(settings->model, &worker.shape));
    struct status status = checkpoint_source_open(&source, settings->model, &worker.shape);
    if (!failed(status))
        status = serve_checkpoint(settings, &worker, &source.checkpoint);
    checkpoint_close(&source.checkpoint);
    return status;
}

int main(int argc, char **argv) {
    static const char *const DEVICES[] = {"auto", "cpu", "cuda", NULL};
    struct settings settings = {0};
    bool version = false;
    const struct option_spec options[] = {
        {"coordinator", OPTION_TEXT, &settings.coordinator, "tcp://HOST:PORT",
         .help = "where the coordinator listens"},
        {"model", OPTION_TEXT, &settings.model, "DIR",
         .help = "this node's copy of the checkpoint"},
        {"device", OPTION_CHOICE, &settings.device, "auto|cpu|cuda",
         "where to compute (default: a GPU if there is one)", .choices = DEVICES},
        {"gpu", OPTION_INTEGER, &settings.gpu, "N", "which GPU, modulo their count (default: 0)",
         .most = 1023},
        {"key", OPTION_TEXT, &settings.key_file, "FILE",
         .help = "the cluster's key, which a coordinator off loopback needs"},
        {"allow-faults", OPTION_SWITCH, &settings.allow_faults,
         .help = "let `lockstep chaos` kill, freeze and corrupt this worker"},
        {"version", OPTION_SWITCH, &version, .help = "print the version"},
        {0},
    };
    struct operands operands;
    struct status status = options_parse(options, argc, argv, &operands);
    if (!failed(status) && operands.wants_help) {
        puts("usage: lockstep-worker --coordinator tcp://HOST:PORT --model DIR [FLAGS]\n");
        options_print_help(options, stdout);
        return EXIT_SUCCESS;
    }
    if (!failed(status) && version) {
        puts("lockstep-worker " LOCKSTEP_VERSION);
        return EXIT_SUCCESS;
    }
    if (!failed(status) && operands.count > 0)
        status = status_error(STATUS_INVALID, "unexpected argument \"%s\"", operands.words[0]);
    if (!failed(status) && (!settings.coordinator || !settings.model))
        status = status_error(STATUS_INVALID, "--coordinator and --model are required");
    if (!failed(status))
        status = cluster_key_read(settings.key_file, settings.coordinator, &settings.key);
    if (failed(status)) {
        log_line("%s", status.message);
        return 2;
    }
    supervisor_open();
    log_line("%s", run(&settings).message);
    return EXIT_FAILURE;
}
