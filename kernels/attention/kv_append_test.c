#include "kernels/testing/rig.h"

enum { TABLE_PAGES = 2, TOKENS = 300, POOLS = TOKENS / POOL_TOKENS, Q_RANK = 384, SLOT = 1 };
enum { STRIDE = LATENT_DIM + POOL_INPUT_WIDTH + 8 };
static const float NORM_EPS = 0.2F;

/* One sequence in host memory, in order: the operation's inputs, then its results. */
struct sequence {
    struct kv_append_weights weights;
    float *queries, *latents, *pool_inputs;
    float *normed_queries, *cached_latents, *pools;
};

/* The keys are so small that their norm's epsilon matters. */
static struct sequence random_sequence(struct rig *rig) {
    reseed(rig, 1);
    struct sequence s = {0};
    s.weights.query_norm = host_normals(rig, Q_RANK, 1);
    s.weights.latent_norm = host_normals(rig, LATENT_DIM, 1);
    s.weights.key_norm = host_normals(rig, INDEX_DIM, 1);
    s.weights.key_bias = host_normals(rig, INDEX_DIM, 0.2F);
    s.weights.position_bias = host_normals(rig, (size_t)POOL_TOKENS * INDEX_DIM, 1);
    s.queries = host_normals(rig, (size_t)TOKENS * Q_RANK, 1);
    s.latents = host_normals(rig, (size_t)TOKENS * LATENT_DIM, 1);
    s.pool_inputs = host_normals(rig, (size_t)TOKENS * POOL_INPUT_WIDTH, 1);
    for (size_t i = 0; i < (size_t)TOKENS * POOL_INPUT_WIDTH; i++)
        s.pool_inputs[i] /= i % POOL_INPUT_WIDTH < INDEX_DIM ? 1024 : 1;
    return s;
}

static float *read_pages(struct rig *rig, void *cache, size_t page_values) {
    float *values = host_zeros(rig, TABLE_PAGES * page_values, sizeof *values);
    for (int32_t i = 0; i < TABLE_PAGES; i++)
        memcpy(values + i * page_values,
               get_elements(rig,
                            element_at(rig, cache, test_page(SLOT, i, TABLE_PAGES) * page_values),
                            page_values),
               page_values * sizeof *values);
    return values;
}

static struct kv_append_args empty_caches(struct rig *rig,
                                          const struct kv_append_weights *weights) {
    size_t pages = (size_t)TEST_SLOTS * TABLE_PAGES,
           slot_bytes = pool_tail_bytes(element_bytes(rig));
    return (struct kv_append_args){
        .input_stride = STRIDE,
        .q_rank = Q_RANK,
        .norm_eps = NORM_EPS,
        .weights = {put_bytes(rig, weights->query_norm, sizeof(float[Q_RANK])),
                    put_bytes(rig, weights->latent_norm, sizeof(float[LATENT_DIM])),
                    put_bytes(rig, weights->key_norm, sizeof(float[INDEX_DIM])),
                    put_bytes(rig, weights->key_bias, sizeof(float[INDEX_DIM])),
                    put_bytes(rig, weights->position_bias, sizeof(float[POOL_TOKENS][INDEX_DIM]))},
        .latent_cache = poisoned_elements(rig, pages * PAGE_TOKENS * LATENT_DIM),
        .index_key_cache = poisoned_elements(rig, pages * PAGE_POOLS * INDEX_DIM),
        .slots = poisoned(rig, TEST_SLOTS * slot_bytes),
        .slot_stride_bytes = slot_bytes};
}

/* Each row holds a latent, then a pool's inputs, then zeros. */
static void *put_inputs(struct rig *rig, const struct sequence *s) {
    float *rows = host_zeros(rig, (size_t)TOKENS * STRIDE, sizeof *rows);
    for (size_t t = 0; t < TOKENS; t++) {
        memcpy(rows + t * STRIDE, s->latents + t * LATENT_DIM, sizeof(float[LATENT_DIM]));
        memcpy(rows + t * STRIDE + LATENT_DIM, s->pool_inputs + t * POOL_INPUT_WIDTH,
               sizeof(float[POOL_INPUT_WIDTH]));
    }
    return put_elements(rig, rows, (size_t)TOKENS * STRIDE);
}

/* In steps of `most` rows; or if `rejecting`, of up to that many, each after a step of wrong rows.
 */
