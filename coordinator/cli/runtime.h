/* What a command needs around its engine: the model, the event loop and the signals. */
#ifndef COORDINATOR_CLI_RUNTIME_H
#define COORDINATOR_CLI_RUNTIME_H

#include <linux/limits.h>

#include "coordinator/cli/settings.h"
#include "coordinator/ops/command_loop.h"

struct runtime {
    struct model model;
    struct engine_config engine_config;
    struct event_base *loop;
    struct event *interrupt, *terminate;
    int signal; /* SIGINT or SIGTERM, once one has broken the loop */
    char worker_program[PATH_MAX];
};

/* Paths start at the executable's real folder, so that an install can be moved or linked to. */
struct status installed_path(const char *relative, char path[PATH_MAX]);

/* After a failure there is nothing to close. The runtime must not move. */
struct status runtime_open(const struct settings *settings, struct runtime *runtime);

/* Opens only the model's shape, with no loop or signals, for a command that blocks. */
struct status runtime_open_bare(const struct settings *settings, struct runtime *runtime);

/* Reads the rest of a bare runtime's model, with the refusals and warnings of runtime_open(). */
struct status runtime_read_text(struct runtime *runtime);

/* The same as runtime_open(), with a model from model_open_random(). */
struct status runtime_open_random(const struct settings *settings, int32_t layers,
                                  struct runtime *runtime);

/* Gives a zeroed runtime only its loop and signals, for a command that has no model. */
void runtime_open_loop(struct runtime *runtime);

static inline struct command_loop runtime_loop(const struct runtime *runtime) {
    return (struct command_loop){runtime->loop, &runtime->signal};
}

void runtime_close(struct runtime *runtime);

#endif
