/* Takes a request to its route: by its path, past the API key, and with its body parsed. */
#ifndef COORDINATOR_HTTP_DISPATCH_H
#define COORDINATOR_HTTP_DISPATCH_H

#include "coordinator/http/background.h"
#include "coordinator/http/route.h"

struct dispatcher {
    struct api api;
    const char *key; /* or NULL */
    struct connections *connections;
    struct background *background;
};

/* evhttp's callback. `context` is the dispatcher. */
void dispatch_request(struct evhttp_request *request, void *context);

#endif
