#ifndef COORDINATOR_HTTP_ROUTE_H
#define COORDINATOR_HTTP_ROUTE_H

#include "coordinator/api/request.h"
#include "coordinator/engine/engine.h"
#include "coordinator/http/exchange.h"

struct api {
    struct event_base *loop;
    const struct model *model;
    struct engine *engine;
    int64_t started_s; /* Unix time */
    struct background *grammar_thread;
    const struct connections *connections;
};

struct route {
    const char *path;
    /* A POST route turns its body into `*prepared`, possibly off the event loop's thread. A failure
     * is the client's fault. A GET route has none. */
    struct status (*prepare)(const struct route *route, const struct model *model,
                             struct fields *body, void **prepared);
    /* Takes over the exchange, and what was prepared. */
    void (*answer)(const struct api *api, struct exchange *exchange, void *prepared);
    const struct dialect *dialect; /* of its body, if that describes a request */
    bool generates; /* A prompt far beyond the context need not be tokenised to its end. */
    bool is_prefix; /* of the paths of a GET route, which is given the rest of each as `prepared` */
};

extern const struct route COMPLETIONS_ROUTE, CHAT_ROUTE, MESSAGES_ROUTE, RESPONSES_ROUTE;
extern const struct route TOKENIZE_ROUTE, DETOKENIZE_ROUTE, COUNT_TOKENS_ROUTE, INPUT_TOKENS_ROUTE;
extern const struct route MODELS_ROUTE, MODEL_ROUTE, TOKENIZER_ROUTE;
extern const struct route HEALTH_ROUTE, METRICS_ROUTE, STATUS_ROUTE, PAGE_ROUTE;

/* The page holds no data, so it can be the body of a 401, and ask for the key. */
void send_status_page(struct exchange *exchange, int status);

#endif
