/* gather_bench: times the small gathers of ranks on this host, and checks every byte of many. Each
 * rank is a process, with the transport that a worker would have. */
#include <linux/limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/options.h"
#include "proto/transports.h"
#include "worker/transport/gather_trial.h"
#include "worker/transport/small_gathers.h"

enum { CHECKED_IN_A_ROUND = 500, BUFFER_BYTES = 64 << 20, STEP_DEADLINE_MS = 10000 };

struct settings {
    int32_t ranks, device, small_gathers, checked, timed;
    const char *system_roots;
};

/* All the processes map this. */
struct meeting {
    pthread_barrier_t barrier;
    struct start start;
};

static void must(struct status status) {
    if (failed(status)) {
        log_line("%s", status.message);
        exit(EXIT_FAILURE);
    }
}

static void time_sizes(const struct settings *settings, const struct gather_trial *trial,
                       const struct gather_trial *bulk, const char *name) {
    static const size_t KIBS[] = {2, 8, 32, 128, 1024};
    for (size_t i = 0; i < sizeof KIBS / sizeof *KIBS; i++) {
        int32_t gathers = min_i32(settings->timed, KIBS[i] > 32 ? 20 : 200);
        struct timing_effort effort = {gathers, KIBS[i] > 32 ? 1 : settings->timed / gathers, 5};
        double us;
        must(time_gather(trial, KIBS[i] << 10, effort, &us));
        must(share_slowest(bulk, &us, 1));
        if (trial->transport->rank == 0)
            printf("%s, %d ranks, %zu KiB a rank: %.1f us\n", name, settings->ranks, KIBS[i], us);
    }
}

/* Most are of a decode row's size or less, and some use every channel or fill the slots. */
static struct gather_shape random_shape(int32_t number, int32_t ranks) {
    size_t most_bytes = number == 250 ? MAX_ONESHOT_BYTES : number % 25 == 1 ? 80000 : 8192;
    struct gather_shape shape = {0};
    for (int32_t rank = 0; rank < ranks; rank++) {
        uint64_t bits = counted_bits(number, rank);
        size_t bytes = bits % 16 == 0 ? 0 : bits % 16 == 1 ? most_bytes : (bits >> 4) % most_bytes;
        shape.shard_bytes[rank] = bytes / 16 * 16;
        if (shape.shard_bytes[rank] > shape.stride_bytes)
            shape.stride_bytes = shape.shard_bytes[rank];
    }
    return shape;
}

static void check_many(const struct settings *settings, const struct gather_trial *trial,
                       const struct gather_trial *bulk) {
    struct gather_shape shapes[CHECKED_IN_A_ROUND];
    int32_t count = min_i32(settings->checked, CHECKED_IN_A_ROUND);
    int32_t rounds = ceil_div(settings->checked, count);
    for (int32_t i = 0; i < count; i++)
        shapes[i] = random_shape(i, settings->ranks);
    uint64_t before = small_gathers_count(trial->transport);
    must(check_gather_rounds(trial, shapes, count, rounds));
    must(agree(bulk, status_ok()));
    if (trial->transport->rank == 0)
        printf("%d gathers at %d ranks, %llu of them one-shot: no wrong byte\n", count * rounds,
               settings->ranks,
               (unsigned long long)(small_gathers_count(trial->transport) - before));
}

static void run_rank(const struct settings *settings, int32_t rank, struct meeting *meeting) {
    static const atomic_bool NEVER;
    struct device device;
    if (settings->device == DEVICE_CUDA)
        must(device_open_cuda(&device, 0));
    else
        device_open_cpu(&device);
    struct assignment assignment = {.rank = rank,
                                    .ranks = settings->ranks,
                                    .shares_device = device.kind == DEVICE_CUDA,
                                    .small_gathers = settings->small_gathers,
                                    .step_deadline_ms = STEP_DEADLINE_MS};
    char root[PATH_MAX] = "";
    if (settings->system_roots)
        snprintf(root, sizeof root, "%s/%d", settings->system_roots, rank);
    struct transport *transport;
    must(transport_open(&(struct transport_settings){&device, &assignment, &NEVER, 1, "", root},
                        &transport));
    meeting->start.addresses[rank] = transport->address;
    pthread_barrier_wait(&meeting->barrier);
    must(transport->connect(transport, &meeting->start));
    const struct small_gathers *found = small_gathers_of(transport);
    if (rank == 0)
        printf("%s%s: %s\n", device.name, device.is_under_mps ? " under MPS" : "", found->summary);

    struct gather_trial bulk = {transport, transport->all_gather, &device, NULL, BUFFER_BYTES};
    must(device.ops->allocate(&device, bulk.buffer_bytes, (void **)&bulk.buffer));
    struct gather_trial small = bulk;
    if (transport->small_gather)
        small.gather = transport->small_gather;
    if (settings->timed > 0)
        time_sizes(settings, &small, &bulk,
                   found->oneshot ? found->oneshot_name : found->bulk_name);
    if (settings->checked > 0)
        check_many(settings, &small, &bulk);
    pthread_barrier_wait(&meeting->barrier);
    transport->close(transport);
    device.ops->release(&device, bulk.buffer);
    device.ops->close(&device);
}

/* The first rank to fail ends this process, and so the other ranks. */
static int run_ranks(const struct settings *settings) {
    struct meeting *meeting =
        mmap(NULL, sizeof *meeting, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    INVARIANT(meeting != MAP_FAILED);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&meeting->barrier, &shared, settings->ranks);
    for (int32_t rank = 0; rank < settings->ranks; rank++) {
        pid_t child = fork();
        INVARIANT(child >= 0);
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            run_rank(settings, rank, meeting);
            return EXIT_SUCCESS;
        }
    }
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return EXIT_FAILURE;
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    static const char *const DEVICES[] = {[DEVICE_CPU] = "cpu", [DEVICE_CUDA] = "cuda", NULL};
    struct settings settings = {.ranks = 2, .small_gathers = SMALL_GATHERS_SHM, .timed = 2000};
    const struct option_spec flags[] = {
        {"ranks", OPTION_INTEGER, &settings.ranks, "N", "processes (default: 2)", 2, MAX_RANKS,
         NULL},
        {"device", OPTION_CHOICE, &settings.device, NULL, "which they share (default: cpu)",
         .choices = DEVICES},
        {"small-gathers", OPTION_CHOICE, &settings.small_gathers, NULL,
         "the transport (default: shm)", .choices = SMALL_GATHERS_CHOICES},
        {"timed", OPTION_INTEGER, &settings.timed, "N",
         "gathers in each of five samples of a size (default: 2000)", 0, 1e6, NULL},
        {"checked", OPTION_INTEGER, &settings.checked, "N",
         "gathers of random sizes whose bytes are compared (default: 0)", 0, 1e9, NULL},
        {"system-roots", OPTION_TEXT, &settings.system_roots, "DIR",
         .help = "rank r finds its RDMA ports under DIR/r/sys (default: all under /sys)"},
        {0},
    };
    struct operands operands;
    must(options_parse(flags, argc, argv, &operands));
    if (operands.wants_help) {
        options_print_help(flags, stdout);
        return EXIT_SUCCESS;
    }
    setlinebuf(stdout);
    return run_ranks(&settings);
}
