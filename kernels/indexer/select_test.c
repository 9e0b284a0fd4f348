#include <stdlib.h>

#include "kernels/testing/shards.h"

enum pattern {
    RANDOM,
    TIED,
    NARROW,
    EQUAL,
    ZEROS,
    SPECIAL,
    RISING,
    FALLING,
    PERIODIC,
    CLUSTERED,
    PATTERNS
};

static float patterned(struct rig *rig, enum pattern pattern, int32_t i, int32_t count) {
    static const uint32_t SPECIALS[] = {0x7F800000, 0xFF800000, 0x7FC00000, 0xFFC00000, 0x7FFFFFFF,
                                        0xFFFFFFFF, 0,          0x80000000, 1};
    uint64_t bits = random_bits(rig);
    float normal = counted_normal(bits, 0);
    switch (pattern) {
    case TIED:
        return roundf(2 * normal);
    case NARROW:
        return bits_float(float_bits(-1.5F) + bits % 37);
    case EQUAL:
        return -3;
    case ZEROS:
        return bits % 1000 == 0 ? 0.0F : -0.0F;
    case SPECIAL:
        return bits % 300 < (count < 5000 ? 200U : 1U)
                   ? bits_float(SPECIALS[bits / 300 % COUNT_OF(SPECIALS)])
                   : normal;
    case RISING:
        return (float)i;
    case FALLING:
        return (float)-i;
    case PERIODIC:
        return i % max_i32(count / 512, 1) < 4 ? 10 + normal : normal;
    case CLUSTERED:
        return abs(i - count / 3) < 300 ? 10 + normal : normal;
    default:
        return normal;
    }
}

/* States the order apart from order_key(). */
static int64_t signed_magnitude(float score) {
    int64_t magnitude = float_bits(score) & 0x7FFFFFFF;
    return signbit(score) ? -1 - magnitude : magnitude;
}

static int by_pool(const void *a, const void *b) {
    return ((const struct candidate *)a)->pool - ((const struct candidate *)b)->pool;
}

static int by_merit(const void *a, const void *b) {
    int64_t lead = signed_magnitude(((const struct candidate *)a)->score) -
                   signed_magnitude(((const struct candidate *)b)->score);
    return lead != 0 ? (lead < 0) - (lead > 0) : by_pool(a, b);
}

/* Sorts `entries`, and writes the k best. */
static void sorted_choice(struct candidate *entries, int32_t count, int32_t k,
                          struct candidate *best) {
    qsort(entries, count, sizeof *entries, by_merit);
    qsort(entries, min_i32(count, k), sizeof *entries, by_pool);
    for (int32_t i = 0; i < k; i++)
        best[i] = i < count ? entries[i] : (struct candidate){NO_POOL, 0};
}

struct trial {
    struct select_args args;
    struct candidate *expected; /* [rows][k] */
};

static float *put_peaks(struct rig *rig, const float *scores, size_t count) {
    float *peaks = host_zeros(rig, count / PEAK_POOLS, sizeof *peaks);
    for (size_t i = 0; i < count; i++)
        if (i % PEAK_POOLS == 0 || isnan(scores[i]) || scores[i] > peaks[i / PEAK_POOLS])
            peaks[i / PEAK_POOLS] = scores[i];
    return put_bytes(rig, peaks, count / PEAK_POOLS * sizeof *peaks);
}

/* Row r has pattern r modulo PATTERNS, from `first_pattern` on. Rows past the first round repeat
 * it. Whatever lies past a row's range would win if it were read. */
