#include "coordinator/ops/own_engine.h"

static void on_ready(void *start) {
    complete(start, status_ok());
}

static void on_failure(void *start, const struct status *cause) {
    complete(start, *cause);
}

struct status own_engine_start(struct own_engine *own, struct command_loop loop,
                               const struct model *model, const struct engine_config *config) {
    own->start = (struct completion){.loop = loop};
    struct engine_listener listener = {
        .ready = on_ready, .failed = on_failure, .context = &own->start};
    TRY(engine_open(loop.base, model, config, listener, &own->engine));
    return await_completion(&own->start);
}

void own_engine_close(struct own_engine *own) {
    if (own->engine != NULL)
        engine_close(own->engine);
    own->engine = NULL;
}
