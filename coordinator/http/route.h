#ifndef COORDINATOR_HTTP_ROUTE_H
#define COORDINATOR_HTTP_ROUTE_H

#include "coordinator/engine/engine.h"
#include "coordinator/http/exchange.h"
#include "coordinator/http/fields.h"

struct api {
    const struct model *model;
    struct engine *engine;
    int64_t started_s; /* Unix time */
};

struct route {
    const char *path;
    /* A POST route turns its body into `*prepared`, possibly off the event loop's thread. A failure
     * is the client's fault. A GET route has none. */
    struct status (*prepare)(const struct model *model, struct fields *body, void **prepared);
    /* Takes over the exchange, and what was prepared. */
    void (*answer)(const struct api *api, struct exchange *exchange, void *prepared);
};

extern const struct route COMPLETIONS_ROUTE, TOKENIZE_ROUTE, DETOKENIZE_ROUTE;
extern const struct route HEALTH_ROUTE, MODELS_ROUTE, METRICS_ROUTE;

#endif
