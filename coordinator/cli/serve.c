#include <stdlib.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/http/server.h"
#include "proto/log.h"

/* How long the server stays up after its engine, for errors to reach their clients. */
static const struct timeval LINGER = {.tv_sec = 1};

struct service {
    struct runtime runtime;
    bool was_ready;
    struct status failure; /* logged last, after the requests that it ended */
};

static void on_ready(void *context) {
    struct service *service = context;
    service->was_ready = true;
}

static void on_failure(void *context, const struct status *cause) {
    struct service *service = context;
    service->failure = *cause;
    event_base_loopexit(service->runtime.loop, service->was_ready ? &LINGER : NULL);
}

static void run(struct event_base *loop, struct engine *engine) {
    event_base_dispatch(loop);
    struct scheduler_load load = engine_report(engine).load;
    engine_stop(engine);
    if (load.running + load.queued > 0) {
        event_base_loopexit(loop, &LINGER);
        event_base_dispatch(loop);
    }
}

static struct status serve(const struct settings *settings, struct service *service) {
    struct runtime *runtime = &service->runtime;
    struct http_server *server;
    TRY(http_open(runtime->loop, settings->host, settings->port, settings->api_key, &server));
    struct engine *engine = NULL;
    struct status status =
        engine_open(runtime->loop, &runtime->model, &runtime->engine_config,
                    (struct engine_listener){on_ready, on_failure, service}, &engine);
    if (!failed(status)) {
        http_serve(server, &runtime->model, engine);
        run(runtime->loop, engine);
    }
    http_close(server);
    if (engine != NULL)
        engine_close(engine);
    return failed(status) ? status : service->failure;
}

/* An empty key is likely to be an unset variable, and must not leave the server open. */
static bool is_usable_key(const char *key) {
    for (const char *at = key; at != NULL && *at != '\0'; at++)
        if (*at <= ' ' || *at > '~')
            return false;
    return key == NULL || *key != '\0';
}

int serve_command(int argc, char **argv) {
    static const struct command_line command = {
        .usage = "Usage: lockstep serve [FLAGS]\n\nServes a model over HTTP.", .default_slots = 8};
    struct settings settings;
    int exit_code;
    if (!settings_parse(&command, argc, argv, &settings, NULL, &exit_code))
        return exit_code;

    if (!is_usable_key(settings.api_key)) {
        log_line("--api-key must be one or more ASCII letters, digits or punctuation marks");
        return EXIT_USAGE;
    }

    struct service service = {0};
    struct status status = runtime_open(&settings, &service.runtime);
    if (!failed(status)) {
        status = serve(&settings, &service);
        runtime_close(&service.runtime);
    }
    if (failed(status))
        log_line("%s", status.message);
    return failed(status) ? EXIT_FAILURE : EXIT_SUCCESS;
}