static struct sequence appended(struct rig *rig, int32_t most, bool rejecting) {
    struct sequence s = random_sequence(rig);
    struct kv_append_args args = empty_caches(rig, &s.weights);
    void *queries = put_elements(rig, s.queries, (size_t)TOKENS * Q_RANK);
    void *inputs = put_inputs(rig, &s), *wrong = random_elements(rig, (size_t)TOKENS * STRIDE, 1);
    for (int32_t position = 0, rows; position < TOKENS; position += rows) {
        rows = min_i32(rejecting ? 1 + random_int(rig, most) : most, TOKENS - position);
        for (int real = !rejecting; real <= 1; real++) {
            struct span span = {.slot = SLOT,
                                .position = position,
                                .rows = real ? rows : most,
                                .state_to = (position + (rejecting ? 0 : rows)) / DELTA_CHUNK *
                                            DELTA_CHUNK};
            args.batch = make_batch(rig, &span, 1, TABLE_PAGES);
            args.low_queries = real ? element_at(rig, queries, (size_t)position * Q_RANK)
                                    : poisoned_elements(rig, (size_t)most * Q_RANK);
            args.query_rows = span.rows;
            void *first = real ? element_at(rig, inputs, (size_t)position * STRIDE) : wrong;
            args.latents = first;
            args.pool_inputs = element_at(rig, first, LATENT_DIM);
            rig->device.ops->kv_append(&rig->device, &args);
        }
    }
    assert_ok(device_finish(&rig->device));
    s.normed_queries = get_elements(rig, queries, (size_t)TOKENS * Q_RANK);
    s.cached_latents = read_pages(rig, args.latent_cache, (size_t)PAGE_TOKENS * LATENT_DIM);
    s.pools = read_pages(rig, args.index_key_cache, (size_t)PAGE_POOLS * INDEX_DIM);
    return s;
}

static void exact_norm(float *out, const float *x, const float *weight, size_t length, bool centred,
                       double eps) {
    double mean = 0, squares = 0;
    for (size_t c = 0; c < length && centred; c++)
        mean += x[c] / (double)length;
    for (size_t c = 0; c < length; c++)
        squares += (x[c] - mean) * (x[c] - mean);
    for (size_t c = 0; c < length; c++)
        out[c] = (float)(weight[c] * (x[c] - mean) / sqrt(squares / (double)length + eps));
}

KERNEL_TEST(kv_append_follows_float64, ON_BOTH) {
    struct sequence s = appended(rig, TOKENS, false);
    double tolerance = rig->device.kind == DEVICE_CPU ? 1e-5 : BF16_TOLERANCE;
    for (size_t pool = 0; pool < POOLS; pool++) {
        float row[LATENT_DIM], sums[INDEX_DIM] = {0}, totals[INDEX_DIM] = {0};
        for (size_t t = pool * POOL_TOKENS; t < (pool + 1) * POOL_TOKENS; t++) {
            exact_norm(row, s.queries + t * Q_RANK, s.weights.query_norm, Q_RANK, false, NORM_EPS);
            assert_rows_near(s.normed_queries + t * Q_RANK, row, 1, Q_RANK, tolerance);
            exact_norm(row, s.latents + t * LATENT_DIM, s.weights.latent_norm, LATENT_DIM, false,
                       NORM_EPS);
            assert_rows_near(s.cached_latents + t * LATENT_DIM, row, 1, LATENT_DIM, tolerance);
            const float *key = s.pool_inputs + t * POOL_INPUT_WIDTH;
            exact_norm(row, key, s.weights.key_norm, INDEX_DIM, true, 1e-6);
            for (size_t c = 0; c < INDEX_DIM; c++) {
                float share = expf(key[INDEX_DIM + c] +
                                   s.weights.position_bias[t % POOL_TOKENS * INDEX_DIM + c]);
                sums[c] += share * (row[c] + s.weights.key_bias[c]);
                totals[c] += share;
            }
        }
        for (size_t c = 0; c < INDEX_DIM; c++)
            sums[c] /= totals[c];
        assert_rows_near(s.pools + pool * INDEX_DIM, sums, 1, INDEX_DIM, tolerance);
    }
    assert_true(isnan(s.pools[(size_t)POOLS * INDEX_DIM]));
}

KERNEL_TEST(kv_append_matches_the_reference, ON_CUDA) {
    struct sequence actual = appended(rig, 50, false),
                    expected = appended(rig->reference, 50, false);
    assert_rows_near(actual.normed_queries, expected.normed_queries, TOKENS, Q_RANK,
                     BF16_TOLERANCE);
    assert_rows_near(actual.cached_latents, expected.cached_latents, TOKENS, LATENT_DIM,
                     BF16_TOLERANCE);
    assert_rows_near(actual.pools, expected.pools, POOLS, INDEX_DIM, BF16_TOLERANCE);
}

