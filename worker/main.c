/* lockstep-worker: holds one rank's share of the model, and runs the coordinator's plans. */
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/build_fingerprint.h"
#include "base/host/free_memory.h"
#include "base/host/supervisor.h"
#include "base/log.h"
#include "base/options.h"
#include "base/output.h"
#include "base/version.h"
#include "proto/model/model_folder.h"
#include "proto/precision.h"
#include "worker/session/tasks.h"
#include "worker/session/termination.h"
#include "worker/weights/checkpoint/formats.h"

enum { WANT_AUTO, WANT_CPU, WANT_CUDA };

struct settings {
    const char *coordinator, *model, *key_file, *system_root, *cache_dir;
    struct cluster_key key;
    int32_t device, gpu;
    struct named_precision precision;
    bool allow_faults;
};

static struct status open_device(const struct settings *settings, struct device *device,
                                 struct status *no_gpu) {
    if (settings->device != WANT_CPU) {
        struct status status = device_open_cuda(device, settings->gpu);
        if (settings->device == WANT_CUDA || status.code != STATUS_UNSUPPORTED)
            return status;
        *no_gpu = status;
    }
    device_open_cpu(device);
    return status_ok();
}

static struct hello introduce_process(void) {
    struct hello hello = {.protocol = PROTOCOL_VERSION, .pid = getpid()};
    gethostname(hello.host, sizeof hello.host - 1);
    host_memory_id(hello.memory_id);
    snprintf(hello.commit, sizeof hello.commit, "%s", lockstep_commit());
    return hello;
}

static void describe_checkpoint(const struct settings *settings, const struct worker *worker,
                                const struct checkpoint *checkpoint, struct hello *hello) {
    hello->shape_fingerprint = shape_fingerprint(&worker->shape);
    hello->tensors_fingerprint = checkpoint_fingerprint(checkpoint);
    hello->copy_id =
        XXH64(settings->model, strlen(settings->model), XXH64(hello->host, strlen(hello->host), 0));
    hello->copy_stamp = checkpoint_stamp(checkpoint);
    snprintf(hello->newest_file, sizeof hello->newest_file, "%s",
             checkpoint_newest_file(checkpoint));
}

static struct hello introduce(const struct settings *settings, const struct worker *worker,
                              const struct node *node) {
    const struct checkpoint *checkpoint = node->checkpoint;
    struct hello hello = introduce_process();
    hello.device = worker->device.kind;
    hello.build_fingerprint = node->build_fingerprint;
    hello.lacks_checkpoint = settings->model == NULL;
    if (!hello.lacks_checkpoint)
        describe_checkpoint(settings, worker, checkpoint, &hello);
    hello.allows_faults = worker->allows_faults;
    for (enum precision_setting setting = 0; setting < PRECISION_SETTINGS; setting++)
        hello.named_precision[setting] = named_setting(&settings->precision, setting) + 1;
    memcpy(hello.device_name, worker->device.name, NAME_BYTES);
    if (worker->device.memory_id[0] != '\0')
        memcpy(hello.memory_id, worker->device.memory_id, NAME_BYTES);
    return hello;
}

/* Serves one group after another, for as long as the device works. */
static struct status serve(struct worker *worker, const struct node *node) {
    for (;;) {
        struct message assign;
        const struct runner *kept = worker->kept;
        control_set_kernel_refusal(worker->control, recall_kernel_refusal(worker, node));
        TRY(control_join(worker->control,
                         kept && kept->has_weights ? &kept->sharding.assignment : NULL, &assign));
        struct status ending = take_assignment(worker, node, &assign);
        if (ending.code != STATUS_ABORTED && ending.code != STATUS_IO)
            return ending;
        TRY(device_finish(&worker->device));
        if (worker->kept || ending.code != STATUS_ABORTED)
            log_line("%s; waiting for a coordinator at %s", ending.message, worker->coordinator);
    }
}

/* Closes the device. */
static struct status connect_and_serve(const struct settings *settings, struct worker *worker,
                                       const struct node *node) {
    struct hello hello = introduce(settings, worker, node);
    struct status status =
        control_open(&worker->control, settings->coordinator, &settings->key, &hello);
    if (!failed(status)) {
        lasting_cache_open(&worker->lasting, worker->control, settings->cache_dir, &hello);
        supervisor_ready();
        status = serve(worker, node);
        control_close(worker->control);
    }
    lasting_cache_close(&worker->lasting);
    runner_destroy(worker->kept);
    worker->device.ops->close(&worker->device);
    return status;
}

/* The cause is also told to the coordinator, since few read the logs of other nodes. */
static void give_up(const struct settings *settings, struct status cause) {
    struct hello hello = introduce_process();
    hello.trouble = cause;
    log_line("%s", cause.message);
    control_say_last_word(settings->coordinator, &settings->key, &hello);
}