static struct trial make_trial(struct rig *rig, int32_t rows, int32_t count, int32_t k,
                               int32_t first_pattern) {
    size_t stride = round_up(max_i32(count, 1), PAGE_POOLS);
    float *scores = host_zeros(rig, rows * stride, sizeof *scores);
    struct pool_range *ranges = host_zeros(rig, rows, sizeof *ranges);
    struct candidate *entries = host_zeros(rig, count, sizeof *entries);
    struct candidate *expected = host_zeros(rig, (size_t)rows * k, sizeof *expected);
    for (size_t row = 0; row < (size_t)rows; row++) {
        ranges[row] = (struct pool_range){(int32_t)(row % PATTERNS % 2) * 5 * PAGE_POOLS, count};
        if (row >= PATTERNS) {
            memcpy(scores + row * stride, scores + (row - PATTERNS) * stride,
                   stride * sizeof *scores);
            memcpy(expected + row * k, expected + (row - PATTERNS) * k, k * sizeof *expected);
            continue;
        }
        for (int32_t i = 0; i < (int32_t)stride; i++)
            scores[row * stride + i] =
                i < count ? patterned(rig, (first_pattern + row) % PATTERNS, i, count) : NAN;
        for (int32_t i = 0; i < count; i++)
            entries[i] = (struct candidate){ranges[row].first + i, scores[row * stride + i]};
        sorted_choice(entries, count, k, expected + row * k);
    }
    return (struct trial){{.peaks = put_peaks(rig, scores, rows * stride),
                           .scores = put_bytes(rig, scores, rows * stride * sizeof *scores),
                           .ranges = put_bytes(rig, ranges, rows * sizeof *ranges),
                           .chosen.candidates = poisoned(rig, sizeof *expected * rows * k),
                           .workspace = poisoned(rig, SELECT_WORKSPACE_BYTES),
                           .rows = rows,
                           .stride = (int32_t)stride,
                           .k = k},
                          expected};
}

static void check_chosen(struct rig *rig, struct chosen chosen, const struct candidate *expected,
                         int32_t rows, int32_t k) {
    size_t count = (size_t)rows * k;
    assert_ok(device_finish(&rig->device));
    const void *written =
        chosen.picks ? get_bytes(rig, chosen.picks, count * sizeof *chosen.picks)
                     : get_bytes(rig, chosen.candidates, count * sizeof *chosen.candidates);
    for (size_t i = 0; i < count; i++) {
        struct candidate got =
            chosen.picks ? (struct candidate){((const int32_t *)written)[i], expected[i].score}
                         : ((const struct candidate *)written)[i];
        if (got.pool != expected[i].pool || float_bits(got.score) != float_bits(expected[i].score))
            fail_msg("choice %zu of %d in row %zu of %d is pool %d (%a), not %d (%a)", i % k, k,
                     i / k, rows, got.pool, got.score, expected[i].pool, expected[i].score);
    }
}

/* Few rows and many take other kernels, and each runs with peaks and without. */
static void try_select(struct rig *rig, int32_t count, int32_t k) {
    static const int32_t ROWS[] = {PATTERNS, 3, WIDE_SELECT_ROWS + 1, WIDE_SELECT_ROWS + 1};
    struct trial trial = make_trial(
        rig, rig->device.kind == DEVICE_CPU ? PATTERNS : WIDE_SELECT_ROWS + 1, count, k, count);
    for (size_t i = 0; i < COUNT_OF(ROWS); i++) {
        struct select_args args = trial.args;
        args.rows = min_i32(ROWS[i], args.rows);
        args.peaks = i % 2 ? args.peaks : NULL;
        args.chosen =
            i == 0 ? (struct chosen){.picks = poisoned(rig, sizeof(int32_t) * args.rows * k)}
                   : (struct chosen){.candidates =
                                         poisoned(rig, sizeof(struct candidate) * args.rows * k)};
        rig->device.ops->select(&rig->device, &args);
        check_chosen(rig, args.chosen, trial.expected, args.rows, k);
    }
    release_all(rig);
}

KERNEL_TEST(select_equals_a_sort_around_k, ON_BOTH) {
    static const int32_t KS[] = {16, 512, MAX_PICKS};
    for (size_t i = 0; i < COUNT_OF(KS); i++) {
        for (int32_t count = 0; count <= 1; count++)
            try_select(rig, count, KS[i]);
        for (int32_t count = KS[i] - 1; count <= KS[i] + 2; count++)
            try_select(rig, count, KS[i]);
    }
}

