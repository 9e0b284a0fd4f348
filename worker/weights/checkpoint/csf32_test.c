#include "worker/weights/checkpoint/csf32.h"

#include "base/testing.h"

/* A short last band, a last block of one column, and a second page that starts within a band. */
enum { ROWS = 160, COLUMNS = 67, TILES_ACROSS = 17, PAGES = 2, OFFSETS = 5 * 34 + PAGES };

static uint8_t scales[ROWS][COLUMNS], bases[ROWS], codes[ROWS * COLUMNS / 2];
static uint32_t page_bases[PAGES];
static uint16_t offsets[OFFSETS], exceptions[ROWS * COLUMNS];
static struct csf32 packed;

static void pack_block(int32_t top, int32_t left, int32_t *nibbles) {
    for (int32_t row = top; row < top + 32; row++) {
        for (int32_t column = left; column < left + 2 && column < COLUMNS; column++, ++*nibbles) {
            int32_t code = scales[row][column] - bases[row];
            if (code >= 0 && code < 16)
                codes[*nibbles / 2] |= code << *nibbles % 2 * 4;
            else
                exceptions[packed.exception_count++] =
                    scales[row][column] << 8 | (2 * (row - top) + column - left);
        }
    }
}

/* Tile by tile, as the format is defined. */
static void pack(void) {
    uint64_t seed = 1;
    for (int32_t row = 0; row < ROWS; row++) {
        bases[row] = row == 0 ? 240 : random_below(&seed, 241);
        for (int32_t column = 0; column < COLUMNS; column++)
            scales[row][column] = random_below(&seed, 8) == 0
                                      ? random_below(&seed, 256)
                                      : bases[row] + random_below(&seed, 16);
    }
    scales[ROWS - 1][COLUMNS - 1] = bases[ROWS - 1] ^ 128; /* an exception in the narrow block */
    memset(codes, 0, sizeof codes);
    packed = (struct csf32){ROWS, COLUMNS, 0, bases, page_bases, offsets, exceptions};
    int32_t nibbles = 0, at = 0;
    for (int32_t tile = 0; tile < 2 * TILES_ACROSS; tile++) {
        if (tile % 32 == 0) {
            page_bases[tile / 32] = 2 * packed.exception_count;
            offsets[at++] = 0;
        }
        int32_t top = tile / TILES_ACROSS * 128, left = tile % TILES_ACROSS * 4;
        for (int32_t column = left; column < left + 4 && column < COLUMNS; column += 2) {
            for (int32_t row = top; row < top + 128 && row < ROWS; row += 32) {
                pack_block(row, column, &nibbles);
                offsets[at++] = packed.exception_count - page_bases[tile / 32] / 2;
            }
        }
    }
}

TEST(restores_every_scale) {
    pack();
    assert_int_equal(csf32_pages(ROWS, COLUMNS), PAGES);
    assert_int_equal(csf32_offsets(ROWS, COLUMNS), OFFSETS);
    assert_ok(csf32_check(&packed));
    uint8_t decoded[ROWS][COLUMNS] = {0};
    csf32_decode_band(&packed, 0, codes, decoded[0]);
    csf32_decode_band(&packed, 1, codes + 128 * COLUMNS / 2, decoded[128]);
    assert_memory_equal(decoded, scales, sizeof scales);
}

#define assert_refused(damage, text)                                                               \
    (pack(), (damage), assert_fails_with(csf32_check(&packed), text))

TEST(refuses_each_inconsistency) {
    enum { SECOND_PAGE = 4 * 34 + 30 + 1 };
    assert_refused(bases[ROWS - 1] = 241, "bases has 241 for row 159");
    assert_refused(page_bases[0] = 2, "page_bases starts page 0");
    assert_refused(page_bases[1] /= 2, "page_bases starts page 1");
    assert_refused(offsets[SECOND_PAGE] = 1, "offsets does not start page 1");
    assert_refused(offsets[2] = offsets[1] - 1, "offsets falls");
    assert_refused(packed.exception_count--, "passes the last exception");
    assert_refused(packed.exception_count++, "but its blocks use");
    assert_refused(exceptions[1] = exceptions[0], "record 1 out of order");
    assert_refused(exceptions[offsets[1] - 1] = 64, "outside its block");
    assert_refused(exceptions[packed.exception_count - 1] |= 1, "outside its block");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(restores_every_scale),
        cmocka_unit_test(refuses_each_inconsistency),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
