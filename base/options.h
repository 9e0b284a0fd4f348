/* Command-line flags from a table. A flag `--some-name` can also be set as LOCKSTEP_SOME_NAME; the
 * command line wins. */
#ifndef BASE_OPTIONS_H
#define BASE_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/status.h"

enum option_kind {
    OPTION_SWITCH,  /* bool */
    OPTION_TEXT,    /* const char *, borrowed from argv or the environment */
    OPTION_INTEGER, /* int32_t, from `least` to `most` */
    OPTION_NUMBER,  /* double, from `least` to `most` */
    OPTION_CHOICE,  /* int32_t, an index into `choices` */
    OPTION_LONG,    /* int64_t, from `least` to `most` */
};

struct option_spec {
    const char *name; /* without the dashes; NULL ends the table */
    enum option_kind kind;
    void *value; /* holds the default beforehand */
    const char *placeholder, *help;
    double least, most;
    /* Ends with NULL. An OPTION_INTEGER may have such words too: word i stores -1 - i. */
    const char *const *choices;
};

struct operands {
    char **words;
    int32_t count;
    bool wants_help; /* --help or -h was given */
};

/* Parses argv[1..]. A bad value, an unknown flag or a missing value is named. Flags cannot be
 * abbreviated, since a new flag would then break scripts. Operands point into the reordered argv.
 */
struct status options_parse(const struct option_spec *table, int argc, char **argv,
                            struct operands *operands);

void options_print_help(const struct option_spec *table, FILE *stream);

#endif
