#include "coordinator/cli/runtime.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "coordinator/cli/template_check.h"

struct status installed_path(const char *relative, char path[PATH_MAX]) {
    char *folder = realpath("/proc/self/exe", NULL);
    if (folder == NULL)
        return status_error(STATUS_IO, "cannot find this program: /proc/self/exe: %s",
                            strerror(errno));
    *strrchr(folder, '/') = '\0';
    int length = snprintf(path, PATH_MAX, "%s/%s", folder, relative);
    free(folder);
    if (length >= PATH_MAX)
        return status_error(STATUS_IO, "the path of %s is too long", relative);
    return status_ok();
}

static void on_signal(evutil_socket_t number, short what, void *context) {
    (void)what;
    struct runtime *runtime = context;
    runtime->signal = number;
    event_base_loopbreak(runtime->loop);
}

static struct event *catch_signal(struct runtime *runtime, int number) {
    struct event *event = evsignal_new(runtime->loop, number, on_signal, runtime);
    INVARIANT(event != NULL && event_add(event, NULL) == 0);
    return event;
}

static struct status prepare_for_workers(const struct settings *settings, struct runtime *runtime) {
    *runtime = (struct runtime){.engine_config = settings->engine};
    runtime->engine_config.channel.command.program = runtime->worker_program;
    /* If a parent left this ignored, workers' exit codes would be lost. */
    signal(SIGCHLD, SIG_DFL);
    /* Local workers would take it up, but their channel has no key. */
    unsetenv("LOCKSTEP_KEY");
    return installed_path("lockstep-worker", runtime->worker_program);
}

void runtime_open_loop(struct runtime *runtime) {
    runtime->loop = event_base_new();
    INVARIANT(runtime->loop != NULL);
    runtime->interrupt = catch_signal(runtime, SIGINT);
    runtime->terminate = catch_signal(runtime, SIGTERM);
    signal(SIGPIPE, SIG_IGN);
}

struct status runtime_open_bare(const struct settings *settings, struct runtime *runtime) {
    TRY(prepare_for_workers(settings, runtime));
    char demo[PATH_MAX];
    TRY(installed_path("../share/lockstep/demo", demo));
    TRY(model_open_shape(settings->model != NULL ? settings->model : demo, &runtime->model));
    if (settings->engine.vision != VISION_OFF)
        model_open_vision(&runtime->model, (float)settings->vision_eps);
    return status_ok();
}

struct status runtime_read_text(struct runtime *runtime) {
    struct model *model = &runtime->model;
    TRY(model_read_text(model));
    warn_of_unknown_template(model->dir);
    if (runtime->engine_config.vision != VISION_OFF && model->shape.vision.depth > 0 &&
        failed(model->blindness))
        log_line("warning: the model will take no images: %s", model->blindness.message);
    return status_ok();
}

struct status runtime_open(const struct settings *settings, struct runtime *runtime) {
    TRY(runtime_open_bare(settings, runtime));
    struct status status = runtime_read_text(runtime);
    if (failed(status)) {
        runtime_close(runtime);
        return status;
    }
    runtime_open_loop(runtime);
    return status_ok();
}

struct status runtime_open_random(const struct settings *settings, int32_t layers,
                                  struct runtime *runtime) {
    TRY(prepare_for_workers(settings, runtime));
    TRY(model_open_random(settings->model, layers, &runtime->model));
    /* Local workers are to open neither a checkpoint nor a disk cache. */
    runtime->engine_config.channel.command.cache_dir = NULL;
    unsetenv("LOCKSTEP_MODEL");
    unsetenv("LOCKSTEP_CACHE_DIR");
    runtime_open_loop(runtime);
    return status_ok();
}

void runtime_close(struct runtime *runtime) {
    if (runtime->loop != NULL) {
        event_free(runtime->interrupt);
        event_free(runtime->terminate);
        event_base_free(runtime->loop);
    }
    model_close(&runtime->model);
}
