/* An exchange lasts from an HTTP request's arrival to its reply's end and its log line. Its owner
 * always ends it, with exchange_reply(), exchange_fail() or exchange_end(). Once the client has
 * left, writes do nothing. */
#ifndef COORDINATOR_HTTP_EXCHANGE_H
#define COORDINATOR_HTTP_EXCHANGE_H

#include <stdbool.h>

#include "coordinator/api/api_error.h"
#include "coordinator/http/connection.h"

enum {
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN_ORIGIN = 403,
    HTTP_TOO_MANY_REQUESTS = 429,
    KEEP_ALIVE_SECONDS = 10,
    MAX_BACKLOG_BYTES = 4 << 20, /* of a stream that is not being read, besides its largest write */
    /* Replies up to this size go on whatever the budget, so that a crowd does not end them. */
    SMALL_REPLY_BYTES = 1 << 20,
};

struct exchange_options {
    const char *method, *path; /* for the log */
    enum error_shape errors;
    bool polled; /* logged only if it fails */
};

/* Both are called from the event loop, and may end the exchange. */
struct exchange_listener {
    void (*left)(void *context);  /* the client has gone, or was too slow and has been dropped */
    void (*quiet)(void *context); /* a stream has sent nothing for KEEP_ALIVE_SECONDS */
    void *context;
};

struct exchange;

struct exchange *exchange_open(struct connections *all, struct evhttp_request *request,
                               struct exchange_options options);

bool exchange_has_client(const struct exchange *exchange);
void exchange_listen(struct exchange *exchange, struct exchange_listener listener);
void exchange_forget_body(struct exchange *exchange);
void exchange_add_header(struct exchange *exchange, const char *name, const char *value);

/* Counts `bytes` as what the request now holds. Returns whether the server is within its budget. */
bool exchange_charge(struct exchange *exchange, size_t bytes);

/* The end of its line in the log, to append to. It must never hold a user's or the model's text. */
struct buffer *exchange_note(struct exchange *exchange);

/* Takes over `body`'s bytes. */
void exchange_reply(struct exchange *exchange, int status, const char *content_type,
                    struct buffer *body);
void exchange_reply_json(struct exchange *exchange, int status, struct buffer *body);

/* No stream may have begun. */
void exchange_fail(struct exchange *exchange, struct api_error error);

/* Sends the headers of a stream of server-sent events. */
void exchange_begin_stream(struct exchange *exchange);

/* Takes over the bytes of `events`, which may be none. */
void exchange_send(struct exchange *exchange, struct buffer *events);

/* This ends a stream, or an exchange whose client has left. */
void exchange_end(struct exchange *exchange);

#endif
