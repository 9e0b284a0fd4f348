#include "base/options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/trim.h"

enum {
    MAX_OPTIONS = 64,
    /* getopt gives this code, which no character has, for the table's first flag. */
    FIRST_CODE = 256,
    LABEL_BYTES = 96,
    HELP_COLUMN = 28,
};

static int32_t find_choice(const char *const *choices, const char *text) {
    for (int32_t i = 0; choices != NULL && choices[i] != NULL; i++)
        if (strcmp(choices[i], text) == 0)
            return i;
    return -1;
}

static void join_choices(const char *const *choices, char joined[LABEL_BYTES]) {
    joined[0] = '\0';
    for (int32_t i = 0; choices != NULL && choices[i] != NULL; i++) {
        size_t used = strlen(joined);
        snprintf(joined + used, LABEL_BYTES - used, "%s%s", i ? "|" : "", choices[i]);
    }
}

static struct status store_switch(const struct option_spec *spec, const char *text) {
    static const char *const words[] = {"0", "1", "false", "true", NULL};
    int32_t word = find_choice(words, text);
    if (word < 0)
        return status_error(STATUS_INVALID, "'%s' is not 0, 1, false or true", text);
    *(bool *)spec->value = word % 2;
    return status_ok();
}

static struct status store_whole(const struct option_spec *spec, const char *text) {
    int32_t word = find_choice(spec->choices, text);
    int64_t value = -1 - word;
    if (word < 0) {
        char *end, words[LABEL_BYTES];
        errno = 0;
        value = strtoll(text, &end, 10);
        join_choices(spec->choices, words);
        if (end == text || *end != '\0' || errno != 0 || (double)value < spec->least ||
            (double)value > spec->most)
            return status_error(STATUS_INVALID, "'%s' is not a whole number from %.0f to %.0f%s%s",
                                text, spec->least, spec->most, words[0] ? ", or " : "", words);
    }
    if (spec->kind == OPTION_LONG)
        *(int64_t *)spec->value = value;
    else
        *(int32_t *)spec->value = (int32_t)value;
    return status_ok();
}

static struct status store_number(const struct option_spec *spec, const char *text) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end != '\0' || !(value >= spec->least && value <= spec->most))
        return status_error(STATUS_INVALID, "'%s' is not a number from %g to %g", text, spec->least,
                            spec->most);
    *(double *)spec->value = value;
    return status_ok();
}

static struct status store_choice(const struct option_spec *spec, const char *text) {
    int32_t choice = find_choice(spec->choices, text);
    if (choice < 0) {
        char words[LABEL_BYTES];
        join_choices(spec->choices, words);
        return status_error(STATUS_INVALID, "'%s' is not one of %s", text, words);
    }
    *(int32_t *)spec->value = choice;
    return status_ok();
}

static struct status add_text(struct option_texts *texts, const char *text) {
    if (texts->count == MAX_OPTION_TEXTS)
        return status_error(STATUS_EXHAUSTED, "it may be given only %d times", MAX_OPTION_TEXTS);
    texts->items[texts->count++] = text;
    return status_ok();
}

static struct status store(const struct option_spec *spec, const char *text) {
    switch (spec->kind) {
    case OPTION_SWITCH:
        return store_switch(spec, text);
    case OPTION_INTEGER:
    case OPTION_LONG:
        return store_whole(spec, text);
    case OPTION_NUMBER:
        return store_number(spec, text);
    case OPTION_CHOICE:
        return store_choice(spec, text);
    case OPTION_TEXT:
    case OPTION_TEXTS:
    case OPTION_PROSE:
        break;
    }
    if (text[0] == '\0')
        return status_error(STATUS_INVALID, "the value is empty");
    if (spec->kind == OPTION_TEXTS)
        return add_text(spec->value, text);
    *(const char **)spec->value = text;
    return status_ok();
}

