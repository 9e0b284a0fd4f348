#include <math.h>

#include "base/testing.h"
#include "coordinator/text/json/json_parse.h"
#include "coordinator/text/json/json_text.h"
#include "coordinator/text/json/template_json.h"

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

static void assert_holds(struct buffer *buffer, const char *text) {
    buffer_append(buffer, "", 1);
    assert_string_equal(buffer->bytes, text);
    buffer_free(buffer);
}

TEST(strings_are_escaped_and_repaired) {
    struct buffer out = {0}, text = {0};
    buffer_append(&text, "'\"\n\0\xFF\xE2\x80\xA8\xC2\x85", 10);
    put_json(&out, "{'a':[%p,%s,%s,%d,%ld]}", &text, "", text.length > 0 ? NULL : "", -1,
             INT64_MAX);
    assert_holds(&out, "{\"a\":[\"'\\\"\\n\\u0000\xEF\xBF\xBD\\u2028\\u0085\",\"\",null,-1,"
                       "9223372036854775807]}");
    buffer_free(&text);
}

TEST(values_are_respelt_as_python_spells_them) {
    static const char *const cases[][2] = {
        {"\xEF\xBB\xBF{\"b\":[1,true,null],\r\n\"a\":{}}", "{\"b\": [1, true, null], \"a\": {}}"},
        {"[1.0,1e2,-0.0,-0,0.10,1e-4,1e-5,1e15,1e16,1.5e300,0.30000000000000004]",
         "[1.0, 100.0, -0.0, 0, 0.1, 0.0001, 1e-05, 1000000000000000.0, 1e+16, 1.5e+300, "
         "0.30000000000000004]"},
        {"5.6843418860808015e-14", "5.684341886080802e-14"},
        {"[9223372036854775807,9223372036854775808,-9223372036854775809,1e19]",
         "[9223372036854775807, 9223372036854775808, -9223372036854775809, 1e+19]"},
        {"\"\\u00e9\\/\\u001f\\u007f\\ud83d\\ude42 99999999999999999999\"",
         "\"é/\\u001f\x7F🙂 99999999999999999999\""},
        {"\"\\ud83d \\ude42\\ud83d\\ud83d\\ude42\\\\ud83d\"", "\"� ��🙂\\\\ud83d\""},
        {"{\"\\u0000\" :\"\\u0000\"}", "{\"�\": \"\\u0000\"}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *value;
        assert_false(failed(json_parse(cases[i][0], strlen(cases[i][0]), &value)));
        struct buffer out = {0};
        put_template_json(&out, value);
        assert_holds(&out, cases[i][1]);
        json_decref(value);
    }
}

static struct status parse_repeated(const char *opening, const char *middle, const char *closing,
                                    int32_t count) {
    struct buffer text = {0};
    buffer_append_text(&text, "[");
    for (int32_t i = 0; i < 2 * count; i++) {
        buffer_append_text(&text, i == count ? middle : "");
        buffer_append_text(&text, i < count ? opening : closing);
    }
    buffer_append_text(&text, "]");
    json_t *value;
    struct status status = json_parse(text.bytes, text.length, &value);
    json_decref(value);
    buffer_free(&text);
    return status;
}

TEST(limits_and_faults_are_named) {
    assert_ok(parse_repeated("[", "\"[[[\"", "]", MAX_JSON_DEPTH - 1));
    assert_fails_with(parse_repeated("[", "", "]", MAX_JSON_DEPTH), "nested more than 128");
    assert_fails_with(parse_repeated("0,", "0", "", MAX_JSON_VALUES), "values");
    assert_fails_with(parse_repeated("\n", "000000000000000000000001", "", 2), "line 3");
    json_t *value;
    assert_fails_with(json_parse("[1\0]", 4, &value), "byte 2 is a NUL");
    assert_fails_with(json_parse("\"\\", 2, &value), "malformed JSON");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_come_back_through_a_parser_of_doubles),
        cmocka_unit_test(strings_are_escaped_and_repaired),
        cmocka_unit_test(values_are_respelt_as_python_spells_them),
        cmocka_unit_test(limits_and_faults_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
