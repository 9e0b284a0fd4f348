#include "kernels/testing/matrices.h"

enum { MERGE_FLOATS = sizeof(struct mhc_merge) / sizeof(float), ALL_ROWS = 150 };
enum place { FIRST, BETWEEN, LAST };

/* Epsilons this large, and so few rounds, show in the results. */
static const float NORM_EPS = 0.3F, HC_EPS = 0.02F;
enum { ROUNDS = 3 };

struct connection {
    struct matrix_rows fn;
    float *base, *scale, *norm;
    float *output, *streams, *merges, *input; /* before or after */
};

static struct connection random_connection(struct rig *rig, size_t hidden) {
    reseed(rig, hidden);
    struct connection c = {
        .fn = random_rows(rig, FORMAT_F32, MHC_LOGITS, MHC_STREAMS * (int32_t)hidden)};
    for (size_t i = 0; i < (size_t)c.fn.rows * c.fn.inputs; i++)
        ((float *)c.fn.values)[i] /= 32;
    c.fn.global_scale = 1;
    c.base = host_normals(rig, MHC_LOGITS, 1);
    c.scale = host_normals(rig, 3, 0.5F);
    c.norm = host_normals(rig, hidden, 1);
    c.output = host_normals(rig, ALL_ROWS * hidden, 1);
    c.streams = host_normals(rig, ALL_ROWS * hidden * MHC_STREAMS, 1);
    c.merges = host_normals(rig, (size_t)ALL_ROWS * MERGE_FLOATS, 2);
    return c;
}

/* The rows of a block's output, as ranks with these bounds would have gathered them. */
static void put_shards(struct rig *rig, const float *output, size_t rows, size_t hidden,
                       struct gathered *shards) {
    size_t element = element_bytes(rig);
    for (int32_t rank = 0; rank < shards->ranks; rank++) {
        size_t first = shards->bounds[rank] / element,
               width = shards->bounds[rank + 1] / element - first;
        float *shard = host_zeros(rig, rows * width, sizeof *shard);
        for (size_t row = 0; row < rows; row++)
            memcpy(shard + row * width, output + row * hidden + first, width * sizeof *shard);
        shards->shards[rank] = put_elements(rig, shard, rows * width);
    }
    shards->digest = zeroed(rig, sizeof *shards->digest);
}

/* With `shards`, of which it fills in the memory, the block's output comes in those. */
static struct connection connected_from(struct rig *rig, size_t hidden, struct slice rows,
                                        enum place place, struct gathered *shards) {
    struct connection c = random_connection(rig, hidden);
    struct mhc_weights weights = {put_matrix(rig, &c.fn, 1, false, (struct slice){0, MHC_LOGITS}),
                                  put_bytes(rig, c.base, sizeof(float[MHC_LOGITS])),
                                  put_bytes(rig, c.scale, sizeof(float[3]))};
    size_t first = rows.first * hidden, count = rows.count * hidden,
           merge_bytes = rows.count * sizeof(struct mhc_merge);
    void *streams = place == FIRST
                        ? poisoned_elements(rig, MHC_STREAMS * count)
                        : put_elements(rig, c.streams + MHC_STREAMS * first, MHC_STREAMS * count);
    void *merges = place == FIRST
                       ? poisoned(rig, merge_bytes)
                       : put_bytes(rig, c.merges + (size_t)rows.first * MERGE_FLOATS, merge_bytes);
    void *input = poisoned_elements(rig, count);
    if (shards)
        put_shards(rig, c.output + first, rows.count, hidden, shards);
    struct gathered whole = {
        {put_elements(rig, c.output + first, count)}, {0, hidden * element_bytes(rig)}, .ranks = 1};
    PERFORM(rig, mhc, .block_output = shards ? *shards : whole, .first = place == FIRST,
            .streams = streams, .merges = merges, .weights = place == LAST ? NULL : &weights,
            .norm_weight = put_bytes(rig, c.norm, hidden * sizeof(float)), .block_input = input,
            .rows = rows.count, .hidden = (int32_t)hidden, .sinkhorn_rounds = ROUNDS,
            .norm_eps = NORM_EPS, .hc_eps = HC_EPS);
    c.streams = get_elements(rig, streams, MHC_STREAMS * count);
    c.merges = get_bytes(rig, merges, merge_bytes);
    c.input = get_elements(rig, input, count);
    return c;
}

static struct connection connected(struct rig *rig, size_t hidden, struct slice rows,
                                   enum place place) {
    return connected_from(rig, hidden, rows, place, NULL);
}