struct variable_name option_variable(const char *flag) {
    struct variable_name variable;
    snprintf(variable.text, sizeof variable.text, "LOCKSTEP_%s", flag);
    for (char *letter = variable.text; *letter != '\0'; letter++)
        *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
    return variable;
}

/* The clean value takes the other's place in the environment, which then owns it. The first
 * variable of a file with a byte-order mark has that mark in its name. */
static void clean_variable(struct variable_name variable) {
    char marked[sizeof BYTE_ORDER_MARK + sizeof variable.text];
    snprintf(marked, sizeof marked, BYTE_ORDER_MARK "%s", variable.text);
    const char *given = getenv(variable.text);
    if (given == NULL)
        given = getenv(marked);
    if (given == NULL)
        return;
    char *copy = duplicate(given, strlen(given) + 1, 1);
    INVARIANT(setenv(variable.text, trim(copy), true) == 0);
    free(copy);
}

static struct status store_from_environment(const struct option_spec *spec) {
    struct variable_name variable = option_variable(spec->name);
    if (spec->kind != OPTION_PROSE)
        clean_variable(variable);
    const char *text = getenv(variable.text);
    if (text == NULL || text[0] == '\0')
        return status_ok();
    return status_within(store(spec, text), "%s", variable.text);
}

/* Takes the flag for which getopt_long() has just returned `code`. */
static struct status take_flag(const struct option_spec *table, char **argv, int code) {
    if (code == ':')
        return status_error(STATUS_INVALID, "%s needs a value", argv[optind - 1]);
    if (code == '?' && optopt >= FIRST_CODE)
        return status_error(STATUS_INVALID, "--%s takes no value", table[optopt - FIRST_CODE].name);
    if (code == '?' && optopt != 0)
        return status_error(STATUS_INVALID, "unknown flag -%c; see --help", optopt);
    if (code == '?')
        return status_error(STATUS_INVALID, "unknown flag %s; see --help", argv[optind - 1]);

    const struct option_spec *spec = &table[code - FIRST_CODE];
    const char *typed = argv[optarg == argv[optind - 1] ? optind - 2 : optind - 1];
    if (strncmp(typed + 2, spec->name, strlen(spec->name)) != 0)
        return status_error(STATUS_INVALID, "unknown flag %s; did you mean --%s?", typed,
                            spec->name);
    return status_within(store(spec, optarg != NULL ? optarg : "1"), "--%s", spec->name);
}

struct status options_parse(const struct option_spec *table, int argc, char **argv,
                            struct operands *operands) {
    struct option flags[MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    bool given[MAX_OPTIONS] = {false};
    int count = 0;
    for (; table[count].name != NULL; count++) {
        INVARIANT(count < MAX_OPTIONS);
        int argument = table[count].kind == OPTION_SWITCH ? no_argument : required_argument;
        flags[count + 1] = (struct option){table[count].name, argument, NULL, FIRST_CODE + count};
    }

    *operands = (struct operands){0};
    optind = 0; /* This makes glibc start afresh. */
    for (int code; (code = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
        if (code == 'h') {
            operands->wants_help = true;
            return status_ok();
        }
        TRY(take_flag(table, argv, code));
        given[code - FIRST_CODE] = true;
    }
    for (int i = 0; i < count; i++)
        if (!given[i])
            TRY(store_from_environment(&table[i]));
    operands->words = argv + optind;
    operands->count = argc - optind;
    return status_ok();
}

void options_print_help(const struct option_spec *table, FILE *stream) {
    for (const struct option_spec *spec = table; spec->name != NULL; spec++) {
        char words[LABEL_BYTES];
        join_choices(spec->choices, words);
        int width = fprintf(stream, "  --%s %s", spec->name,
                            spec->placeholder != NULL ? spec->placeholder : words);
        if (width >= HELP_COLUMN) {
            fputc('\n', stream);
            width = 0;
        }
        fprintf(stream, "%*s%s\n", HELP_COLUMN - width, "", spec->help);
    }
}
