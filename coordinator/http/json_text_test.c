#include "coordinator/http/json_text.h"

#include <math.h>

#include "proto/testing.h"

TEST(floats_come_back_through_a_parser_of_doubles) {
    uint64_t seed = 1;
    for (int32_t round = 0; round < 100000; round++) {
        uint32_t bits =
            0x80000000u | (uint32_t)(round < 9 ? round : random_below(&seed, INT32_MAX));
        float value;
        memcpy(&value, &bits, sizeof value);
        if (!isfinite(value))
            continue;
        struct buffer out = {0};
        put_float(&out, value);
        json_t *number = json_loadb(out.bytes, out.length, JSON_DECODE_ANY, NULL);
        float parsed = (float)json_real_value(number);
        assert_memory_equal(&parsed, &value, sizeof value);
        json_decref(number);
        buffer_free(&out);
    }
}

TEST(strings_are_escaped_and_repaired) {
    struct buffer out = {0};
    put_string(next_item(&out), "\"\n\0\xFF", 4);
    put_string(next_item(&out), NULL, 0);
    buffer_append(&out, "", 1);
    assert_string_equal(out.bytes, "\"\\\"\\n\\u0000\xEF\xBF\xBD\",\"\"");
    buffer_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_come_back_through_a_parser_of_doubles),
        cmocka_unit_test(strings_are_escaped_and_repaired),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
