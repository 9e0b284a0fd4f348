/* Times the disk tier at the real cache shapes, in bf16: restoring a long conversation, against
 * plainly reading its files, and what writing it costs the steps beside it. No weights are loaded.
 * A stand-in for a decode step copies device memory, since a real one is bound by memory too. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/options.h"
#include "proto/cache/cache_files.h"
#include "worker/cache/disk/pacing.h"
#include "worker/cache/disk/testing/sample_cache.h"

enum {
    REAL_LAYERS = 45,
    REAL_HEADS = 64,
    STEP_US = 25000,
    RUN_STEPS = 10,
    ROUNDS = 5,
    SWEEP_BYTES = 64 << 20
};

static const int64_t HOUR_US = 3600000000;

struct bench {
    struct device device;
    struct sample_cache sample;
    struct disk_tier *tier;
    char path[4096]; /* a new folder, which the tier's is in */
    char *sweep;
    int32_t copies; /* in a step */
};

static void must(struct status status) {
    if (!failed(status))
        return;
    log_line("%s", status.message);
    exit(EXIT_FAILURE);
}

static int64_t run_step(struct bench *bench) {
    int64_t start_us = monotonic_us();
    for (int32_t i = 0; i < bench->copies; i++)
        bench->device.ops->copy(&bench->device, bench->sweep, bench->sweep + SWEEP_BYTES,
                                SWEEP_BYTES);
    must(device_finish(&bench->device));
    return monotonic_us() - start_us;
}

/* Runs of steps with and without the tier's turns alternate, which cancels drift. An untimed step
 * lets the last writes of a run end. */
static void time_writing(struct bench *bench, int32_t most_steps) {
    bench->copies = 1;
    for (int32_t i = 0; i < 4; i++)
        bench->copies =
            (int32_t)fmax(1, round(bench->copies * (double)STEP_US / (double)run_step(bench)));
    struct disk_pacing pacing = {0};
    int64_t quiet_us = 0, writing_us = 0, turns_us = 0, steps = 0;
    disk_tier_write(bench->tier, &bench->sample.label);
    for (; steps < most_steps && disk_tier_is_busy(bench->tier); steps += RUN_STEPS) {
        for (int32_t i = 0; i < RUN_STEPS; i++)
            quiet_us += run_step(bench);
        for (int32_t i = 0; i < RUN_STEPS; i++) {
            int64_t step_us = run_step(bench), start_us = monotonic_us();
            pace_after_step(&pacing, bench->tier, step_us);
            turns_us += monotonic_us() - start_us;
            writing_us += step_us;
        }
        run_step(bench);
    }
    writing_us += turns_us;
    printf("writing: %d steps of %.2f ms, against %.2f ms without: %+.1f%%; the tier's turns took "
           "%.1f%%\n",
           (int)steps, 1e-3 * (double)writing_us / (double)steps,
           1e-3 * (double)quiet_us / (double)steps,
           100 * ((double)writing_us / (double)quiet_us - 1),
           100 * (double)turns_us / (double)writing_us);
    finish_disk_work(bench->tier, HOUR_US);
}

static double restore_s(struct bench *bench) {
    int64_t start_us = monotonic_us();
    disk_tier_fetch(bench->tier, &(struct fetch){.label = bench->sample.label});
    finish_disk_work(bench->tier, HOUR_US);
    struct cache_news news;
    disk_tier_take_news(bench->tier, true, &news);
    if (news.fetch != FETCH_DONE)
        must(status_error(STATUS_IO, "the entry could not be restored from %.400s", bench->path));
    return 1e-6 * (double)(monotonic_us() - start_us);
}