static void exact_sinkhorn(const float *logits, float *mix) {
    double c[MHC_STREAMS][MHC_STREAMS];
    for (int i = 0; i < MHC_STREAMS * MHC_STREAMS; i++)
        c[i / MHC_STREAMS][i % MHC_STREAMS] = exp((double)logits[i]);
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        for (int line = 0; line < MHC_STREAMS; line++) {
            double sum = turn > 0 ? HC_EPS : 0;
            for (int i = 0; i < MHC_STREAMS; i++)
                sum += turn % 2 ? c[i][line] : c[line][i];
            for (int i = 0; i < MHC_STREAMS; i++) {
                double *entry = turn % 2 ? &c[i][line] : &c[line][i];
                *entry = *entry / sum + (turn == 0 ? HC_EPS : 0);
            }
        }
    }
    for (int i = 0; i < MHC_STREAMS * MHC_STREAMS; i++)
        mix[i] = (float)c[i / MHC_STREAMS][i % MHC_STREAMS];
}

static double exact_inverse_rms(const float *x, size_t count) {
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)x[i] * x[i];
    return 1 / sqrt(squares / (double)count + NORM_EPS);
}

KERNEL_TEST(mhc_merges_as_float64_does, ON_BOTH) {
    enum { HIDDEN = 256, ROWS = 5 };
    struct connection before = random_connection(rig, HIDDEN),
                      after = connected(rig, HIDDEN, (struct slice){0, ROWS}, BETWEEN);
    for (size_t row = 0; row < ROWS; row++) {
        const float *logits = before.merges + row * MERGE_FLOATS;
        float mix[MHC_STREAMS * MHC_STREAMS], merged[MHC_STREAMS][HIDDEN];
        exact_sinkhorn(logits + MHC_STREAMS, mix);
        for (size_t j = 0; j < MHC_STREAMS; j++)
            for (size_t c = 0; c < HIDDEN; c++) {
                merged[j][c] = 2 / (1 + expf(-logits[j])) * before.output[row * HIDDEN + c];
                for (size_t i = 0; i < MHC_STREAMS; i++)
                    merged[j][c] += mix[i * MHC_STREAMS + j] *
                                    before.streams[(row * MHC_STREAMS + i) * HIDDEN + c];
            }
        assert_rows_near(after.streams + row * MHC_STREAMS * HIDDEN, merged[0], MHC_STREAMS, HIDDEN,
                         rig->device.kind == DEVICE_CPU ? 1e-5 : BF16_TOLERANCE / 2);
    }
}

KERNEL_TEST(mhc_draws_from_its_streams_as_float64_does, ON_BOTH) {
    enum { HIDDEN = 256, WIDTH = MHC_STREAMS * HIDDEN };
    struct connection c = connected(rig, HIDDEN, (struct slice){0, 1}, BETWEEN);
    double logits[MHC_LOGITS] = {0};
    for (int i = 0; i < MHC_LOGITS; i++) {
        for (int k = 0; k < WIDTH; k++)
            logits[i] += (double)((const float *)c.fn.values)[i * WIDTH + k] * c.streams[k];
        logits[i] =
            logits[i] * exact_inverse_rms(c.streams, WIDTH) * c.scale[min_i32(i / MHC_STREAMS, 2)] +
            c.base[i];
    }
    float merge[MERGE_FLOATS], input[HIDDEN] = {0};
    for (int i = 0; i < MHC_STREAMS; i++) {

        for (int k = 0; k < HIDDEN; k++)
            input[k] += (float)(1 / (1 + exp(-logits[i])) + HC_EPS) * c.streams[i * HIDDEN + k];
    }
    for (int i = 0; i < MERGE_FLOATS; i++)
        merge[i] = (float)logits[MHC_STREAMS + i];
    double scale = exact_inverse_rms(input, HIDDEN);
    for (int k = 0; k < HIDDEN; k++)
        input[k] *= (float)scale * c.norm[k];
    assert_rows_near(c.merges, merge, MERGE_FLOATS / MHC_STREAMS, MHC_STREAMS, 1e-5);
    assert_rows_near(c.input, input, 1, HIDDEN,
                     rig->device.kind == DEVICE_CPU ? 1e-5 : BF16_TOLERANCE);
}

