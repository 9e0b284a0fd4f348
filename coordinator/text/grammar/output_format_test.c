#include "coordinator/text/grammar/grammar_testing.h"

static struct grammar *grammar;

static struct status try_format(enum format_kind kind, json_t *source, bool after_reasoning) {
    grammar_free(grammar);
    struct status status = try_compile(
        (struct constraint){{kind, source}, .after_reasoning = after_reasoning}, &grammar);
    json_decref(source);
    return status;
}

static struct status try_schema(const char *schema) {
    return try_format(FORMAT_SCHEMA, quoted_json(schema), false);
}

static struct status try_text(enum format_kind kind, const char *source) {
    return try_format(kind, json_string(source), false);
}

TEST(a_schema_allows_bounded_white_space_and_no_markers) {
    assert_ok(try_schema("{'type': 'object', 'properties': {'a': {'type': 'string'}},"
                         " 'required': ['a'], 'x-guidance': {'whitespace_flexible': true}}"));
    assert_accepts(grammar, "{\"a\":\"é\"}", "{\n  \"a\": \"x\",\n  \"b\": [1, null]\n}", NULL);
    assert_rejects(grammar, "", "{}", "{\"a\":1}", "{\"a\":\"x\"", "{\"a\":\"x\"} ",
                   "{\n\n\"a\":\"x\"}", "{\"a\":\"<think>\"}", "{\"a\":\"<|user|>\"}", NULL);
    const char *spelt = "{\"a\":\"<think>\"}";
    assert_true(accepts_bytes(grammar, spelt, strlen(spelt), ADDED_TOKENS_AS_TEXT));
    assert_masks_agree(grammar, 3, 20);
}

TEST(reasoning_is_free_but_must_be_closed) {
    assert_ok(try_format(FORMAT_REGEX, json_string("yes|no"), true));
    assert_accepts(grammar, "</think>no", "Maybe <tool_call>{?</think>yes", NULL);
    assert_rejects(grammar, "yes", "Hm<|user|></think>yes", "</think>", "</think></think>no", NULL);
    assert_masks_agree(grammar, 4, 40);
}

TEST(what_typed_clients_generate_is_enforced) {
    assert_ok(try_schema(
        "{'oneOf': [{'$ref': '#/$defs/a'}, {'$ref': '#/$defs/b'}],"
        " 'discriminator': {'propertyName': 'k'}, '$defs': {"
        " 'a': {'type': 'object', 'properties': {'k': {'const': 'a'}}, 'required': ['k']},"
        " 'b': {'type': 'object', 'properties': {'k': {'enum': ['b']}}, 'required': ['k']}}}"));
    assert_accepts(grammar, "{\"k\":\"a\"}", "{\"k\":\"b\"}", NULL);
    assert_rejects(grammar, "{\"k\":\"c\"}", NULL);
    assert_ok(try_schema("{'type': 'integer', 'minimum': -9223372036854775808,"
                         " 'maximum': 18446744073709551615}"));
    assert_accepts(grammar, "-9007199254740991", "7", NULL);
    assert_rejects(grammar, "18446744073709551616", NULL);
    assert_ok(try_schema("{'propertyNames': {'type': 'string'}, 'uniqueItems': false,"
                         " 'properties': {'minProperties': {'const': {'maximum': 1e+30}}}}"));
    assert_accepts(grammar, "[1,1]", NULL);
    assert_ok(try_schema("true"));
    assert_accepts(grammar, "1", NULL);
}

