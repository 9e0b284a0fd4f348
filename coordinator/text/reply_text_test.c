#include "coordinator/text/reply_text.h"

#include "base/testing.h"

#define BAD "\xEF\xBF\xBD"

struct example {
    const char *bytes, *stops[3], *text;
    bool stopped;
};

static const struct example EXAMPLES[] = {
    {"a\xC3\xA9\xE4\xBD\xA0\xF0\x9F\x99\x82", {0}, "a\xC3\xA9\xE4\xBD\xA0\xF0\x9F\x99\x82", false},
    {"\xF0\x9F\x99", {0}, BAD, false},
    {"\xE4\xBDx\x80", {0}, BAD "x" BAD, false},
    {"\xC0\xAF\xE0\x80", {0}, BAD BAD BAD BAD, false}, /* overlong */
    {"\xED\xA0\x80", {0}, BAD BAD BAD, false},         /* a surrogate */
    {"\xF4\x90\xF5", {0}, BAD BAD BAD, false},         /* past U+10FFFF */
    {"\xF4\x8F\xBF\xBF\xED\x9F\xBF", {0}, "\xF4\x8F\xBF\xBF\xED\x9F\xBF", false},
    {"one two", {"two"}, "one ", true},
    {"one tw", {"two"}, "one tw", false},
    {"aaab!", {"aab"}, "a", true},
    {"stop", {"stop"}, "", true},
    {"abcde", {"abcde", "cd"}, "ab", true},
    {"abcde", {"cd", "bcd"}, "a", true},
    {"x\xC3\xA8\xC3\xA9y", {"\xC3\xA9"}, "x\xC3\xA8", true},
};

/* Bit i of `cuts` cuts the bytes after byte i. */
static void check(const struct example *example, uint32_t cuts) {
    struct stop_strings stops = {0};
    for (; example->stops[stops.count] != NULL; stops.count++) {
        struct stop_string *stop = &stops.items[stops.count];
        stop->length = strlen(example->stops[stops.count]);
        memcpy(stop->bytes, example->stops[stops.count], stop->length);
    }
    struct reply_text text = {.stops = &stops};
    struct buffer out = {0};
    size_t length = strlen(example->bytes);
    for (size_t start = 0, end = 1; end <= length; end++) {
        if (end < length && !(cuts >> (end - 1) & 1))
            continue;
        reply_text_push(&text, example->bytes + start, end - start, end == length, &out);
        start = end;
        /* What has been shown ends between two characters of the final text. */
        assert_true(out.length <= strlen(example->text));
        assert_int_not_equal(example->text[out.length] & 0xC0, 0x80);
    }
    buffer_append(&out, "", 1);
    assert_string_equal(out.bytes, example->text);
    assert_int_equal(text.stopped, example->stopped);
    buffer_free(&out);
    reply_text_free(&text);
}

TEST(the_text_is_the_same_however_it_is_cut) {
    for (size_t i = 0; i < COUNT_OF(EXAMPLES); i++)
        for (uint32_t cuts = 0; cuts < 1u << strlen(EXAMPLES[i].bytes); cuts++)
            check(&EXAMPLES[i], cuts);
}

TEST(only_what_may_begin_a_stop_is_held_back) {
    struct stop_strings stops = {{{"END", 3}}, 1};
    struct reply_text text = {.stops = &stops};
    struct buffer out = {0};
    reply_text_push(&text, "the EN", 6, false, &out);
    assert_int_equal(out.length, 4);
    reply_text_push(&text, "T", 1, false, &out);
    assert_int_equal(out.length, 7);
    buffer_free(&out);
    reply_text_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_text_is_the_same_however_it_is_cut),
        cmocka_unit_test(only_what_may_begin_a_stop_is_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