KERNEL_TEST(select_equals_a_sort_at_every_size, ON_BOTH) {
    static const int32_t COUNTS[] = {2049,  4609,  8192,  16385, 40001,  4096,   8193,
                                     16384, 65535, 65536, 65537, 147456, 262143, 262144};
    for (size_t i = 0; i < (rig->thorough ? COUNT_OF(COUNTS) : 5); i++)
        try_select(rig, COUNTS[i], 512);
    try_select(rig, 20000, 16);
    try_select(rig, rig->thorough ? 262144 : 20000, MAX_PICKS);
}

/* One stride serves a batch's longest row, so the others end early in it. */
KERNEL_TEST(select_takes_short_rows_beside_long_ones, ON_CUDA) {
    static const int32_t COUNTS[] = {0, 1, 511, 513, 5000, 17000, 40000};
    for (int32_t round = 0; round < 4; round++) {
        int32_t rows = round < 2 ? COUNT_OF(COUNTS) : 2 * WIDE_SELECT_ROWS;
        struct pool_range *ranges = host_zeros(rig, rows, sizeof *ranges);
        for (int32_t row = 0; row < rows; row++)
            ranges[row].count = COUNTS[row % COUNT_OF(COUNTS)];
        struct rig *rigs[] = {rig->reference, rig};
        struct trial trials[2];
        for (size_t i = 0; i < 2; i++) {
            reseed(rigs[i], 2);
            trials[i] = make_trial(rigs[i], rows, 40000, 512, 0);
            trials[i].args.peaks = round % 2 ? trials[i].args.peaks : NULL;
            trials[i].args.ranges = put_bytes(rigs[i], ranges, rows * sizeof *ranges);
            rigs[i]->device.ops->select(&rigs[i]->device, &trials[i].args);
        }
        check_chosen(rig, trials[1].args.chosen, trials[0].args.chosen.candidates, rows, 512);
    }
}

struct merge_trial {
    struct merge_args args;
    struct candidate *expected;
};

/* `valid` candidates are dealt to the fronts of the parts, in random numbers. */
static struct merge_trial make_merge(struct rig *rig, int32_t parts, int32_t k, int32_t valid) {
    int32_t count = parts * k;
    struct candidate *all = host_zeros(rig, (size_t)PATTERNS * count, sizeof *all);
    struct candidate *entries = host_zeros(rig, valid, sizeof *entries),
                     *expected = host_zeros(rig, (size_t)PATTERNS * k, sizeof *expected);
    for (int32_t row = 0; row < PATTERNS; row++) {
        for (int32_t part = 0, dealt = 0; part < parts; part++) {
            int32_t least = max_i32(valid - dealt - (parts - part - 1) * k, 0);
            int32_t size = least + random_int(rig, min_i32(k, valid - dealt) - least + 1);
            for (int32_t i = 0, at = part * k; i < k; i++, at++) {
                struct candidate *candidate = &all[row * count + at];
                *candidate = (struct candidate){NO_POOL, 0};
                if (i < size)
                    entries[dealt++] = *candidate = (struct candidate){
                        16 * at + random_int(rig, 16), patterned(rig, row, at, count)};
            }
        }
        sorted_choice(entries, valid, k, expected + (size_t)row * k);
    }
    return (struct merge_trial){
        {.candidates =
             put_uneven_shards(rig, all, PATTERNS, count * sizeof *all, min_i32(parts, MAX_RANKS)),
         .chosen.candidates = poisoned(rig, sizeof *all * PATTERNS * k),
         .rows = PATTERNS,
         .k = k},
        expected};
}

