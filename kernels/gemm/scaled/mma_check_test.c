#include "kernels/gemm/scaled/fragments.h"
#include "kernels/testing/rig.h"

KERNEL_TEST(scaled_mmas_agree_with_their_emulations, ON_CUDA) {
    assert_ok(check_scaled_mmas(&rig->device));
}

/* This is a row of A, or a column of B, in the order of K. */
struct line {
    uint32_t words[MMA_WORDS], scales;
};

static struct line random_line(struct rig *rig, enum scaled_mma kind) {
    struct line line = {.scales = kind == MMA_MXFP8 ? 0x78787878 : 0x28282828};
    line.scales += (uint32_t)random_bits(rig) & (kind == MMA_MXFP8 ? 0x07070707 : 0x1F1F1F1F);
    for (int i = 0; i < MMA_WORDS; i++)
        line.words[i] = (uint32_t)random_bits(rig) & (kind == MMA_MXFP8 ? 0xDFDFDFDF : ~0U);
    return line;
}

static double value_at(const struct line *line, enum scaled_mma kind, int k) {
    if (kind == MMA_MXFP8)
        return ldexp(e4m3_value((uint8_t)(line->words[k / 4] >> k % 4 * 8)),
                     (int)(line->scales & 0xFF) - 127);
    return e2m1_value(line->words[k / 8] >> k % 8 * 4 & 15) *
           e4m3_value((uint8_t)(line->scales >> k / 16 * 8));
}

/* The lanes whose scales are to be ignored hold zeros there. */
static void deal_out(struct mma_trial *trial, const struct line *rows, const struct line *columns) {
    for (int32_t i = 0; i < MMA_ROWS * MMA_WORDS; i++) {
        int32_t row = i / MMA_WORDS, column = row % MMA_COLUMNS, word = i % MMA_WORDS;
        struct fragment_place a = a_word_place(row, word), b = b_word_place(column, word);
        trial->lanes[a.lane].a[a.reg] = rows[row].words[word];
        trial->lanes[b.lane].b[b.reg] = columns[column].words[word];
        trial->lanes[a_scale_lane(row)].a_scales = rows[row].scales;
        trial->lanes[b_scale_lane(column)].b_scales = columns[column].scales;
    }
}

KERNEL_TEST(scaled_mmas_multiply_operands_that_lie_as_the_fragments_say, ON_CUDA) {
    enum { SUMS = MMA_ROWS * MMA_COLUMNS };
    for (enum scaled_mma kind = 0; kind < SCALED_MMAS; kind++) {
        struct line lines[MMA_ROWS + MMA_COLUMNS], *columns = lines + MMA_ROWS;
        for (size_t i = 0; i < COUNT_OF(lines); i++)
            lines[i] = random_line(rig, kind);
        struct mma_trial trial = {.kind = kind};
        deal_out(&trial, lines, columns);
        struct mma_trial *run = put_bytes(rig, &trial, sizeof trial);
        assert_ok(device_finish(&rig->device));
        rig->device.ops->run_mma_trials(&rig->device, run, 1);
        run = get_bytes(rig, run, sizeof trial);
        float expected[SUMS], sums[SUMS], emulated[SUMS];
        for (int32_t i = 0; i < SUMS; i++) {
            int32_t row = i / MMA_COLUMNS, column = i % MMA_COLUMNS;
            double exact = 0;
            for (int k = 0; k < (kind == MMA_MXFP8 ? 32 : 64); k++)
                exact += value_at(&lines[row], kind, k) * value_at(&columns[column], kind, k);
            struct fragment_place place = sum_place(row, column);
            expected[i] = (float)exact;
            sums[i] = run->lanes[place.lane].sums[place.reg];
            emulated[i] = run->lanes[place.lane].emulated_sums[place.reg];
        }
        assert_rows_near(emulated, expected, MMA_ROWS, MMA_COLUMNS, 1e-5);
        assert_rows_near(sums, expected, MMA_ROWS, MMA_COLUMNS, 1e-5);
    }
}

static float planted_error;

/* This stands for a GPU whose last trial is off in one sum, by a share of the trial's largest. */
static void run_with_an_error(struct device *device, struct mma_trial *trials, int32_t count) {
    (void)device;
    struct mma_lane *lane = &trials[count - 1].lanes[17];
    lane->emulated_sums[2] = 1;
    lane->sums[2] = 1 + planted_error;
}

KERNEL_TEST(scaled_mmas_that_disagree_are_refused, ON_CPU) {
    static const float ERRORS[] = {1e-6F, 1e-3F, NAN};
    struct device device = rig->device;
    struct device_ops ops = *device.ops;
    ops.run_mma_trials = run_with_an_error;
    device.ops = &ops;
    for (size_t i = 0; i < COUNT_OF(ERRORS); i++) {
        planted_error = ERRORS[i];
        struct status status = check_scaled_mmas(&device);
        assert_true(failed(status) == (i > 0));
        assert_true(i == 0 || strstr(status.message, "use --activations bf16") != NULL);
    }
}
