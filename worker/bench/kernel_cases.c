/* Single operations other than the indexer's. */
#include "base/alloc.h"
#include "worker/bench/sequence.h"
#include "worker/bench/timing.h"

enum { CHUNK = 2048, HIDDEN = 4096, HEADS = 32 };

#define ISSUER(name)                                                                               \
    static void issue_##name(struct bench *bench, void *args) {                                    \
        CALL(bench, name, args);                                                                   \
    }
ISSUER(attention)
ISSUER(delta)
ISSUER(gemm)
ISSUER(lookup)
ISSUER(sort)

static int32_t *random_ids(struct bench *bench, int32_t count, int32_t limit) {
    int32_t *ids = allocate(count, sizeof *ids);
    for (int32_t i = 0; i < count; i++)
        ids[i] = (int32_t)(counted_bits(7, i) % limit);
    int32_t *copy = case_copy(bench, ids, count * sizeof *ids);
    free(ids);
    return copy;
}

static void time_sort(struct bench *bench, int32_t rows) {
    enum { EXPERTS = 288 };
    int32_t picks = 8 * rows;
    struct sort_args args = {
        .expert_ids = random_ids(bench, picks, EXPERTS),
        .order = case_memory(bench, picks * sizeof(int32_t)),
        .places = case_memory(bench, picks * sizeof(int32_t)),
        .tiles = case_memory(bench, expert_tile_count(picks, EXPERTS, WIDE_TILE_ROWS) *
                                        sizeof(struct expert_tile)),
        .workspace = case_memory(bench, SORT_WORKSPACE_BYTES),
        .picks = picks,
        .experts = EXPERTS,
        .tile_rows = WIDE_TILE_ROWS};
    time_and_report(bench, (struct timed_work){issue_sort, &args, REPEATED, 0});
}

static void sort_1(struct bench *bench) {
    time_sort(bench, 1);
}

static void sort_16(struct bench *bench) {
    time_sort(bench, 16);
}

static void sort_17(struct bench *bench) {
    time_sort(bench, 17);
}

static void sort_2048(struct bench *bench) {
    time_sort(bench, 2048);
}

static void sort_32768(struct bench *bench) {
    time_sort(bench, 32768);
}

static void rows_long(struct bench *bench) {
    enum { ROWS = 16384, TABLE_ROWS = 2 * ROWS };
    int32_t *ids = distinct_numbers(ROWS, TABLE_ROWS, 8);
    struct lookup_args args = {.table = case_noise(bench, NOISE_FLOAT, (size_t)TABLE_ROWS * HIDDEN),
                               .ids = case_copy(bench, ids, ROWS * sizeof *ids),
                               .output = case_memory(bench, 2L * ROWS * HIDDEN),
                               .rows = ROWS,
                               .table_rows = TABLE_ROWS,
                               .width = HIDDEN,
                               .float_table = true};
    free(ids);
    time_and_report(bench, (struct timed_work){issue_lookup, &args, COLD, 6.0 * ROWS * HIDDEN});
}

static void rows_short(struct bench *bench) {
    enum { ROWS = 1 << 20, TABLE_ROWS = 65536 };
    struct lookup_args args = {.table = case_noise(bench, NOISE_FLOAT, TABLE_ROWS),
                               .ids = random_ids(bench, ROWS, TABLE_ROWS),
                               .output = case_memory(bench, ROWS * sizeof(float)),
                               .rows = ROWS,
                               .table_rows = TABLE_ROWS,
                               .width = 1,
                               .float_table = true,
                               .float_output = true};
    time_and_report(bench, (struct timed_work){issue_lookup, &args, REPEATED, 0});
}

static void time_dense(struct bench *bench, int32_t rows) {
    enum { OUTPUTS = 12288 };
    struct matrix matrix = {.format = FORMAT_BF16, .count = 1, .n = OUTPUTS, .k = HIDDEN};
    matrix.data = case_memory(bench, bench->gpu.ops->matrix_bytes(&matrix));
    struct matrix_store_args store = {
        .matrix = &matrix,
        .source = {.format = FORMAT_BF16,
                   .rows = OUTPUTS,
                   .inputs = HIDDEN,
                   .global_scale = 1,
                   .values = case_noise(bench, NOISE_BF16, (size_t)OUTPUTS * HIDDEN)}};
    CALL(bench, matrix_store, &store);
    must(device_finish(&bench->gpu));
    struct gemm_args args = {
        .problems = {{.matrix = &matrix,
                      .input = case_noise(bench, NOISE_BF16, (size_t)rows * HIDDEN),
                      .input_stride = HIDDEN,
                      .output = case_memory(bench, 2L * rows * OUTPUTS),
                      .output_stride = OUTPUTS}},
        .m = rows};
    time_and_report(bench, (struct timed_work){issue_gemm, &args, COLD, 0});
}

