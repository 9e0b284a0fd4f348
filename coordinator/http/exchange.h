/* One HTTP request, from its arrival to the end of its reply. Its owner always ends it, with
 * exchange_reply(), exchange_fail() or exchange_end(). Once the client has left, writes do nothing.
 */
#ifndef COORDINATOR_HTTP_EXCHANGE_H
#define COORDINATOR_HTTP_EXCHANGE_H

#include <event2/http.h>
#include <stdbool.h>

#include "coordinator/reply/buffer.h"

enum {
    HTTP_TOO_MANY_REQUESTS = 429,
    IDLE_SECONDS = 120, /* for a client that neither sends its request nor reads its reply */
};

struct api_error {
    int status;
    const char *message;
    const char *code, *param; /* may be NULL */
};

struct exchange;

struct exchange *exchange_open(struct event_base *loop, struct evhttp_request *request);

bool exchange_has_client(const struct exchange *exchange);

/* `left` is called from the event loop if the client goes away. It may end the exchange. */
void exchange_on_departure(struct exchange *exchange, void (*left)(void *context), void *context);

/* Takes over `body`'s bytes. */
void exchange_reply(struct exchange *exchange, int status, const char *content_type,
                    struct buffer *body);
void exchange_reply_json(struct exchange *exchange, int status, struct buffer *body);

/* In OpenAI's shape: as the reply, or as a stream's last event. */
void exchange_fail(struct exchange *exchange, struct api_error error);

/* Sends the headers of a stream of server-sent events, and then keep-alive comments. */
void exchange_begin_stream(struct exchange *exchange);

/* Takes over `data`'s bytes, which hold no line break. */
void exchange_send_event(struct exchange *exchange, struct buffer *data);

/* For a stream, or an exchange whose client has left. */
void exchange_end(struct exchange *exchange);

#endif
