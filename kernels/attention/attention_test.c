#include "base/slice.h"
#include "kernels/testing/rig.h"

enum { TABLE_PAGES = 10, ALL_HEADS = 43, SLOT = 2 };

struct problem {
    int32_t k;
    struct slice positions, heads;
};

/* A rounded cache is plain, and holds the values of the fp8 one. */
enum cache_form { PLAIN, FP8, ROUNDED };

/* Groups differ in size, so that each has a scale of its own. */
static struct fp8_latent *round_latents(struct rig *rig, float *values, size_t tokens) {
    struct fp8_latent *latents = host_zeros(rig, tokens, sizeof *latents);
    for (size_t token = 0; token < tokens; token++, values += LATENT_DIM) {
        for (size_t c = 0; c < LATENT_DIM; c++)
            values[c] /= (float)(1 << (token + c / MXFP8_GROUP) % 5);
        mxfp8_encode(values, LATENT_DIM, latents[token].codes, latents[token].scales);
        mxfp8_decode(latents[token].codes, latents[token].scales, LATENT_DIM, values);
    }
    return latents;
}

/* The sequence's latents, with NaN past its end and in all other pages. */
static void *random_cache(struct rig *rig, int32_t tokens, enum cache_form form) {
    size_t page_values = (size_t)PAGE_TOKENS * LATENT_DIM;
    void *cache = poisoned_elements(rig, page_values * TEST_SLOTS * TABLE_PAGES);
    reseed(rig, 1);
    for (int32_t page = 0; page * PAGE_TOKENS < tokens; page++) {
        size_t count = (size_t)min_i32(PAGE_TOKENS, tokens - page * PAGE_TOKENS) * LATENT_DIM;
        size_t place = test_page(SLOT, page, TABLE_PAGES);
        float *values = host_normals(rig, count, 1);
        struct fp8_latent *coded =
            form == PLAIN ? NULL : round_latents(rig, values, count / LATENT_DIM);
        if (form == FP8)
            rig->device.ops->upload(&rig->device, (struct fp8_latent *)cache + place * PAGE_TOKENS,
                                    coded, count / LATENT_DIM * sizeof *coded);
        else
            overwrite_elements(rig, element_at(rig, cache, place * page_values), values, count);
    }
    return cache;
}

/* A position has the same queries and picks in every problem. Picks that are not to be read are
 * wild. */
static float *attended_in(struct rig *rig, struct problem p, enum cache_form form) {
    struct span span = {.slot = SLOT, .position = p.positions.first, .rows = p.positions.count};
    void *cache = random_cache(rig, span_end(&span), form);
    size_t width = (size_t)p.heads.count * LATENT_DIM, rows = span.rows;
    float *queries = host_zeros(rig, rows * width, sizeof *queries);
    int32_t *picks = host_zeros(rig, rows * p.k, sizeof *picks);
    for (size_t row = 0; row < rows; row++) {
        int32_t position = span.position + (int32_t)row, pools = finished_pools(position);
        reseed(rig, position);
        memcpy(queries + row * width,
               host_normals(rig, (size_t)ALL_HEADS * LATENT_DIM, 1.5F) +
                   (size_t)p.heads.first * LATENT_DIM,
               width * sizeof *queries);
        for (int32_t pool = 0, taken = 0; taken < p.k; pool++)
            if (pools <= p.k || random_int(rig, pools - pool) < p.k - taken)
                picks[row * p.k + taken++] = pools <= p.k ? INT32_MAX : pool;
    }
    void *io = put_elements(rig, queries, rows * width);
    PERFORM(rig, attention, .batch = make_batch(rig, &span, span.rows > 0, TABLE_PAGES),
            .queries = io, .picks = put_bytes(rig, picks, rows * p.k * sizeof *picks),
            .latent_cache = cache, .workspace = poisoned(rig, ATTENTION_WORKSPACE_BYTES),
            .heads = p.heads.count, .k = p.k,
            .latent_format = form == FP8 ? LATENTS_FP8 : LATENTS_PLAIN);
    return get_elements(rig, io, rows * width);
}

static float *attended(struct rig *rig, struct problem p) {
    return attended_in(rig, p, PLAIN);
}

KERNEL_TEST(attention_sees_the_picks_and_the_open_pool, ON_CPU) {
    (void)rig;
    static const int32_t SEEN[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 8, 9, 10, 11, 8};
    for (int32_t position = 0; position < 16; position++)
        assert_int_equal(seen_tokens(position, 2), SEEN[position]);
}

/* These reach every kernel. */
static const struct problem PROBLEMS[] = {
    {16, {0, 0}, {0, 3}},      {16, {0, 140}, {0, 5}},    {16, {250, 75}, {0, 16}},
    {48, {170, 50}, {0, 21}},  {16, {500, 40}, {0, 32}},  {16, {60, 30}, {0, 43}},
    {512, {2049, 5}, {0, 22}}, {512, {2400, 1}, {0, 16}}, {512, {0, 7}, {0, 5}},
    {512, {269, 6}, {0, 9}},   {1024, {2400, 1}, {0, 3}}};

KERNEL_TEST(attention_matches_the_reference, ON_CUDA) {
    for (const struct problem *p = PROBLEMS; p < PROBLEMS + COUNT_OF(PROBLEMS); p++)
        assert_rows_near(attended(rig, *p), attended(rig->reference, *p),
                         (size_t)p->positions.count * p->heads.count, LATENT_DIM, BF16_TOLERANCE);
}

KERNEL_TEST(attention_keeps_its_bits_for_any_rows_and_heads, ON_BOTH) {
    static const struct slice PARTS[][2] = {{{9, 1}, {42, 1}},
                                            {{0, 4}, {3, 16}},
                                            {{5, 70}, {21, 22}},
                                            {{0, 75}, {1, 11}},
                                            {{26, 12}, {5, 13}}};
    struct problem all = {
        rig->thorough ? 512 : 16, {rig->thorough ? 2020 : 40, 75}, {0, ALL_HEADS}};
    float *whole = attended(rig, all);
    for (size_t i = 0; i < COUNT_OF(PARTS); i++) {
        disguise(rig, i % DISGUISES);
        struct slice rows = PARTS[i][0], heads = PARTS[i][1];
        float *part = attended(
            rig, (struct problem){all.k, {all.positions.first + rows.first, rows.count}, heads});
        size_t width = (size_t)heads.count * LATENT_DIM;
        for (size_t row = 0; row < (size_t)rows.count; row++)
            assert_same_floats(part + row * width,
                               whole + ((rows.first + row) * ALL_HEADS + heads.first) * LATENT_DIM,
                               width);
    }
}

KERNEL_TEST(attention_over_fp8_latents_has_the_bits_of_their_values, ON_BOTH) {
    size_t count = rig->device.kind == DEVICE_CPU ? 3 : COUNT_OF(PROBLEMS);
    for (size_t i = 0; i < count * (rig->thorough ? DISGUISES : 1); i++) {
        struct problem p = PROBLEMS[i % count];
        disguise(rig, i / count);
        assert_same_floats(attended_in(rig, p, FP8), attended_in(rig, p, ROUNDED),
                           (size_t)p.positions.count * p.heads.count * LATENT_DIM);
        release_all(rig);
    }
}
