/* lockstep-bench: times the shipped kernels and forward pass on random data. */
#include <fnmatch.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/options.h"
#include "base/output.h"
#include "base/version.h"
#include "worker/bench/rank.h"
#include "worker/bench/served.h"
#include "worker/bench/timing.h"

enum { EXIT_USAGE = 2 };

/* Calls `visit` for each case that matches the shell pattern, and returns their number. */
static int32_t each_case(const char *pattern,
                         void (*visit)(struct bench *, const struct bench_case *),
                         struct bench *bench) {
    static const struct bench_case *const LISTS[] = {INDEX_CASES, KERNEL_CASES, MODEL_CASES,
                                                     VISION_CASES, NULL};
    int32_t count = 0;
    for (const struct bench_case *const *list = LISTS; *list; list++) {
        for (const struct bench_case *one = *list; one->name; one++) {
            if (fnmatch(pattern, one->name, 0) != 0)
                continue;
            count++;
            if (visit)
                visit(bench, one);
        }
    }
    return count;
}

static void describe_case(struct bench *bench, const struct bench_case *one) {
    (void)bench;
    printf("  %-18s %s\n", one->name, one->work);
}

static void run_case(struct bench *bench, const struct bench_case *one) {
    bench->name = one->name;
    one->run(bench);
    must(device_finish(&bench->gpu));
    end_case(bench);
}

static void run(struct bench *bench, const struct operands *patterns) {
    must(device_open_cuda(&bench->gpu, 0));
    if (bench->settings.coordinator) {
        serve_as_rank(bench, bench->settings.coordinator, bench->settings.model);
        return;
    }
    if (!bench->settings.once) {
        open_timing(bench);
        log_line("%s: %.0f TFLOP/s in mma.sync, %.2f TB/s in a copy", bench->gpu.name,
                 1e-6 * bench->peak_flops_per_us, 1e-6 * bench->peak_bytes_per_us);
    }
    if (patterns->count == 0)
        each_case("*", run_case, bench);
    for (int32_t i = 0; i < patterns->count; i++)
        each_case(patterns->words[i], run_case, bench);
    drop_rank();
    bench->gpu.ops->release(&bench->gpu, bench->sweep_memory);
    bench->gpu.ops->close(&bench->gpu);
}

int main(int argc, char **argv) {
    static const char *const NEVER[] = {"never", NULL};
    static struct bench bench = {
        .settings = {.overlap_from = DEFAULT_OVERLAP_ROWS,
                     .sequence_parallel_from = DEFAULT_SEQUENCE_PARALLEL_ROWS}};
    struct bench_settings *settings = &bench.settings;
    bool version = false;
    struct option_spec options[] = {
        [PRECISION_OPTIONS] = {"json", OPTION_SWITCH, &settings->json,
                               .help = "print a JSON object a line"},
        {"profile", OPTION_SWITCH, &settings->profile, .help = "also time each kind of operation"},
        {"once", OPTION_SWITCH, &settings->once,
         .help = "run each case once, untimed, for a profiler"},
        {"distinct-layers", OPTION_INTEGER, &settings->distinct_layers, "N",
         "later layers reuse weights, which saves memory and loading", 8, REAL_LAYERS, NULL},
        {"overlap-from", OPTION_INTEGER, &settings->overlap_from, "ROWS|never",
         "as for lockstep serve", 1, MAX_STEP_ROWS, NEVER},
        {"sequence-parallel-from", OPTION_INTEGER, &settings->sequence_parallel_from, "ROWS|never",
         "as for lockstep serve", 1, MAX_STEP_ROWS, NEVER},
        {"sliced-attention", OPTION_SWITCH, &settings->sliced_attention,
         .help = "as lockstep serve's --attention-layout sliced"},
        {"link-latency", OPTION_NUMBER, &settings->link_latency_us, "MICROSECONDS",
         "simulate a link: the time that any gather takes", 0, 1e5, NULL},
        {"link-bandwidth", OPTION_NUMBER, &settings->link_gbps, "GB/S",
         "simulate a link: the rate at which a rank receives", 0.1, 1e5, NULL},
        {"no-prefetch", OPTION_SWITCH, &settings->no_prefetch,
         .help = "do not fetch weights while a window waits for the simulated link"},
        {"coordinator", OPTION_TEXT, &settings->coordinator, "tcp://HOST:PORT",
         .help = "run no case, but be the one worker of a local `lockstep serve`"},
        {"model", OPTION_TEXT, &settings->model, "DIR",
         .help = "that coordinator's model, of which only the config is read"},
        {"version", OPTION_SWITCH, &version, .help = "print the version and the commit"},
        {0},
    };
    struct named_precision precision;
    precision_options(&precision, options);
    guard_output();
    struct operands patterns;
    struct status status = options_parse(options, argc, argv, &patterns);
    if (!failed(status) && patterns.wants_help) {
        puts("usage: lockstep-bench [CASE...] [FLAGS]\n\nA case may be a pattern, such as "
             "'select.*'.\n");
        options_print_help(options, stdout);
        puts("\ncases (default: all):");
        each_case("*", describe_case, NULL);
        return EXIT_SUCCESS;
    }
    if (!failed(status) && version) {
        printf("lockstep-bench %s\n", spell_version().text);
        return EXIT_SUCCESS;
    }
    for (int32_t i = 0; !failed(status) && i < patterns.count; i++)
        if (each_case(patterns.words[i], NULL, NULL) == 0)
            status = status_error(STATUS_INVALID, "there is no case \"%s\"; see --help",
                                  patterns.words[i]);
    if (!failed(status) && settings->once && settings->profile)
        status =
            status_error(STATUS_INVALID, "--once times nothing, so it cannot go with --profile");
    if (!failed(status) && !settings->coordinator != !settings->model)
        status = status_error(STATUS_INVALID, "--coordinator and --model go together");
    if (failed(status)) {
        log_line("%s", status.message);
        return EXIT_USAGE;
    }
    settings->precision = precision_from(&precision);
    run(&bench, &patterns);
    return EXIT_SUCCESS;
}
