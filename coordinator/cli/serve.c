#include <signal.h>

#include "base/clock.h"
#include "base/host/supervisor.h"
#include "base/log.h"
#include "base/version.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/http/server.h"

static const struct timeval DRAIN_POLL = {.tv_usec = 50000};
static const struct timeval FEED = {.tv_usec = SUPERVISOR_FEED_MS * 1000};

enum {
    DRAIN_MS = 30000, /* for open requests to finish after SIGTERM */
    LINGER_MS = 1000, /* for errors to reach their clients after the engine has stopped */
};

struct service {
    struct runtime runtime;
    struct status failure; /* logged last, after the requests that it ended */
};

static void on_failure(void *context, const struct status *cause) {
    struct service *service = context;
    service->failure = *cause;
    event_base_loopexit(service->runtime.loop, NULL);
}

/* Runs the loop until every reply has been sent, the time is up, or a signal comes. */
static void finish_replies(struct runtime *runtime, const struct http_server *server,
                           int64_t within_ms) {
    int64_t end_ms = monotonic_ms() + within_ms;
    runtime->signal = 0;
    while (runtime->signal == 0 && http_is_busy(server) && monotonic_ms() < end_ms) {
        event_base_loopexit(runtime->loop, &DRAIN_POLL);
        event_base_dispatch(runtime->loop);
    }
}

static void on_feed(evutil_socket_t unused, short what, void *context) {
    (void)unused, (void)what, (void)context;
    supervisor_feed();
}

static void run(struct runtime *runtime, const struct http_server *server, struct engine *engine) {
    struct event *feeder = event_new(runtime->loop, -1, EV_PERSIST, on_feed, NULL);
    INVARIANT(feeder != NULL && event_add(feeder, &FEED) == 0);
    supervisor_ready();
    event_base_dispatch(runtime->loop);
    if (runtime->signal == SIGTERM && http_is_busy(server)) {
        engine_drain(engine);
        log_line("finishing the open requests, for up to %d s", DRAIN_MS / 1000);
        finish_replies(runtime, server, DRAIN_MS);
    }
    engine_stop(engine);
    finish_replies(runtime, server, LINGER_MS);
    event_free(feeder);
}

static struct status serve(const struct settings *settings, struct service *service) {
    struct runtime *runtime = &service->runtime;
    struct http_server *server;
    TRY(http_open(runtime->loop, settings->host, settings->port, settings->api_key,
                  settings->origins, &server));
    runtime->engine_config.hold_s = settings->hold_s;
    struct engine *engine = NULL;
    struct status status =
        engine_open(runtime->loop, &runtime->model, &runtime->engine_config,
                    (struct engine_listener){.failed = on_failure, .context = service}, &engine);
    if (!failed(status)) {
        http_serve(server, &runtime->model, engine);
        run(runtime, server, engine);
    }
    http_close(server);
    if (engine != NULL)
        engine_close(engine);
    return failed(status) ? status : service->failure;
}

int serve_command(int argc, char **argv) {
    static const struct command_line command = {
        .usage = "Usage: lockstep serve [FLAGS]\n\nServes a model over HTTP.",
        .default_slots = DEFAULT_SERVING_SLOTS};
    struct settings settings = settings_parse(&command, argc, argv);

    check_usage(settings_check_http(&settings));
    log_line("version %s", spell_version().text);
    supervisor_open();
    struct service service = {0};
    struct status status = runtime_open(&settings, &service.runtime);
    if (!failed(status)) {
        status = serve(&settings, &service);
        runtime_close(&service.runtime);
    }
    return exit_code_for(status);
}