TEST(a_schema_that_cannot_be_enforced_is_refused_by_keyword) {
    static const char *const refusals[][2] = {
        {"{'not': {}}", "cannot be enforced: [\"not\"]"},
        {"{'not': {}, 'x-guidance': {'lenient': true}}", "not"},
        {"{'items': {'uniqueItems': true}}", "uniqueItems"},
        {"{'if': {}, 'then': {}}", "[\"if\", \"then\"]"},
        {"{'oneOf': [{'minimum': 1}, {'maximum': 2}]}", "oneOf cannot"},
        {"{'oneOf': [{'$ref': '#/$defs/a'}, {'$ref': '#/$defs/a'}],"
         " 'discriminator': {'propertyName': 'k'}, '$defs': {"
         " 'a': {'type': 'object', 'properties': {'k': {'const': 'a'}}, 'required': ['k']}}}",
         "oneOf cannot"},
        {"{'format': 'semver'}", "format cannot be enforced: Unknown format: semver"},
        {"{'pattern': '(?=a)b'}", "pattern cannot"},
        {"{'patternProperties': {'a': {}, 'ab': {}}}", "patternProperties"},
        {"{'$ref': '#/$defs/absent'}", "$ref cannot"},
        {"{'$ref': 'urn:elsewhere'}", "$ref cannot"},
        {"{'minProperties': 2}", "minProperties cannot"},
        {"{'type': 'integer', 'minimum': 3, 'maximum': 2}", "minimum"},
        {"{'$ref': '#'}", "allows no token"},
        {"false", "Unsatisfiable"},
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_fails_with(try_schema(refusals[i][0]), refusals[i][1]);
}

TEST(a_regex_or_choice_stays_text_whatever_it_holds) {
    assert_ok(try_text(FORMAT_REGEX, "\\d+/\\/\\\\\n\"}|^x$"));
    assert_accepts(grammar, "12//\\\n\"}", "x", NULL);
    assert_rejects(grammar, "٣//\\\n\"}", "12", "xx", NULL);
    assert_fails_with(try_text(FORMAT_REGEX, "a("), "unclosed group");
    assert_ok(try_format(FORMAT_CHOICE,
                         json_pack("[s,s,s,s,s#]", "a.", "a.b", "\"}\\\n\x7F", "", "x\0y", 3),
                         false));
    assert_accepts(grammar, "a.", "a.b", "\"}\\\n\x7F", "", NULL);
    assert_rejects(grammar, "ab", "a", "x", NULL);
    assert_true(accepts_bytes(grammar, "x\0y", 3, ADDED_TOKENS_AS_TEXT));
    assert_masks_agree(grammar, 8, 5);
}

TEST(a_lark_grammar_keeps_its_own_names_and_line_numbers) {
    assert_ok(try_text(FORMAT_LARK, "%import common.INT\n%ignore \" \"\nstart: answer\r\n"
                                    "answer: INT | \"(\" answer \"+\" answer \")\" // a sum"));
    assert_accepts(grammar, "1", "(1 + (22+3))", NULL);
    assert_rejects(grammar, "(1+2", "1+2", NULL);
    assert_masks_agree(grammar, 4, 20);
    assert_fails_with(try_text(FORMAT_LARK, "start: a\na: absent"), "at 2(");
    assert_fails_with(try_format(FORMAT_LARK, json_stringn("start: \"a\"\0b", 12), false), "NUL");
}

TEST(a_dead_end_allows_everything_once_and_then_says_so) {
    assert_ok(try_text(FORMAT_LARK, "start: \"a\" <|user|> \"b\""));
    struct matcher *matcher = matcher_create(grammar);
    uint32_t mask[128];
    int32_t taken = 0;
    for (int32_t token = 0; token < 256 && taken == 0; token++)
        taken += matcher_advance(matcher, token);
    matcher_fill_mask(matcher, mask);
    assert_true(taken == 1 && mask[0] == UINT32_MAX && !matcher_advance(matcher, 0));
    assert_fails_with(matcher_failure(matcher), "allows no token");
    matcher_free(matcher);
}

TEST(a_source_has_a_limit) {
    static char long_text[MAX_SOURCE_BYTES + 1];
    memset(long_text, 'a', MAX_SOURCE_BYTES);
    assert_fails_with(try_text(FORMAT_REGEX, long_text), "over 256 KiB");
    assert_fails_with(try_format(FORMAT_SCHEMA, json_pack("{s:s}", "const", long_text), false),
                      "over 256 KiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_schema_allows_bounded_white_space_and_no_markers),
        cmocka_unit_test(reasoning_is_free_but_must_be_closed),
        cmocka_unit_test(what_typed_clients_generate_is_enforced),
        cmocka_unit_test(a_schema_that_cannot_be_enforced_is_refused_by_keyword),
        cmocka_unit_test(a_regex_or_choice_stays_text_whatever_it_holds),
        cmocka_unit_test(a_lark_grammar_keeps_its_own_names_and_line_numbers),
        cmocka_unit_test(a_dead_end_allows_everything_once_and_then_says_so),
        cmocka_unit_test(a_source_has_a_limit),
    };
    return cmocka_run_group_tests(tests, open_compiler, close_compiler);
}
