#include "base/options.h"

#include <stdlib.h>

#include "base/testing.h"

static struct values {
    bool raw;
    const char *model, *system;
    int32_t rows_from, device;
    double top_p;
    int64_t seed;
} values;

static const char *const DEVICES[] = {"cpu", "cuda", NULL}, *const NEVER[] = {"never", NULL};
static const struct option_spec TABLE[] = {
    {"raw", OPTION_SWITCH, &values.raw, .help = "as it is"},
    {"model", OPTION_TEXT, &values.model, "DIR", .help = "a folder"},
    {"rows-from", OPTION_INTEGER, &values.rows_from, "N", "a position", 1, 9, NEVER},
    {"device", OPTION_CHOICE, &values.device, .help = "where", .choices = DEVICES},
    {"top-p", OPTION_NUMBER, &values.top_p, "P", "a share", 0, 1, NULL},
    {"seed", OPTION_LONG, &values.seed, "N", "a seed", 0, (double)INT64_MAX, NULL},
    {"system", OPTION_PROSE, &values.system, "TEXT", .help = "a prompt"},
    {0},
};
static struct operands operands;

static struct status parse(const char *line) {
    static char text[256], *words[32];
    snprintf(text, sizeof text, "program %s", line);
    int count = 0;
    for (char *word = strtok(text, " "); word != NULL; word = strtok(NULL, " "))
        words[count++] = word;
    words[count] = NULL;
    values = (struct values){.rows_from = 5};
    return options_parse(TABLE, count, words, &operands);
}

TEST(reads_every_kind_among_operands) {
    assert_ok(
        parse("a --raw --model=m --device cuda b --top-p 0.5 --seed 9007199254740993 -- --c"));
    assert_true(values.raw && values.device == 1 && values.top_p == 0.5 && values.rows_from == 5);
    assert_string_equal(values.model, "m");
    assert_int_equal(values.seed, 9007199254740993);
    assert_int_equal(operands.count, 3);
    assert_string_equal(operands.words[2], "--c");
    assert_false(operands.wants_help);

    assert_ok(parse("--rows-from never -h"));
    assert_true(values.rows_from == -1 && operands.wants_help);
}

TEST(names_what_is_wrong) {
    static const char *const cases[][2] = {
        {"--rows-from 10", "--rows-from: '10' is not a whole number from 1 to 9, or never"},
        {"--rows-from 3x", "'3x'"},
        {"--seed 9223372036854775808", "--seed"},
        {"--top-p nan", "--top-p"},
        {"--device tpu", "cpu|cuda"},
        {"--model=", "--model"},
        {"--model", "--model needs a value"},
        {"--raw=1", "--raw takes no value"},
        {"--colour red", "unknown flag --colour"},
        {"-x", "unknown flag -x"},
        {"--mod m", "did you mean --model"},
        {"--mod=m", "did you mean --model"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails_with(parse(cases[i][0]), cases[i][1]);
}

TEST(the_command_line_wins_over_the_environment) {
    setenv("LOCKSTEP_ROWS_FROM", "7", 1);
    setenv("LOCKSTEP_RAW", "true", 1);
    assert_ok(parse(""));
    assert_true(values.rows_from == 7 && values.raw);

    setenv("LOCKSTEP_ROWS_FROM", "many", 1);
    assert_fails_with(parse(""), "LOCKSTEP_ROWS_FROM: 'many'");
    assert_ok(parse("--rows-from 2"));
    assert_int_equal(values.rows_from, 2);
    unsetenv("LOCKSTEP_ROWS_FROM");
    unsetenv("LOCKSTEP_RAW");
}

TEST(variables_from_a_windows_file_read_like_clean_ones) {
    setenv("\xEF\xBB\xBFLOCKSTEP_DEVICE", "cuda\r", 1);
    setenv("LOCKSTEP_MODEL", "\xEF\xBB\xBF/my models \r", 1);
    setenv("LOCKSTEP_SEED", " 7\t", 1);
    setenv("LOCKSTEP_ROWS_FROM", "\r", 1);
    setenv("LOCKSTEP_SYSTEM", " Be brief.\n", 1);
    assert_ok(parse(""));
    assert_true(values.device == 1 && values.seed == 7 && values.rows_from == 5);
    assert_string_equal(values.model, "/my models");
    assert_string_equal(values.system, " Be brief.\n");
    clearenv();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_kind_among_operands),
        cmocka_unit_test(names_what_is_wrong),
        cmocka_unit_test(the_command_line_wins_over_the_environment),
        cmocka_unit_test(variables_from_a_windows_file_read_like_clean_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
