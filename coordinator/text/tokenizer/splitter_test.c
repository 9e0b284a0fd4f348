#include "coordinator/text/tokenizer/splitter.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/alloc.h"

struct joined {
    char text[256];
    size_t length;
};

static void join_piece(void *context, const char *piece, size_t length) {
    struct joined *joined = context;
    assert_true(joined->length + length + 1 < sizeof joined->text);
    memcpy(joined->text + joined->length, piece, length);
    joined->length += length;
    joined->text[joined->length++] = '|';
}

static void split(const char *pattern, const char *text, piece_visitor *visit, void *context) {
    struct splitter *splitter = NULL;
    assert_int_equal(splitter_create(pattern, &splitter).code, STATUS_OK);
    splitter_split(splitter, text, strlen(text), visit, context);
    splitter_free(splitter);
}

static void expect_pieces(const char *pattern, const char *text, const char *pieces) {
    struct joined joined = {0};
    split(pattern, text, join_piece, &joined);
    assert_string_equal(joined.text, pieces);
}

static void follows_each_pattern(void **state) {
    (void)state;
    const char *text = "IT'S 12345  (ok).\n\n";
    expect_pieces(GLM_PATTERN, text, "IT|'S| |123|45| | (|ok|).\n\n|");
    expect_pieces(GPT2_PATTERN, text, "IT|'|S| 12345| | (|ok|).|\n\n|");
    expect_pieces(GLM_PATTERN, "", "");
}

static void long_s_contracts_only_where_case_is_ignored(void **state) {
    (void)state;
    expect_pieces(GLM_PATTERN, "it'\u017Fx", "it|'\u017F|x|");
    expect_pieces(GPT2_PATTERN, "it'\u017Fx", "it|'|\u017Fx|");
}

static void classes_are_those_of_unicode_16(void **state) {
    (void)state;
    /* A Garay letter and a Garay digit, both new in 16. */
    expect_pieces(GPT2_PATTERN, "a\U00010D50!1\U00010D40!", "a\U00010D50|!|1\U00010D40|!|");
    /* The Mongolian vowel separator, a zero-width space and a file separator are not spaces. */
    expect_pieces(GPT2_PATTERN, "!\u180E\u200B\x1C\u3000!", "!\u180E\u200B\x1C|\u3000|!|");
}

static void count_piece(void *count, const char *piece, size_t length) {
    (void)piece, (void)length;
    ++*(size_t *)count;
}

static size_t pieces_of_run(const char *pattern, char repeated, size_t length) {
    char *text = memset(allocate(length + 2, 1), repeated, length);
    text[length] = 'x';
    size_t count = 0;
    split(pattern, text, count_piece, &count);
    free(text);
    return count;
}

/* Longer than PCRE2's default match limit of ten million. */
static void long_runs_hit_no_limit(void **state) {
    (void)state;
    const size_t length = 12000000;
    assert_int_equal(pieces_of_run(GLM_PATTERN, 'a', length), 1);
    assert_int_equal(pieces_of_run(GLM_PATTERN, ' ', length), 2);
    assert_int_equal(pieces_of_run(GLM_PATTERN, '\n', length), 2);
    assert_int_equal(pieces_of_run(GLM_PATTERN, '7', length), length / 3 + 1);
    assert_int_equal(pieces_of_run(GPT2_PATTERN, '\n', length), 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(follows_each_pattern),
        cmocka_unit_test(long_s_contracts_only_where_case_is_ignored),
        cmocka_unit_test(classes_are_those_of_unicode_16),
        cmocka_unit_test(long_runs_hit_no_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
