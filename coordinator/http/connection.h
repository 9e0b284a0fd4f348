/* This adds what evhttp 2.1 lacks: a count of its connections, a bound on what they all buffer,
 * and refusals in JSON that reach a client which is still sending. */
#ifndef COORDINATOR_HTTP_CONNECTION_H
#define COORDINATOR_HTTP_CONNECTION_H

#include <event2/http.h>
#include <stdbool.h>

enum {
    MAX_CONNECTIONS = 1024,
    MAX_HEADER_BYTES = 64 << 10,
    MAX_BODY_BYTES = 32 << 20,
    MAX_UPLOADED_BYTES = 512 << 20, /* of all the requests that have not been parsed yet */
    IDLE_SECONDS = 120, /* for a client that neither sends its request nor reads its reply */
};

struct connections;
struct connection;

/* Applies the limits above to `http`, which must be freed first. */
struct connections *connections_create(struct evhttp *http);
void connections_free(struct connections *all);

/* Whether any request awaits its reply, or any reply has bytes that are still to be sent. */
bool connections_are_busy(const struct connections *all);

/* The connection of a request that has just arrived. Until it is released, `closed` is called if
 * the connection ends, and its socket is still open then. */
struct connection *connection_claim(struct connections *all, struct evhttp_request *request,
                                    void (*closed)(void *context), void *context);
void connection_release(struct connection *connection);

/* The request's body no longer takes memory. */
void connection_forget_body(struct connection *connection);

#endif