KERNEL_TEST(kv_append_gives_the_same_bits_in_any_steps_and_after_rejected_rows, ON_BOTH) {
    static const int32_t STEPS[][2] = {{1, false}, {7, false}, {131, false}, {5, true}, {32, true}};
    struct sequence whole = appended(rig, TOKENS, false);
    for (size_t i = 0; i < COUNT_OF(STEPS); i++) {
        struct sequence stepped = appended(rig, STEPS[i][0], STEPS[i][1]);
        assert_same_floats(stepped.normed_queries, whole.normed_queries, (size_t)TOKENS * Q_RANK);
        assert_same_floats(stepped.cached_latents, whole.cached_latents,
                           (size_t)TOKENS * LATENT_DIM);
        assert_same_floats(stepped.pools, whole.pools, (size_t)POOLS * INDEX_DIM);
    }
}

KERNEL_TEST(kv_append_normalises_only_the_query_rows, ON_BOTH) {
    struct sequence all = appended(rig, TOKENS, false);
    for (size_t rows = 0; rows < TOKENS; rows += 170) {
        struct kv_append_args args = empty_caches(rig, &all.weights);
        void *inputs = put_inputs(rig, &all);
        args.batch = make_batch(rig,
                                &(struct span){.slot = SLOT,
                                               .rows = TOKENS,
                                               .state_to = TOKENS / DELTA_CHUNK * DELTA_CHUNK},
                                1, TABLE_PAGES);
        args.low_queries = put_elements(rig, all.queries, (size_t)TOKENS * Q_RANK);
        args.latents = inputs;
        args.pool_inputs = element_at(rig, inputs, LATENT_DIM);
        args.query_rows = (int32_t)rows;
        assert_ok(device_finish(&rig->device));
        rig->device.ops->kv_append(&rig->device, &args);
        float *queries = get_elements(rig, args.low_queries, (size_t)TOKENS * Q_RANK);
        assert_same_floats(queries, all.normed_queries, rows * Q_RANK);
        assert_same_floats(queries + rows * Q_RANK, all.queries + rows * Q_RANK,
                           (TOKENS - rows) * Q_RANK);
        assert_same_floats(read_pages(rig, args.latent_cache, (size_t)PAGE_TOKENS * LATENT_DIM),
                           all.cached_latents, (size_t)TOKENS * LATENT_DIM);
    }
}

/* The norm's weights make groups of zeros, of outliers and of tiny values, and one token has a NaN.
 */
KERNEL_TEST(kv_append_quantises_the_plain_latents_byte_for_byte, ON_BOTH) {
    static const float GAINS[] = {0, 1e4F, 1e-20F, 1e-35F, 1e6F};
    struct sequence s = random_sequence(rig);
    for (size_t c = 0; c < COUNT_OF(GAINS) * MXFP8_GROUP; c++)
        s.weights.latent_norm[c] *= GAINS[c / MXFP8_GROUP];
    s.weights.latent_norm[LATENT_DIM - 3] = 1e4F;
    s.latents[(size_t)7 * LATENT_DIM] = NAN;
    void *caches[2], *inputs = put_inputs(rig, &s);
    for (enum latent_format format = LATENTS_PLAIN; format <= LATENTS_FP8; format++) {
        struct kv_append_args args = empty_caches(rig, &s.weights);
        struct span span = {
            .slot = SLOT, .rows = TOKENS, .state_to = TOKENS / DELTA_CHUNK * DELTA_CHUNK};
        args.batch = make_batch(rig, &span, 1, TABLE_PAGES);
        args.latents = inputs;
        args.pool_inputs = element_at(rig, inputs, LATENT_DIM);
        args.latent_format = format;
        assert_ok(device_finish(&rig->device));
        rig->device.ops->kv_append(&rig->device, &args);
        caches[format] = args.latent_cache;
    }
    const float *plain = read_pages(rig, caches[LATENTS_PLAIN], (size_t)PAGE_TOKENS * LATENT_DIM);
    const struct fp8_latent *coded = get_bytes(
        rig, caches[LATENTS_FP8], sizeof(struct fp8_latent[TEST_SLOTS * TABLE_PAGES][PAGE_TOKENS]));
    for (int32_t t = 0; t < TOKENS; t++) {
        struct fp8_latent expected;
        mxfp8_encode(plain + (size_t)t * LATENT_DIM, LATENT_DIM, expected.codes, expected.scales);
        size_t page = test_page(SLOT, t / PAGE_TOKENS, TABLE_PAGES);
        assert_true(
            memcmp(&coded[page * PAGE_TOKENS + t % PAGE_TOKENS], &expected, sizeof expected) == 0);
        assert_true((expected.scales[0] == MXFP8_NAN_SCALE) == (t == 7));
    }
}
