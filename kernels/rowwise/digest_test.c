#include "kernels/testing/rig.h"

static uint64_t *random_words(struct rig *rig, size_t bytes) {
    uint64_t *words = host_zeros(rig, bytes, 1);
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = random_bits(rig);
    return words;
}

static uint64_t digest_alone(struct rig *rig, const void *words, size_t bytes, int32_t number,
                             int32_t first_row) {
    uint64_t *digest = zeroed(rig, sizeof *digest);
    PERFORM(rig, digest, {{put_bytes(rig, words, bytes), bytes, digest, number}}, first_row);
    return *(uint64_t *)get_bytes(rig, digest, sizeof *digest);
}

KERNEL_TEST(digest_adds_to_each_range_what_assemble_would, ON_BOTH) {
    static const uint32_t BYTES[MAX_DIGEST_RANGES] = {0, 16, 3000016, 0, 32768, 32784, 700000, 0};
    enum { FIRST_ROW = 77 };
    uint64_t *expected = random_words(rig, sizeof(uint64_t[MAX_DIGEST_RANGES])),
             before[MAX_DIGEST_RANGES];
    memcpy(before, expected, sizeof before);
    struct digest_args args = {.first_row = FIRST_ROW};
    for (int32_t i = 0; i < MAX_DIGEST_RANGES; i++) {
        const uint64_t *words = random_words(rig, BYTES[i]);
        struct gathered whole = {{words}, {0, BYTES[i]}, 1, 5 + i, FIRST_ROW, &expected[i]};
        PERFORM(rig->reference, assemble, whole, NULL, 1);
        if (BYTES[i] > 0)
            args.ranges[i] = (struct digest_range){put_bytes(rig, words, BYTES[i]), BYTES[i], NULL,
                                                   whole.number};
    }
    for (size_t number = 0; number < DISGUISES; number++) {
        uint64_t *digests = put_bytes(rig, before, sizeof before);
        for (int32_t i = 0; i < MAX_DIGEST_RANGES; i++)
            args.ranges[i].digest = digests + i;
        disguise(rig, number);
        assert_ok(device_finish(&rig->device));
        rig->device.ops->digest(&rig->device, &args);
        PERFORM(rig, digest, .first_row = 0);
        assert_memory_equal(get_bytes(rig, digests, sizeof before), expected, sizeof before);
    }
}

KERNEL_TEST(digest_sees_a_flipped_bit_a_moved_word_and_another_key, ON_BOTH) {
    enum { WORDS = 5002, BYTES = WORDS * 8 };
    uint64_t *words = random_words(rig, BYTES), digest = digest_alone(rig, words, BYTES, 1, 0);
    assert_int_equal(digest_alone(rig, words, BYTES, 1, 0), digest);
    assert_int_not_equal(digest_alone(rig, words, BYTES, 2, 0), digest);
    assert_int_not_equal(digest_alone(rig, words, BYTES, 1, 1), digest);
    for (size_t bit = 0; bit < 64; bit += 9) {
        uint64_t *word = &words[bit * (WORDS - 1) / 63];
        *word ^= 1ULL << bit;
        assert_int_not_equal(digest_alone(rig, words, BYTES, 1, 0), digest);
        *word ^= 1ULL << bit;
    }
    uint64_t first = words[0];
    words[0] = words[4096];
    words[4096] = first;
    assert_int_not_equal(digest_alone(rig, words, BYTES, 1, 0), digest);
}
