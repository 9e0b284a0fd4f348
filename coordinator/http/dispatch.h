/* The dispatcher finds a request's route by its path, checks its origin and key, and parses the
 * body. */
#ifndef COORDINATOR_HTTP_DISPATCH_H
#define COORDINATOR_HTTP_DISPATCH_H

#include "coordinator/engine/background.h"
#include "coordinator/http/route.h"

struct dispatcher {
    struct api api;
    const char *key, *origins; /* either may be NULL */
    bool on_loopback;
    struct connections *connections;
    struct background *medium_bodies, *large_bodies, *new_images;
};

/* Returns NULL if no route answers this path. */
const struct route *find_route(const char *path);

/* evhttp calls this. `context` is the dispatcher. */
void dispatch_request(struct evhttp_request *request, void *context);

#endif
