/* A table describes a command's flags. A flag `--some-name` can also be set as LOCKSTEP_SOME_NAME;
 * the command line wins. A variable is read without the byte-order mark, spaces and line end that
 * it may have brought from a settings file. */
#ifndef BASE_OPTIONS_H
#define BASE_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/status.h"

enum option_kind {
    OPTION_SWITCH,  /* The value is a bool. */
    OPTION_TEXT,    /* The value is a const char *, borrowed from argv or the environment. */
    OPTION_INTEGER, /* The value is an int32_t from `least` to `most`. */
    OPTION_NUMBER,  /* The value is a double from `least` to `most`. */
    OPTION_CHOICE,  /* The value is an int32_t that indexes `choices`. */
    OPTION_LONG,    /* The value is an int64_t from `least` to `most`. */
    OPTION_TEXTS,   /* The value is a struct option_texts, to which each use of the flag adds. */
    OPTION_PROSE,   /* This is an OPTION_TEXT whose variable keeps its spaces and line ends. */
};

enum { MAX_OPTION_TEXTS = 64 };

struct option_texts {
    const char *items[MAX_OPTION_TEXTS];
    int32_t count;
};

struct option_spec {
    const char *name; /* The name has no dashes before it. NULL ends the table. */
    enum option_kind kind;
    void *value; /* The value holds the default beforehand. */
    const char *placeholder, *help;
    double least, most;
    /* The list ends with NULL. An OPTION_INTEGER may have such words too: word i stores -1 - i. */
    const char *const *choices;
};

struct operands {
    char **words;
    int32_t count;
    bool wants_help; /* --help or -h was given. */
};

/* Parses argv[1..]. A bad value, an unknown flag or a missing value is named. Flags cannot be
 * abbreviated, since a new flag would then break scripts. Operands point into the reordered argv.
 */
struct status options_parse(const struct option_spec *table, int argc, char **argv,
                            struct operands *operands);

/* Returns the name of the variable that sets a flag. */
struct variable_name {
    char text[96];
} option_variable(const char *flag);

void options_print_help(const struct option_spec *table, FILE *stream);

#endif