KERNEL_TEST(mhc_matches_the_reference, ON_CUDA) {
    static const int32_t SHAPES[][2] = {{128, 0}, {128, 70}, {640, 9}, {4096, 3}, {MAX_HIDDEN, 2}};
    for (size_t i = 0; i < 3 * COUNT_OF(SHAPES); i++) {
        size_t hidden = SHAPES[i / 3][0];
        struct slice rows = {0, SHAPES[i / 3][1]};
        struct connection actual = connected(rig, hidden, rows, i % 3),
                          expected = connected(rig->reference, hidden, rows, i % 3);
        assert_rows_near(actual.streams, expected.streams, (size_t)rows.count * MHC_STREAMS, hidden,
                         BF16_TOLERANCE);
        assert_rows_near(actual.merges, expected.merges, rows.count, MERGE_FLOATS, BF16_TOLERANCE);
        assert_rows_near(actual.input, expected.input, rows.count, hidden, BF16_TOLERANCE);
    }
}

KERNEL_TEST(mhc_gives_a_row_the_same_bits_in_any_batch, ON_BOTH) {
    static const struct slice SLICES[] = {{77, 1}, {3, 9}, {100, 32}};
    size_t hidden = rig->thorough ? 4096 : 384;
    struct connection whole = connected(rig, hidden, (struct slice){0, ALL_ROWS}, BETWEEN);
    for (size_t i = 0; i < COUNT_OF(SLICES); i++) {
        struct connection some = connected(rig, hidden, SLICES[i], BETWEEN);
        size_t first = SLICES[i].first, count = SLICES[i].count;
        assert_same_floats(some.streams, whole.streams + first * MHC_STREAMS * hidden,
                           count * MHC_STREAMS * hidden);
        assert_same_floats(some.merges, whole.merges + first * MERGE_FLOATS, count * MERGE_FLOATS);
        assert_same_floats(some.input, whole.input + first * hidden, count * hidden);
    }
}

/* At 640 columns a thread block has two segments, and at 384 one, so a run lies in two blocks. */
KERNEL_TEST(mhc_quantises_its_input_as_quantise_does, ON_BOTH) {
    static const int32_t SHAPES[][2] = {{128, 1}, {384, 11}, {640, 70}, {4096, 3}, {MAX_HIDDEN, 9}};
    for (size_t i = 0; i < 2 * COUNT_OF(SHAPES); i++) {
        size_t hidden = SHAPES[i / 2][0], rows = SHAPES[i / 2][1], count = rows * hidden;
        void *input = poisoned_elements(rig, count),
             *runs = poisoned(rig, count / RUN_VALUES * RUN_BYTES);
        enum dtype type = i % 2 ? DTYPE_MXFP8 : DTYPE_NVFP4_PAIR;
        struct gathered output = {
            {random_elements(rig, count, 1)}, {0, hidden * element_bytes(rig)}, .ranks = 1};
        PERFORM(rig, mhc, .block_output = output,
                .streams = random_elements(rig, MHC_STREAMS * count, 1),
                .merges = (struct mhc_merge *)random_floats(rig, rows * MERGE_FLOATS, 2),
                .norm_weight = random_floats(rig, hidden, 1), .block_input = input,
                .input_runs = runs, .run_type = type, .rows = (int32_t)rows,
                .hidden = (int32_t)hidden, .sinkhorn_rounds = ROUNDS, .norm_eps = NORM_EPS,
                .hc_eps = HC_EPS);
        assert_runs_of(rig, type, runs, get_elements(rig, input, count), count);
    }
}

KERNEL_TEST(mhc_takes_gathered_parts_as_assemble_does, ON_BOTH) {
    enum { HIDDEN = 384 };
    static const int32_t ROWS[] = {1, 11, 70};
    uint32_t element = element_bytes(rig);
    for (size_t i = 0; i < COUNT_OF(ROWS); i++) {
        struct slice rows = {0, ROWS[i]};
        struct gathered shards = {
            .bounds = {0, 112 * element, 112 * element, 208 * element, HIDDEN * element},
            .ranks = 4,
            .number = 7,
            .first_row = 3};
        struct connection whole = connected(rig, HIDDEN, rows, i),
                          gathered = connected_from(rig, HIDDEN, rows, i, &shards);
        assert_same_floats(gathered.streams, whole.streams,
                           (size_t)rows.count * MHC_STREAMS * HIDDEN);
        assert_same_floats(gathered.input, whole.input, (size_t)rows.count * HIDDEN);
        uint64_t digest = *(uint64_t *)get_bytes(rig, shards.digest, sizeof digest);
        shards.digest = zeroed(rig, sizeof digest);
        rig->device.ops->assemble(&rig->device, &(struct assemble_args){shards, NULL, rows.count});
        assert_int_equal(*(uint64_t *)get_bytes(rig, shards.digest, sizeof digest), digest);
    }
}
