/* This adds what evhttp 2.1 lacks: a count of its connections, a budget for what they all hold,
 * and refusals in JSON that reach a client which is still sending. */
#ifndef COORDINATOR_HTTP_CONNECTION_H
#define COORDINATOR_HTTP_CONNECTION_H

#include <event2/http.h>
#include <stdbool.h>

#include "coordinator/api/api_error.h"

enum {
    MAX_CONNECTIONS = 1024,
    MAX_HEADER_BYTES = 64 << 10,
    MAX_BODY_BYTES = 32 << 20,
    BUDGET_BYTES = 512 << 20, /* for all bodies, open requests and unsent replies */
    IDLE_SECONDS = 120,       /* for a client that neither sends its request nor reads its reply */
};

/* This refuses a request that the budget has no room for. */
extern const struct api_error OVER_BUDGET;

struct connections;
struct connection;

/* Applies the limits above to `http`, which must be freed first. */
struct connections *connections_create(struct evhttp *http);
void connections_free(struct connections *all);

/* Returns what counts towards the budget, plus the memory of the images that are being decoded. */
size_t connections_held_bytes(const struct connections *all);

/* Whether any request awaits its reply, or any reply has bytes that are still to be sent. */
bool connections_are_busy(const struct connections *all);

/* The connection of a request that has just arrived. Until it is released, `closed` is called if
 * the connection ends, and its socket is still open then. */
struct connection *connection_claim(struct connections *all, struct evhttp_request *request,
                                    void (*closed)(void *context), void *context);
void connection_release(struct connection *connection);

/* The request's body no longer takes memory. */
void connection_forget_body(struct connection *connection);

/* Counts `bytes` for the connection's request, instead of the last figure, until the release. */
void connection_charge(struct connection *connection, size_t bytes);

bool connection_is_over_budget(const struct connection *connection);

#endif
