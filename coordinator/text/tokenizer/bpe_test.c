#include "coordinator/text/tokenizer/bpe.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { LETTERS = 3, MERGES = 40, MAX_PIECE = 200 };

/* The definition, in quadratic time. */
static int32_t merge_slowly(const struct bpe_merge *merges, int32_t *ids, int32_t count) {
    for (int32_t rank = 0; rank < MERGES; rank++) {
        for (int32_t i = 0; i + 1 < count; i++) {
            if (ids[i] != merges[rank].left || ids[i + 1] != merges[rank].right)
                continue;
            ids[i] = merges[rank].merged;
            memmove(ids + i + 1, ids + i + 2, (size_t)(--count - i - 1) * sizeof *ids);
            rank = -1;
            break;
        }
    }
    return count;
}

static int has_pair(const struct bpe_merge *merges, int32_t count, struct bpe_merge pair) {
    for (int32_t i = 0; i < count; i++)
        if (merges[i].left == pair.left && merges[i].right == pair.right)
            return 1;
    return 0;
}

/* A merge may use a token that only a later rank makes, so merging is not in rank order. */
static void random_table(unsigned *seed, struct bpe_merge *merges, struct bpe *bpe) {
    bpe_init(bpe, MERGES);
    for (int32_t byte = 0; byte < 256; byte++)
        bpe->byte_tokens[byte] = byte;
    for (int32_t rank = 0; rank < MERGES; rank++) {
        int32_t known = LETTERS + rank / 4 + 2;
        do
            merges[rank] = (struct bpe_merge){rand_r(seed) % known, rand_r(seed) % known,
                                              LETTERS + rank, rank};
        while (has_pair(merges, rank, merges[rank]));
        bpe_add(bpe, merges[rank]);
    }
}

static void agrees_with_the_definition(void **state) {
    (void)state;
    struct bpe_scratch scratch = {0};
    int32_t merged_away = 0;
    for (unsigned round = 0; round < 2000; round++) {
        unsigned seed = round;
        struct bpe_merge merges[MERGES];
        struct bpe bpe;
        random_table(&seed, merges, &bpe);
        char piece[MAX_PIECE];
        int32_t length = 1 + rand_r(&seed) % MAX_PIECE, expected[MAX_PIECE], ids[MAX_PIECE];
        for (int32_t i = 0; i < length; i++) {
            expected[i] = rand_r(&seed) % LETTERS;
            piece[i] = (char)expected[i];
        }
        int32_t count = merge_slowly(merges, expected, length);
        assert_int_equal(bpe_encode(&bpe, &scratch, piece, length, ids), count);
        assert_memory_equal(ids, expected, (size_t)count * sizeof *ids);
        merged_away += length - count;
        bpe_free(&bpe);
    }
    assert_true(merged_away > 50000);
    bpe_scratch_free(&scratch);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_the_definition)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
