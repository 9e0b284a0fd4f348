/* Published schemas and instances, from the folder that $LOCKSTEP_TEST_SCHEMAS names. Each line of
 * its files is {"name", "schema", "tests": [{"data", "valid"}]}. */
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/text/grammar/grammar_testing.h"
#include "coordinator/text/json/json_parse.h"
#include "coordinator/text/json/template_json.h"

struct tally {
    int32_t schemas, compiled, valid, valid_rejected, invalid;
};

/* Writes the instance as a reply, or as the one argument of a call in the way of the template. */
static bool accepts_instance(struct grammar *grammar, const json_t *data, bool as_argument) {
    struct buffer text = {0};
    buffer_append_text(&text, as_argument ? "<tool_call>f<arg_key>v</arg_key><arg_value>" : "");
    if (as_argument && json_is_string(data))
        buffer_append(&text, json_string_value(data), json_string_length(data));
    else
        put_template_json(&text, data);
    buffer_append_text(&text, as_argument ? "</arg_value></tool_call>" : "");
    bool accepted = accepts_bytes(grammar, text.bytes, text.length,
                                  as_argument ? ADDED_TOKENS_RECOGNISED : ADDED_TOKENS_AS_TEXT);
    buffer_free(&text);
    return accepted;
}

/* As an argument, a string that reads as JSON is the same text as that other value. */
static bool is_ambiguous(const json_t *data, const json_t *schema) {
    json_t *other = NULL;
    if (json_is_string(data))
        json_parse(json_string_value(data), json_string_length(data), &other);
    json_decref(other);
    const char *type = json_string_value(json_object_get(schema, "type"));
    bool no_strings = type != NULL && strcmp(type, "string") != 0;
    return json_is_string(data) ? other != NULL : !no_strings;
}

static void check_instances(const json_t *entry, struct grammar *grammar, bool as_argument,
                            struct tally *tally) {
    const json_t *tests = json_object_get(entry, "tests");
    /* The suite's cases of this name call any string valid, whereas we enforce its format. */
    bool ignores_formats = strcmp(json_string_value(json_object_get(entry, "name")), "format") == 0;
    for (size_t i = 0; i < json_array_size(tests); i++) {
        const json_t *data = json_object_get(json_array_get(tests, i), "data");
        bool valid = json_is_true(json_object_get(json_array_get(tests, i), "valid"));
        if (as_argument && is_ambiguous(data, json_object_get(entry, "schema")))
            continue;
        bool accepted = accepts_instance(grammar, data, as_argument);
        tally->valid += valid && !ignores_formats;
        tally->valid_rejected += valid && !ignores_formats && !accepted;
        tally->invalid += !valid;
        if (accepted && !valid)
            fail_msg("%s accepts its invalid instance %zu",
                     json_string_value(json_object_get(entry, "name")), i);
    }
}

/* A schema with references cannot be moved into a tool's as it is, so it is not tried there. */
static void check_entry(const char *line, bool as_argument, struct tally *tally) {
    if (as_argument && strstr(line, "\"$ref\"") != NULL)
        return;
    json_t *entry;
    assert_ok(json_parse(line, strlen(line), &entry));
    json_t *schema = json_object_get(entry, "schema");
    struct conversation conversation = {0};
    struct constraint constraint = {.conversation = &conversation};
    if (as_argument) {
        struct tool *tool = add_tool(&conversation);
        buffer_append_text(&tool->name, "f");
        tool->schema = json_pack("{s:{s:O},s:[s]}", "properties", "v", schema, "required", "v");
        tool->strict = true;
    } else {
        constraint.format = (struct output_format){FORMAT_SCHEMA, schema};
    }
    struct grammar *grammar;
    tally->schemas++;
    if (!failed(try_compile(constraint, &grammar))) {
        tally->compiled++;
        check_instances(entry, grammar, as_argument, tally);
    }
    grammar_free(grammar);
    conversation_free(&conversation);
    json_decref(entry);
}

static struct tally check_file(const char *name, bool as_argument) {
    const char *folder = getenv("LOCKSTEP_TEST_SCHEMAS");
    if (folder == NULL)
        skip();
    char path[4096], *line = NULL;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    struct tally tally = {0};
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;)
        check_entry(line, as_argument, &tally);
    free(line);
    fclose(file);
    print_message("%s as %s: %d of %d schemas compile; they reject all %d invalid instances, and "
                  "%d of %d valid ones\n",
                  name, as_argument ? "arguments" : "replies", tally.compiled, tally.schemas,
                  tally.invalid, tally.valid_rejected, tally.valid);
    assert_true(tally.invalid > 0 && tally.valid_rejected * 10 < tally.valid);
    return tally;
}

TEST(nine_real_schemas_in_ten_compile_and_accept_nothing_invalid) {
    struct tally tally = check_file("real.jsonl", false);
    assert_true(tally.compiled * 10 >= tally.schemas * 9);
    check_file("real.jsonl", true);
}

TEST(no_invalid_instance_of_the_test_suite_is_accepted) {
    check_file("test_suite.jsonl", false);
    check_file("test_suite.jsonl", true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nine_real_schemas_in_ten_compile_and_accept_nothing_invalid),
        cmocka_unit_test(no_invalid_instance_of_the_test_suite_is_accepted),
    };
    return cmocka_run_group_tests(tests, open_compiler, close_compiler);
}
