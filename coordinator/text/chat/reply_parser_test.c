#include "coordinator/text/chat/reply_parser.h"

#include "base/testing.h"
#include "coordinator/text/chat/parser_testing.h"

#define CALL(name, arguments) "<tool_call>" name arguments "</tool_call>"
#define KEY(key) "<arg_key>" key "</arg_key>"
#define ARGUMENT(key, value) KEY(key) "<arg_value>" value "</arg_value>"
#define QUOTED CALL("f", ARGUMENT("count", "1"))

struct example {
    unsigned options; /* enum sample_option */
    const char *reply, *parts;
};

static const struct example EXAMPLES[] = {
    {0, "", ""},
    {0, "a <b\n</think> c <tool\n", "R[a <b\n]T[ c <tool\n]"},
    {0, "</think>\n\n", ""},
    {0, "a</think>b</think>c", "R[a]T[bc]"},
    {0, "é\xF0\x9F</think>\xFF🙂", "R[é�]T[�🙂]"},
    {SAMPLE_CUT_OFF, "a</thi", "R[a</thi]!"},
    {SAMPLE_NO_REASONING, "a", "T[a]"},

    /* Types. */
    {0, "</think>" CALL("f", ARGUMENT("text", "001") ARGUMENT("count", " 7\n")),
     "f[{\"text\": \"001\", \"count\": 7}]"},
    {0, "</think>" CALL("f", ARGUMENT("text", "true") ARGUMENT("count", "True")),
     "f[{\"text\": \"true\", \"count\": true}]"},
    {0, "</think>" CALL("f", ARGUMENT("text", "\n  \"\\\t ") ARGUMENT("count", "007")),
     "f[{\"text\": \"\\n  \\\"\\\\\\t \", \"count\": \"007\"}]"},
    {0,
     "</think>" CALL("f", ARGUMENT("note", "null") ARGUMENT("note", "nulls") ARGUMENT("text", "")),
     "f[{\"note\": null, \"note\": \"nulls\", \"text\": \"\"}]"},
    {0, "</think>" CALL("g", ARGUMENT("a", "[1,{}]") ARGUMENT("b", "1.10") ARGUMENT("c", "\"q\"")),
     "g[{\"a\": [1, {}], \"b\": \"1.10\", \"c\": \"\\\"q\\\"\"}]"},
    {0, "</think>" CALL("patch", ARGUMENT("input", "\"a\"\n")), "patch[\"a\"\n]"},

    /* Layout, and tags that are only quoted. */
    {0,
     "</think>a\n" CALL("f", "") "\n" CALL("\nf\n",
                                           KEY("count") "\n<arg_value>1</arg_value>\n") "b",
     "T[a\n]f[{}]f[{\"count\": 1}]T[b]"},
    {0, "</think>" CALL("f", ARGUMENT("text", "a</arg_value>b</tool_call>c<arg_key>d")),
     "f[{\"text\": \"a</arg_value>b</tool_call>c<arg_key>d\"}]"},
    {0, "</think>" CALL("f", ARGUMENT("text", QUOTED "</think>") ARGUMENT("count", "2")),
     "f[{\"text\": \"" QUOTED "</think>\", \"count\": 2}]"},
    {0,
     "</think>" CALL("f",
                     ARGUMENT("text", "<tool_call>f") ARGUMENT("note", "<tool_call>f<arg_key>")),
     "f[{\"text\": \"<tool_call>f\", \"note\": \"<tool_call>f<arg_key>\"}]"},
    {0, "</think>Use `<tool_call>` tags <think>here", "T[Use `<tool_call>` tags here]"},

    /* Stray tags. */
    {0, "</think>Use <tool_call> tags here", "T[Use  tags here]"},
    {0, CALL("NAME", "") "</think>" CALL("", ""), "R[" CALL("NAME", "") "]"},
    {SAMPLE_NO_TOOLS, "</think>" CALL("f", ""), "T[f]"},
    {SAMPLE_NO_REASONING, "<think>a</think>b</tool_response>", "T[ab]"},
    {0, "</think>" CALL("f", "</arg_value>"), "f[{}]"},
    {0, "</think>" CALL("", CALL("f", "<arg_key>" ARGUMENT("count", "1"))), "f[{\"count\": 1}]"},

    /* Calls inside the reasoning. */
    {0, "a" QUOTED "</think>b", "R[a" QUOTED "]T[b]"},
    {0, "a" QUOTED " or not", "R[a" QUOTED " or not]"},
    {SAMPLE_ONE_CALL, "a" QUOTED " or not", "R[a" QUOTED " or not]"},
    {0, "a" QUOTED "b" CALL("f", "") "\n" CALL("f", "") "\n", "R[a" QUOTED "b]f[{}]f[{}]"},
    {0, "<tool_call>f" KEY("text") "<arg_value>a</think>" CALL("f", ""),
     "R[<tool_call>f" KEY("text") "<arg_value>a]f[{}]"},
    {SAMPLE_CUT_OFF, "a" QUOTED, "R[a" QUOTED "]!"},

    /* A sibling chooses the type, whether it comes first or last. */
    {0, "</think>" CALL("f", ARGUMENT("kind", "a") ARGUMENT("value", "7")),
     "f[{\"kind\": \"a\", \"value\": \"7\"}]"},
    {0, "</think>" CALL("f", ARGUMENT("value", "7") ARGUMENT("text", "b") ARGUMENT("kind", "a")),
     "f[{\"value\": \"7\", \"text\": \"b\", \"kind\": \"a\"}]"},
    {0, "</think>" CALL("f", ARGUMENT("value", " 7") ARGUMENT("kind", "1")),
     "f[{\"value\": 7, \"kind\": 1}]"},

    /* Missing tags. */
    {0, "a" CALL("f", ""), "R[a]f[{}]"},
    {0, "</think><tool_call>f" ARGUMENT("count", "1") CALL("f", KEY("text") "<arg_value>a"),
     "f[{\"count\": 1}]f[{\"text\": \"a\"}]"},
    {0, "</think>" CALL("f", KEY("text") "<arg_value>a" KEY("count") "2"),
     "f[{\"text\": \"a\", \"count\": 2}]"},
    {0, "</think>" CALL("f", "<arg_key>text<arg_value>a</arg_value>count</arg_key>3</arg_value>"),
     "f[{\"text\": \"a\", \"count\": 3}]"},

    /* A stop token inside a call. */
    {0, "</think><tool_call>f", "f[{]!"},
    {0, "</think><tool_call>f" ARGUMENT("count", "1"), "f[{\"count\": 1]!"},
    {0, "a<tool_call>f" KEY("text") "<arg_value>b", "R[a]f[{\"text\": \"b]!"},
    {0, "</think><tool_call>f" KEY("text") "<arg_value>" QUOTED, "f[{\"text\": \"" QUOTED "]!"},

    /* The token limit. */
    {SAMPLE_CUT_OFF, "</think>a<tool_call>pa", "T[a]!"},
    {SAMPLE_CUT_OFF, "</think><tool_call>f" KEY("count") "<arg_value>12", "f[{]!"},
    {SAMPLE_CUT_OFF, "</think><tool_call>f" KEY("text") "<arg_value>ab", "f[{\"text\": \"ab]!"},
    {SAMPLE_CUT_OFF, "</think><tool_call>f" ARGUMENT("count", "1"), "f[{\"count\": 1]!"},
    {SAMPLE_CUT_OFF, "</think>" CALL("f", ""), "f[{}]"},

    /* Stop strings, and a limit of one call. */
    {SAMPLE_STOPS,
     "STOP</think>aSTOST" CALL("f", ARGUMENT("text", "STOP")) "OPbSTOPc" CALL("f", ""),
     "R[STOP]T[aSTOST]f[{\"text\": \"STOP\"}]T[OPb]"},
    {SAMPLE_ONE_CALL, "</think>" CALL("f", "") "a" CALL("f", ""), "f[{}]"},
};

