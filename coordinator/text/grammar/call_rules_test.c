#include <stdio.h>

#include "coordinator/text/grammar/grammar_testing.h"

#define ARGUMENT(key, value) "<arg_key>" key "</arg_key><arg_value>" value "</arg_value>"
#define CALL(name, arguments) "<tool_call>" name arguments "</tool_call>"

static struct conversation conversation;
static struct grammar *grammar;

static int forget_tools(void **state) {
    (void)state;
    conversation_free(&conversation);
    grammar_free(grammar);
    grammar = NULL;
    return 0;
}

static struct tool *offer(const char *name, bool strict, const char *schema) {
    struct tool *tool = add_tool(&conversation);
    buffer_append_text(&tool->name, name);
    tool->schema = schema != NULL ? quoted_json(schema) : NULL;
    tool->strict = strict;
    return tool;
}

static struct status try_tools(void) {
    grammar_free(grammar);
    return try_compile((struct constraint){.conversation = &conversation}, &grammar);
}

static struct status try_strict(const char *schema) {
    forget_tools(NULL);
    offer("f", true, schema);
    return try_tools();
}

TEST(a_free_argument_may_quote_tags_but_cannot_hide_a_strict_call) {
    offer("f", true, "{'properties': {'n': {'type': 'integer'}}}");
    offer("write", false, NULL);
    assert_ok(try_tools());
    assert_accepts(grammar, CALL("write", ARGUMENT("a", "end(\"</arg_value>\")")),
                   CALL("write", ARGUMENT("a", "`<tool_call>` opens, `</tool_call>` closes")),
                   CALL("write", ARGUMENT("a", "Say " CALL("f", ARGUMENT("n", "x")))), NULL);
    assert_rejects(grammar, CALL("write", ARGUMENT("a", "")) CALL("f", ARGUMENT("n", "x")),
                   CALL("write", ARGUMENT("a", "") " </tool_call> <tool_call>f" ARGUMENT("n", "x")),
                   NULL);
    assert_masks_agree(grammar, 6, 60);
}

TEST(a_strict_call_has_its_arguments_once_each_in_any_order) {
    offer("get", true,
          "{'properties': {'a': {'type': 'string'}, 'n': {'type': 'integer'}, 'no': false,"
          " 'q\\'': {'type': 'boolean'}}, 'required': ['n']}");
    offer("get_more", false, "{'not': {}}");
    offer("none", true, NULL);
    assert_ok(try_tools());
    assert_accepts(grammar, "", "Just `<think>` text.", CALL("get", ARGUMENT("n", "1")),
                   "So:" CALL("get", ARGUMENT("q\"", "true") ARGUMENT("n", "1")
                                         ARGUMENT("a", "<think>\n")) "\n" CALL("none", ""),
                   CALL("get_more", ARGUMENT("any key", "<|system|>")), NULL);
    assert_rejects(grammar, CALL("get", ""), CALL("get", ARGUMENT("n", "x")),
                   CALL("get", ARGUMENT("n", "1") ARGUMENT("n", "1")),
                   CALL("get", ARGUMENT("n", "1") ARGUMENT("other", "1")),
                   CALL("get", ARGUMENT("n", "1") ARGUMENT("no", "1")),
                   CALL("none", ARGUMENT("a", "1")), CALL("unknown", ""),
                   "<tool_call>get" ARGUMENT("n", "1"), NULL);
    assert_masks_agree(grammar, 4, 60);
}

/* Each list of values has a | after every one. */
static void assert_values(bool expected, const char *values) {
    for (const char *end; (end = strchr(values, '|')) != NULL; values = end + 1) {
        char call[256];
        snprintf(call, sizeof call, CALL("f", ARGUMENT("v", "%.*s")), (int)(end - values), values);
        (expected ? assert_accepts : assert_rejects)(grammar, call, NULL);
    }
}