static void dense_prompt(struct bench *bench) {
    time_dense(bench, CHUNK);
}

static void dense_decode(struct bench *bench) {
    time_dense(bench, 8);
}

static void time_delta(struct bench *bench, enum delta_rule rule) {
    size_t channels = (size_t)HEADS * KDA_DIM;
    struct delta_args args = {.batch = case_sequence(bench, 0, CHUNK),
                              .rows = CHUNK,
                              .rule = rule,
                              .output_gate = case_noise(bench, NOISE_BF16, CHUNK * channels),
                              .betas = case_noise(bench, NOISE_FLOAT, (size_t)CHUNK * HEADS),
                              .beta_stride = HEADS,
                              .heads = HEADS,
                              .key_heads = HEADS,
                              .weights = {case_noise(bench, NOISE_FLOAT, 3 * channels * CONV_TAPS),
                                          case_noise(bench, NOISE_FLOAT, HEADS),
                                          case_noise(bench, NOISE_FLOAT, channels),
                                          case_noise(bench, NOISE_FLOAT, KDA_DIM)},
                              .gate_lower_bound = -5,
                              .norm_eps = 1e-5F,
                              .slots = case_memory(bench, delta_slot_bytes(HEADS, 2)),
                              .output = case_memory(bench, 2 * channels * CHUNK)};
    size_t inputs = (size_t)CHUNK * delta_width(&args);
    args.inputs = case_noise(bench, NOISE_BF16, inputs);
    time_and_report(bench, (struct timed_work){issue_delta, &args, COLD,
                                               2.0 * (double)(inputs + 2 * channels * CHUNK)});
}

static void kda_prompt(struct bench *bench) {
    time_delta(bench, RULE_KDA);
}

static void gdn_prompt(struct bench *bench) {
    time_delta(bench, RULE_GATED_DELTANET);
}

static void attention_prompt(struct bench *bench) {
    enum { K = 512, TOKENS = 32768, FIRST = TOKENS - CHUNK };
    int32_t(*picks)[K] = allocate(CHUNK, sizeof *picks);
    for (int32_t row = 0; row < CHUNK; row++) {
        int32_t pools = finished_pools(FIRST + row);
        for (int32_t pool = 0, taken = 0; taken < K; pool++)
            if (counted_bits(row, pool) % (pools - pool) < (uint64_t)(K - taken))
                picks[row][taken++] = pool;
    }
    void *latents = case_noise(bench, NOISE_BF16, (size_t)TOKENS * LATENT_DIM);
    bool is_fp8 = bench->settings.precision.kv_cache == KV_CACHE_FP8;
    if (is_fp8)
        fill_latents(&bench->gpu, latents, TOKENS, 3);
    struct attention_args args = {
        .batch = case_sequence(bench, FIRST, CHUNK),
        .queries = case_noise(bench, NOISE_BF16, (size_t)CHUNK * HEADS * LATENT_DIM),
        .picks = case_copy(bench, picks, CHUNK * sizeof *picks),
        .latent_cache = latents,
        .latent_format = is_fp8 ? LATENTS_FP8 : LATENTS_PLAIN,
        .heads = HEADS,
        .k = K};
    free(picks);
    time_and_report(bench, (struct timed_work){issue_attention, &args, COLD, 0});
}

const struct bench_case KERNEL_CASES[] = {
    {"sort.1", sort_1, "1 row x 8 picks into 288 experts"},
    {"sort.16", sort_16, "16 rows: the most for the simple kernel"},
    {"sort.17", sort_17, "17 rows: the fewest for the counting sort"},
    {"sort.2048", sort_2048, "2,048 rows x 8 picks into 288 experts"},
    {"sort.32768", sort_32768, "32,768 rows x 8 picks into 288 experts"},
    {"rows.long", rows_long, "gather 16,384 distinct rows of 4,096, float32 to bf16"},
    {"rows.short", rows_short, "gather 1,048,576 rows of 1 float32 from 65,536"},
    {"dense.prompt", dense_prompt, "bf16, 2,048 x 4,096 x 12,288"},
    {"dense.decode", dense_decode, "bf16, 8 x 4,096 x 12,288"},
    {"kda.prompt", kda_prompt, "2,048 tokens, 32 heads, from convolution to output norm"},
    {"gdn.prompt", gdn_prompt, "the same with one gate a head"},
    {"attention.prompt", attention_prompt, "2,048 rows x 32 heads x 2,048 latents of 32,768"},
    {0},
};