static void assert_parts(const struct example *example, size_t length, size_t first, size_t rest) {
    struct buffer parts = describe_reply(example->options, example->reply, length, first, rest);
    assert_string_equal(parts.bytes, example->parts);
    buffer_free(&parts);
}

static void assert_parts_at_every_cut(const struct example *example) {
    size_t length = strlen(example->reply);
    for (size_t cut = 0; cut <= length; cut++)
        assert_parts(example, length, cut, SIZE_MAX);
    for (size_t piece = 1; piece <= 4; piece++)
        assert_parts(example, length, 0, piece);
}

TEST(examples_give_their_parts_wherever_they_are_cut) {
    for (size_t i = 0; i < COUNT_OF(EXAMPLES); i++)
        assert_parts_at_every_cut(&EXAMPLES[i]);
}

TEST(random_replies_give_the_same_parts_wherever_they_are_cut) {
    /* NOLINTBEGIN(bugprone-suspicious-missing-comma): the macros join literals. */
    static const char *const pieces[] = {"</think>",
                                         "<tool_call>",
                                         "<tool_call>f",
                                         "<tool_call>patch",
                                         "</tool_call>",
                                         "<arg_key>",
                                         "</arg_key>",
                                         "<arg_value>",
                                         "</arg_value>",
                                         KEY("text"),
                                         KEY("count"),
                                         KEY("note"),
                                         KEY("value"),
                                         ARGUMENT("kind", "1"),
                                         ARGUMENT("text", "a"),
                                         "text",
                                         "null",
                                         "1",
                                         "[",
                                         "]",
                                         "\"",
                                         "<",
                                         "</",
                                         " ",
                                         "\n",
                                         "ST",
                                         "OP",
                                         "é",
                                         "🙂",
                                         "\xF0\x9F",
                                         "                                        "};
    /* NOLINTEND(bugprone-suspicious-missing-comma) */
    uint64_t seed = 1;
    int32_t with_arguments = 0;
    for (int32_t round = 0; round < 400; round++) {
        struct buffer reply = {0};
        buffer_append_text(&reply, round % 3 == 0 ? "</think><tool_call>f<arg_key>" : "");
        for (int32_t count = random_below(&seed, 24); count > 0; count--)
            buffer_append_text(&reply, pieces[random_below(&seed, COUNT_OF(pieces))]);
        buffer_append(&reply, "", 1);
        unsigned options = (unsigned)random_below(&seed, 256);
        options &= (unsigned)random_below(&seed, 256);
        struct buffer whole = describe_reply(options, reply.bytes, reply.length - 1, 0, SIZE_MAX);
        with_arguments += strstr(whole.bytes, "[{\"") != NULL;
        assert_parts_at_every_cut(&(struct example){options, reply.bytes, whole.bytes});
        buffer_free(&whole);
        buffer_free(&reply);
    }
    assert_true(with_arguments > 40);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(examples_give_their_parts_wherever_they_are_cut),
        cmocka_unit_test(random_replies_give_the_same_parts_wherever_they_are_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