/* `folder` must outlive `source`. */
static struct status open_checkpoint(const char *model, struct model_folder *folder,
                                     struct checkpoint_source *source, struct worker *worker) {
    TRY(model_folder_find(model, folder));
    TRY(shape_read(folder->dir, &worker->shape));
    worker->source = &source->source;
    return checkpoint_source_open(source, folder->dir, &worker->shape);
}

/* It ends only in a failure, which it logs. */
static void run(const struct settings *settings) {
    struct model_folder folder;
    struct checkpoint_source source = {0};
    struct node node = {.build_fingerprint = build_fingerprint(), .checkpoint = &source.checkpoint};
    struct worker worker = {.coordinator = settings->coordinator,
                            .system_root = settings->system_root,
                            .allows_faults = settings->allow_faults};
    struct status status = status_ok();
    if (settings->model != NULL)
        status = open_checkpoint(settings->model, &folder, &source, &worker);
    if (!failed(status))
        status = open_device(settings, &worker.device, &node.no_gpu);
    if (failed(status))
        give_up(settings, status);
    else
        log_line("%s", connect_and_serve(settings, &worker, &node).message);
    checkpoint_close(&source.checkpoint);
}

/* NCCL starts new threads in each epoch, which allocate tens of megabytes. Left to adapt its
 * thresholds, glibc would keep that much after every free, in each arena that such a thread met. */
static void return_large_blocks(void) {
    enum { LARGE_BYTES = 4 << 20 };
    mallopt(M_MMAP_THRESHOLD, LARGE_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BYTES);
}

int main(int argc, char **argv) {
    static const char *const DEVICES[] = {"auto", "cpu", "cuda", NULL};
    struct settings settings = {.system_root = ""};
    bool version = false, no_banner = false;
    struct option_spec options[] = {
        [PRECISION_OPTIONS] = {"coordinator", OPTION_TEXT, &settings.coordinator, "tcp://HOST:PORT",
                               .help = "where the coordinator listens"},
        {"model", OPTION_TEXT, &settings.model, "DIR|NAME",
         .help =
             "this node's copy of the checkpoint: a folder, or a name in the Hugging Face cache"},
        {"device", OPTION_CHOICE, &settings.device, "auto|cpu|cuda",
         "where to compute (default: a GPU if there is one)", .choices = DEVICES},
        {"gpu", OPTION_INTEGER, &settings.gpu, "N", "which GPU, modulo their count (default: 0)",
         .most = 1023},
        {"key", OPTION_TEXT, &settings.key_file, "FILE",
         .help = "the cluster's key, which a coordinator off loopback needs"},
        {"cache-dir", OPTION_TEXT, &settings.cache_dir, "DIR",
         .help = "keep cached prefixes on this node's disk too (default: nowhere)"},
        {"system-root", OPTION_TEXT, &settings.system_root, "DIR",
         .help = "where to look for sys/, dev/ and proc/, which describe the node (default: /)"},
        {"allow-faults", OPTION_SWITCH, &settings.allow_faults,
         .help = "let `lockstep chaos` kill, freeze and corrupt this worker"},
        {"no-banner", OPTION_SWITCH, &no_banner,
         .help = "do not log the version; a coordinator gives this to the workers that it starts"},
        {"version", OPTION_SWITCH, &version, .help = "print the version and the commit"},
        {0},
    };
    precision_options(&settings.precision, options);
    guard_output();
    struct operands operands;
    struct status status = options_parse(options, argc, argv, &operands);
    if (!failed(status) && operands.wants_help) {
        puts("usage: lockstep-worker --coordinator tcp://HOST:PORT --model DIR [FLAGS]\n\n"
             "A worker takes its precision from the coordinator. One that is given a precision "
             "joins only\na group that has the same. Without --model it joins only\n"
             "`lockstep bench --random-weights`.\n");
        options_print_help(options, stdout);
        return EXIT_SUCCESS;
    }
    if (!failed(status) && version) {
        printf("lockstep-worker %s\n", spell_version().text);
        return EXIT_SUCCESS;
    }
    if (!failed(status) && operands.count > 0)
        status = status_error(STATUS_INVALID, "unexpected argument \"%s\"", operands.words[0]);
    if (!failed(status) && !settings.coordinator)
        status = status_error(STATUS_INVALID, "--coordinator is required");
    if (!failed(status) && settings.cache_dir && settings.cache_dir[0] == '\0')
        status = status_error(STATUS_INVALID, "--cache-dir is empty; name a folder");
    if (!failed(status))
        status = cluster_key_read(settings.key_file, settings.coordinator, &settings.key);
    if (failed(status)) {
        log_line("%s", status.message);
        return 2;
    }
    if (!no_banner)
        log_line("version %s", spell_version().text);
    supervisor_open();
    return_large_blocks();
    if (settings.cache_dir != NULL)
        termination_watch();
    run(&settings);
    return EXIT_FAILURE;
}