TEST(a_string_is_bare_text_and_any_other_value_is_json) {
    static const char *const cases[][3] = {
        {"{}", "|[x] done|1|", ""},
        {"{'enum': ['Paris', 'a\\'b', 3]}", "Paris|a\"b|3|", "Oslo|\"Paris\"|4|Par|"},
        {"{'type': 'string', 'minLength': 2, 'maxLength': 3}", "éé|a\nb|", "é|abcd|"},
        {"{'type': 'string', 'pattern': '^a\\\\d|b$|[|$]c'}", "a1x|xb|x$cx|", "xa1|bx|a|"},
        {"{'type': 'string', 'pattern': '^(a|b)\\\\$'}", "a$|b$x|", "a|xb$|"},
        {"{'type': ['string', 'null'], 'maxLength': 2}", "ab|null||", "abc|"},
        {"{'type': ['string', 'integer'], 'minimum': 10}", "10|5x|1.5|", "5| 5|"},
        {"{'anyOf': [{'const': 'all'}, {'type': 'array', 'items': {'type': 'integer'}}]}",
         "all|[1, 2]|[1,2]|", "some|[\"a\"]|[1,  2]|"},
        {"{'type': ['string', 'object'], 'required': ['a']}", "x{|{\"a\": 1}|", "{}| {}|"},
        {"{'allOf': [{'$ref': '#/$defs/word'}, {'maxLength': 2}]}", "ab|", "abc|1|"},
        {"{'$ref': '#/$defs/tree'}", "[[], [\"a\"]]|", "[\"1\"]|a|"},
        {"{'type': 'array', 'items': {'$ref': '#'}}", "[{\"v\": []}]|", "[{}]|"},
        {"{'type': 'string', 'format': 'date'}", "2024-02-29|2000-02-29|2023-12-31|",
         "2023-02-29|1900-02-29|2023-04-31|"},
        {"{'type': 'string', 'format': 'date-time'}", "2024-01-02T03:04:05.6+01:00|",
         "2024-01-02T24:00:00Z|2024-01-02T03:04:05|"},
        {"{'type': 'string', 'format': 'duration'}", "P1DT2H|PT5M|P2W|", "P|PT|P1H|"},
        {"{'type': 'string', 'format': 'email'}", "a.b+c@example.org|", "a@|a..b@example.org|"},
        {"{'type': 'string', 'format': 'hostname'}", "a-1.example|", "-a|a..b|"},
        {"{'type': 'string', 'format': 'ipv4'}", "192.0.2.255|", "192.0.2.256|1.2.3|"},
        {"{'type': 'string', 'format': 'ipv6'}", "::|::1|2001:db8::|1:2:3:4:5:6:7:8|",
         "1::2::3|1:2:3:4::5:6:7:8|1:2|"},
        {"{'type': 'string', 'format': 'uuid'}", "123e4567-e89b-12d3-a456-426614174000|", "123|"},
        {"{'type': 'string', 'format': 'uri'}",
         "https://example.org:8/a%20b?q=/#f|urn:x:y|file:///a|", "example.org|http://a b|"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char schema[512];
        snprintf(schema, sizeof schema,
                 "{'$id': 'urn:tool', 'type': 'object', 'properties': {'v': %s}, 'required': ['v'],"
                 " '$defs': {'word': {'type': 'string', 'pattern': '^[a-z]+$'}, 'tree': {'type':"
                 " 'array', 'items': {'anyOf': [{'$ref': '#/$defs/tree'}, {'$ref':"
                 " '#/$defs/word'}]}}}}",
                 cases[i][0]);
        assert_ok(try_strict(schema));
        assert_values(true, cases[i][1]);
        assert_values(false, cases[i][2]);
        assert_masks_agree(grammar, 1, 20);
    }
}

TEST(other_keys_are_taken_only_where_the_schema_asks_for_them) {
    assert_ok(
        try_strict("{'$ref': '#/$defs/p', '$defs': {'p': {'properties': {'a': {'const': 'x'}},"
                   " 'required': ['b'], 'additionalProperties': {'type': 'integer'}}}}"));
    assert_accepts(grammar, CALL("f", ARGUMENT("b", "1") ARGUMENT("c", "2")), NULL);
    assert_rejects(grammar, CALL("f", ARGUMENT("b", "1") ARGUMENT("a", "2")),
                   CALL("f", ARGUMENT("b", "1") ARGUMENT(" a", "2")),
                   CALL("f", ARGUMENT("b", "1") ARGUMENT("c", "x")), CALL("f", ""), NULL);
}

TEST(a_tool_may_have_more_arguments_than_a_rule_can_remember) {
    struct tool *tool = offer("f", true, "{'properties': {}, 'required': ['p69']}");
    for (int i = 0; i < 70; i++) {
        char key[16];
        snprintf(key, sizeof key, "p%d", i);
        json_object_set_new(json_object_get(tool->schema, "properties"), key, json_object());
    }
    assert_ok(try_tools());
    assert_accepts(grammar, CALL("f", ARGUMENT("p5", "") ARGUMENT("p69", "") ARGUMENT("p68", "")),
                   NULL);
    assert_rejects(grammar, CALL("f", ARGUMENT("p68", "")), NULL);
}

TEST(only_a_strict_tool_is_refused) {
    static const char *const refusals[][2] = {
        {"{'properties': {'a': {'not': {}}}}", "the strict tool 'f': these keywords"},
        {"{'type': 'boolean'}", "type must be object"},
        {"{'anyOf': [{'required': ['a']}, {'required': ['b']}]}", "anyOf cannot"},
        {"{'properties': {'a': {'$ref': '#/properties/a'}}}", "a: $ref"},
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        assert_fails_with(try_strict(refusals[i][0]), refusals[i][1]);
        conversation.tools->strict = false;
        conversation.tool_choice = TOOLS_REQUIRED;
        assert_ok(try_tools());
        assert_accepts(grammar, CALL("f", ARGUMENT(" z", "1")), NULL);
        assert_rejects(grammar, CALL("g", ""), "<tool_call>f" ARGUMENT("z", "1"), NULL);
    }
}

TEST(a_demanded_call_comes_first_and_fits_its_schema) {
    offer("f", false, "{'properties': {'n': {'type': 'integer'}}, 'required': ['n']}");
    offer("g", false, NULL);
    conversation.tool_choice = TOOLS_REQUIRED;
    assert_ok(try_tools());
    assert_accepts(grammar, CALL("g", "") CALL("f", ARGUMENT("n", "1")), NULL);
    assert_rejects(grammar, "", "Hello", "Hello" CALL("g", ""), CALL("f", ""), NULL);
    conversation.named_tool = conversation.tools;
    assert_ok(try_tools());
    assert_accepts(grammar, CALL("f", ARGUMENT("n", "1")), NULL);
    assert_rejects(grammar, CALL("g", ""), NULL);
}

TEST(a_custom_tool_has_its_own_grammar_unless_that_does_not_compile) {
    offer("patch", false, NULL)->input_format =
        json_pack("{s:s,s:s}", "syntax", "lark", "definition",
                  "start: \"*** Begin\" LF line+ \"*** End\" LF?\nline: \"+\" /(.*)/ LF\n"
                  "%import common.LF\n");
    offer("count", false, NULL)->input_format =
        quoted_json("{'syntax': 'regex', 'definition': '[0-9]+'}");
    offer("odd", false, NULL)->input_format = quoted_json("{'syntax': 'lark', 'definition': '?'}");
    assert_ok(try_tools());
    assert_accepts(grammar, CALL("patch", ARGUMENT("input", "*** Begin\n+a\n+\n*** End")),
                   CALL("count", ARGUMENT("input", "12")), CALL("odd", ARGUMENT("input", "x")),
                   NULL);
    assert_rejects(grammar, CALL("patch", ARGUMENT("input", "*** Begin\na\n*** End")),
                   CALL("count", ARGUMENT("input", "x")), NULL);
    assert_masks_agree(grammar, 3, 50);
}

TEST(a_reply_with_a_format_is_that_or_calls) {
    offer("f", false, NULL);
    json_t *schema = quoted_json("{'type': 'object'}");
    assert_ok(
        try_compile((struct constraint){{FORMAT_SCHEMA, schema}, &conversation, false}, &grammar));
    json_decref(schema);
    assert_accepts(grammar, "{\n \"a\": 1}", CALL("f", "") CALL("f", ARGUMENT("a", " x")), NULL);
    assert_rejects(grammar, "", "Hello", "Hello" CALL("f", ""), CALL("f", "") "{}", NULL);
    assert_masks_agree(grammar, 4, 20);
}

int main(void) {
#define CASE(name) cmocka_unit_test_teardown(name, forget_tools)
    const struct CMUnitTest tests[] = {
        CASE(a_free_argument_may_quote_tags_but_cannot_hide_a_strict_call),
        CASE(a_strict_call_has_its_arguments_once_each_in_any_order),
        CASE(a_string_is_bare_text_and_any_other_value_is_json),
        CASE(other_keys_are_taken_only_where_the_schema_asks_for_them),
        CASE(a_tool_may_have_more_arguments_than_a_rule_can_remember),
        CASE(only_a_strict_tool_is_refused),
        CASE(a_demanded_call_comes_first_and_fits_its_schema),
        CASE(a_custom_tool_has_its_own_grammar_unless_that_does_not_compile),
        CASE(a_reply_with_a_format_is_that_or_calls),
    };
    return cmocka_run_group_tests(tests, open_compiler, close_compiler);
}
