/* The indexer's kernels. */
#include "base/alloc.h"
#include "worker/bench/sequence.h"
#include "worker/bench/timing.h"

enum { K = 512 };

struct index_work {
    struct scores_args scores;
    struct select_args select;
};

static void issue_select(struct bench *bench, void *args) {
    CALL(bench, select, args);
}

static void issue_index(struct bench *bench, void *context) {
    struct index_work *work = context;
    CALL(bench, scores, &work->scores);
    CALL(bench, select, &work->select);
}

static struct select_args random_select(struct bench *bench, int32_t rows, int32_t pools) {
    struct pool_range *ranges = allocate(rows, sizeof *ranges);
    for (int32_t row = 0; row < rows; row++)
        ranges[row].count = pools;
    struct select_args args = {.scores = case_noise(bench, NOISE_FLOAT, (size_t)rows * pools),
                               .ranges = case_copy(bench, ranges, rows * sizeof *ranges),
                               .chosen.picks = case_memory(bench, sizeof(int32_t[K]) * rows),
                               .workspace = case_memory(bench, SELECT_WORKSPACE_BYTES),
                               .rows = rows,
                               .stride = pools,
                               .k = K};
    free(ranges);
    return args;
}

static void time_index(struct bench *bench, int32_t rows, int32_t pools) {
    struct index_work work = {.select = random_select(bench, rows, pools)};
    struct batch batch = case_sequence(bench, pools * POOL_TOKENS - 1, rows);
    work.scores = (struct scores_args){
        .batch = batch,
        .rows = rows,
        .queries = case_noise(bench, NOISE_BF16, (size_t)rows * INDEX_HEADS * INDEX_DIM),
        .head_weights = case_noise(bench, NOISE_FLOAT, (size_t)rows * INDEX_HEADS),
        .ranges = work.select.ranges,
        .index_key_cache =
            case_noise(bench, NOISE_BF16, (size_t)batch.table_pages * PAGE_POOLS * INDEX_DIM),
        .scores = (float *)work.select.scores,
        .stride = pools};
    work.select.peaks = work.scores.peaks =
        case_memory(bench, sizeof(float) * rows * pools / PEAK_POOLS);
    time_and_report(bench, (struct timed_work){issue_index, &work, COLD, 0});
}

static void index_prompt(struct bench *bench) {
    time_index(bench, 512, 147456);
}

static void index_decode(struct bench *bench) {
    time_index(bench, 4, 262144);
}

static void select_prompt(struct bench *bench) {
    struct select_args args = random_select(bench, 512, 147456);
    time_and_report(bench,
                    (struct timed_work){issue_select, &args, COLD, 4.0 * args.rows * args.stride});
}

static void select_decode(struct bench *bench) {
    struct select_args args = random_select(bench, 1, 262144);
    time_and_report(bench, (struct timed_work){issue_select, &args, REPEATED, 0});
}

static void issue_merge(struct bench *bench, void *args) {
    CALL(bench, merge, args);
}

/* Scores are rounded to multiples of `grain`. */
static void time_merge(struct bench *bench, int32_t rows, int32_t parts, int32_t k, float grain) {
    int32_t count = parts * k;
    struct candidate *candidates = allocate((size_t)rows * count, sizeof *candidates);
    for (int32_t i = 0; i < rows * count; i++)
        candidates[i] =
            (struct candidate){i % count * 7, roundf(counted_normal(6, i) / grain) * grain};
    size_t row_bytes = count * sizeof *candidates;
    struct merge_args args = {
        .candidates = one_shard(case_copy(bench, candidates, row_bytes * rows), row_bytes),
        .chosen.picks = case_memory(bench, sizeof(int32_t) * rows * k),
        .rows = rows,
        .k = k};
    free(candidates);
    time_and_report(bench, (struct timed_work){issue_merge, &args, REPEATED, 0});
}

static void merge_wide(struct bench *bench) {
    time_merge(bench, 1, 8, 2048, 0x1p-20F);
}

static void merge_window(struct bench *bench) {
    time_merge(bench, 32, 4, K, 0.125F);
}

const struct bench_case INDEX_CASES[] = {
    {"index.prompt", index_prompt, "scores and select, 512 rows x 147,456 pools"},
    {"index.decode", index_decode, "scores and select, 4 rows x 262,144 pools"},
    {"select.prompt", select_prompt, "top 512, 512 rows x 147,456 scores"},
    {"select.decode", select_decode, "top 512, 1 row x 262,144 scores"},
    {"merge.wide", merge_wide, "top 2,048 of 8 x 2,048 candidates, 1 row"},
    {"merge.window", merge_window, "top 512 of 4 x 512 candidates, 32 rows, many ties"},
    {0},
};
