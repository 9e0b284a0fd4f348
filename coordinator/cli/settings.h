/* These are the flags that every command with a model shares. */
#ifndef COORDINATOR_CLI_SETTINGS_H
#define COORDINATOR_CLI_SETTINGS_H

#include "base/options.h"
#include "coordinator/engine/engine.h"

enum { MAX_FLAGS = 64 };

enum { DEFAULT_SERVING_SLOTS = 8 };

struct settings {
    const char *model; /* NULL for the demo */
    const char *host, *api_key, *origins, *key_file, *operand;
    int32_t port;
    double vision_eps; /* or 0 for the config's */
    struct engine_config engine;
    double hold_s; /* A command passes this on to its engine if it can wait for a group. */
};

struct command_line {
    const char *usage;
    const struct option_spec *own_flags; /* or NULL */
    const char *operand;                 /* its name, if the command takes one */
    int32_t default_slots;
    void (*set_defaults)(struct engine_config *config); /* or NULL */
};

/* Ends the program after printing help or an error, if the command line asks for either. */
struct settings settings_parse(const struct command_line *command, int argc, char **argv);

/* Returns the table of the shared flags, for their names and kinds alone. */
const struct option_spec *settings_flags(void);

/* Both lists end with an entry that has no name. `flags` may be NULL. */
void append_flags(struct option_spec table[MAX_FLAGS], const struct option_spec *flags);

/* Checks the flags that only a server uses. */
struct status settings_check_http(const struct settings *settings);

#endif
