#ifndef COORDINATOR_HTTP_SERVER_H
#define COORDINATOR_HTTP_SERVER_H

#include "coordinator/engine/engine.h"

struct http_server;

/* Binds the port, so that a busy one stops the start before any worker runs. Port 0 picks one.
 * `key` and `origins` are borrowed. They are NULL if no key is demanded, and no page allowed. */
struct status http_open(struct event_base *loop, const char *host, int32_t port, const char *key,
                        const char *origins, struct http_server **opened);

/* Must come before the loop runs. Both arguments must outlive the server. */
void http_serve(struct http_server *server, const struct model *model, struct engine *engine);

/* Whether any request that has arrived has yet to be sent the whole of its reply. */
bool http_is_busy(const struct http_server *server);

/* Returns the path of the route that answers `path`, which may be only its start, or else NULL. */
const char *http_route_path(const char *path);

/* The engine must have been stopped. */
void http_close(struct http_server *server);

#endif