KERNEL_TEST(merge_equals_a_sort, ON_BOTH) {
    static const int32_t SHAPES[][2] = {{1, 16},  {3, 16},        {2, 512},
                                        {4, 512}, {3, MAX_PICKS}, {8, MAX_PICKS}};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        int32_t parts = SHAPES[i][0], k = SHAPES[i][1],
                valids[] = {0, 1, k - 1, k, k + 1, k + 2, parts * k};
        for (size_t j = 0; j < COUNT_OF(valids); j++) {
            struct merge_trial trial = make_merge(rig, parts, k, min_i32(valids[j], parts * k));
            if (j % 2)
                trial.args.chosen =
                    (struct chosen){.picks = poisoned(rig, sizeof(int32_t) * PATTERNS * k)};
            rig->device.ops->merge(&rig->device, &trial.args);
            check_chosen(rig, trial.args.chosen, trial.expected, PATTERNS, k);
            assert_digested(rig, trial.args.candidates, PATTERNS);
        }
    }
}

struct replayed {
    struct trial selects[4];
    struct merge_trial merge;
    uint64_t *digest;
    void *copy;
};

/* Adds the result to the digest, and overwrites it so that the next replay must write it again. */
static void digest_and_spoil(struct device *device, const struct replayed *work,
                             struct candidate *result, int32_t count) {
    struct gathered input = {{result}, {0, count * sizeof *result}, 1, .digest = work->digest};
    struct assemble_args args = {input, work->copy, 1};
    device->ops->assemble(device, &args);
    args.input.shards[0] = work->selects[0].args.scores;
    args.whole = result;
    device->ops->assemble(device, &args);
}

static void issue_all(struct device *device, const struct replayed *work) {
    for (const struct trial *trial = work->selects; trial < work->selects + COUNT_OF(work->selects);
         trial++) {
        device->ops->select(device, &trial->args);
        digest_and_spoil(device, work, trial->args.chosen.candidates,
                         trial->args.rows * trial->args.k);
    }
    device->ops->merge(device, &work->merge.args);
    digest_and_spoil(device, work, work->merge.args.chosen.candidates,
                     PATTERNS * work->merge.args.k);
}

KERNEL_TEST(select_and_merge_hold_over_graph_replays, ON_CUDA) {
    struct replayed work = {.digest = zeroed(rig, sizeof *work.digest),
                            .copy = zeroed(rig, 1 << 20)};
    work.selects[0] = make_trial(rig, PATTERNS, rig->thorough ? 262144 : 30000, 512, 0);
    work.selects[1] = make_trial(rig, WIDE_SELECT_ROWS + 1, 20000, 512, 0);
    work.selects[2] = make_trial(rig, PATTERNS, 3000, 512, 0);
    work.selects[3] = make_trial(rig, PATTERNS, 40000, 512, 0);
    work.selects[0].args.peaks = work.selects[1].args.peaks = NULL;
    work.merge = make_merge(rig, 8, MAX_PICKS, 8 * MAX_PICKS);
    for (struct trial *trial = work.selects; trial < work.selects + COUNT_OF(work.selects);
         trial++) {
        trial->args.workspace = work.selects[0].args.workspace;
        rig->device.ops->select(&rig->device, &trial->args);
        check_chosen(rig, trial->args.chosen, trial->expected, trial->args.rows, trial->args.k);
    }
    issue_all(&rig->device, &work);
    uint64_t once = *(uint64_t *)get_bytes(rig, work.digest, sizeof once),
             replays = rig->thorough ? 10000 : 2;
    const struct device_ops *ops = rig->device.ops;
    ops->begin_graph(&rig->device);
    issue_all(&rig->device, &work);
    void *graph = ops->end_graph(&rig->device);
    for (uint64_t replay = 0; replay < replays; replay++)
        ops->replay_graph(&rig->device, graph);
    assert_ok(device_finish(&rig->device));
    ops->release_graph(&rig->device, graph);
    assert_int_equal(*(uint64_t *)get_bytes(rig, work.digest, sizeof once), once * (1 + replays));
}