/* Each file takes one direct read, into one buffer. */
static double plain_read_s(int folder, const struct listed_file *files, size_t count) {
    enum { BUFFER_BYTES = 8 << 20 };
    char *buffer = aligned_alloc(FILE_BLOCK_BYTES, BUFFER_BYTES);
    int64_t start_us = monotonic_us();
    for (size_t i = 0; i < count; i++) {
        int file = openat(folder, cache_file_name(files[i].file).text, O_RDONLY | O_DIRECT);
        if (file < 0 || read(file, buffer, BUFFER_BYTES) != (ssize_t)files[i].bytes)
            must(status_error(STATUS_IO, "--cache-dir must allow direct reads"));
        close(file);
    }
    free(buffer);
    return 1e-6 * (double)(monotonic_us() - start_us);
}

/* The best round of each counts. The files are removed afterwards. */
static void time_restoring(struct bench *bench) {
    int parent = open(bench->path, O_RDONLY), folder = openat(parent, CACHE_FOLDER, O_RDONLY);
    struct listed_file *files;
    size_t count;
    must(cache_folder_list(folder, &files, &count));
    double plain_s = INFINITY, tier_s = INFINITY, bytes = 0;
    for (int32_t round = 0; round < ROUNDS; round++) {
        plain_s = fmin(plain_s, plain_read_s(folder, files, count));
        tier_s = fmin(tier_s, restore_s(bench));
    }
    for (size_t i = 0; i < count; i++) {
        bytes += (double)files[i].bytes;
        unlinkat(folder, cache_file_name(files[i].file).text, 0);
    }
    printf("restoring: %.2f GB in %.3f s, against %.3f s to read its %zu files: %.2f times\n",
           1e-9 * bytes, tier_s, plain_s, count, tier_s / plain_s);
    unlinkat(parent, CACHE_FOLDER, AT_REMOVEDIR);
    rmdir(bench->path);
    free(files);
    close(folder);
    close(parent);
}

int main(int argc, char **argv) {
    static const char *const DEVICES[] = {"cpu", "cuda", NULL};
    static struct bench bench;
    const char *parent = "/var/tmp";
    int32_t tokens = 100000, most_steps = 500, on_gpu = 0;
    const struct option_spec flags[] = {
        {"cache-dir", OPTION_TEXT, &parent, "DIR",
         .help = "on the disk to time (default: /var/tmp)"},
        {"device", OPTION_CHOICE, &on_gpu, NULL, "holds the cache (default: cpu)",
         .choices = DEVICES},
        {"tokens", OPTION_INTEGER, &tokens, "N", "in the conversation (default: 100000)", 64,
         1 << 20, NULL},
        {"steps", OPTION_INTEGER, &most_steps, "N", "the most to time beside writes (default: 500)",
         RUN_STEPS, 1 << 20, NULL},
        {0},
    };
    struct operands operands;
    must(options_parse(flags, argc, argv, &operands));
    if (operands.wants_help) {
        options_print_help(flags, stdout);
        return EXIT_SUCCESS;
    }
    if (on_gpu)
        must(device_open_cuda(&bench.device, 0));
    else
        device_open_cpu(&bench.device);
    snprintf(bench.path, sizeof bench.path, "%s/disk-bench-XXXXXX", parent);
    if (mkdtemp(bench.path) == NULL)
        must(status_error(STATUS_IO, "cannot make a folder in %s", parent));
    must(sample_cache_open(&bench.sample, &bench.device, REAL_LAYERS, REAL_HEADS, tokens));
    must(bench.device.ops->allocate(&bench.device, 2L * SWEEP_BYTES, (void **)&bench.sweep));
    bench.device.ops->copy(&bench.device, bench.sweep + SWEEP_BYTES,
                           bench.sample.cache.store.point_memory, SWEEP_BYTES);
    must(disk_tier_open(&bench.tier, &bench.device, &bench.sample.cache, bench.path, 1));
    disk_tier_attach(bench.tier, &bench.sample.cache, UINT64_MAX);
    finish_disk_work(bench.tier, HOUR_US);
    time_writing(&bench, most_steps);
    time_restoring(&bench);
    return EXIT_SUCCESS;
}
