#include "coordinator/http/exchange.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <poll.h>
#include <string.h>

#include "coordinator/http/json_text.h"
#include "proto/alloc.h"
#include "proto/clock.h"

enum { WATCH_MS = 50, KEEP_ALIVE_MS = 10000 };

struct exchange {
    struct evhttp_request *request; /* NULL once the client has left */
    struct evhttp_connection *connection;
    struct event *watch;
    void (*left)(void *context);
    void *context;
    bool streaming;
    int64_t written_ms;
};

static struct bufferevent *channel(const struct exchange *exchange) {
    return evhttp_connection_get_bufferevent(exchange->connection);
}

/* A client that waits for its reply must not time out as idle, and what it sends meanwhile can wait
 * in the kernel. evhttp resumes reading whenever it writes. */
static void pause_reading(const struct exchange *exchange) {
    bufferevent_disable(channel(exchange), EV_READ);
}

static void on_close(struct evhttp_connection *connection, void *context) {
    (void)connection;
    struct exchange *exchange = context;
    /* When evhttp finds the client gone, it detaches an unanswered request and leaves it to us. */
    if (evhttp_request_get_connection(exchange->request) == NULL)
        evhttp_request_free(exchange->request);
    exchange->request = NULL;
    event_del(exchange->watch);
    if (exchange->left != NULL)
        exchange->left(exchange->context);
}

static void send_chunk(struct exchange *exchange, const char *prefix, const char *bytes,
                       size_t length) {
    struct evbuffer *chunk = evbuffer_new();
    INVARIANT(chunk != NULL);
    evbuffer_add(chunk, prefix, strlen(prefix));
    evbuffer_add(chunk, bytes, length);
    evbuffer_add(chunk, "\n\n", 2);
    evhttp_send_reply_chunk(exchange->request, chunk);
    evbuffer_free(chunk);
    pause_reading(exchange);
    exchange->written_ms = monotonic_ms();
}

/* evhttp notices a departure only when it writes. This sees a FIN or a reset at any time. */
static void on_watch(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct exchange *exchange = context;
    struct pollfd client = {.fd = bufferevent_getfd(channel(exchange)), .events = POLLRDHUP};
    if (poll(&client, 1, 0) > 0)
        evhttp_connection_free(exchange->connection);
    else if (exchange->streaming && monotonic_ms() - exchange->written_ms >= KEEP_ALIVE_MS)
        send_chunk(exchange, ": ", "keep-alive", strlen("keep-alive"));
}

struct exchange *exchange_open(struct event_base *loop, struct evhttp_request *request) {
    struct exchange *exchange = allocate(1, sizeof *exchange);
    exchange->request = request;
    exchange->connection = evhttp_request_get_connection(request);
    exchange->watch = event_new(loop, -1, EV_PERSIST, on_watch, exchange);
    INVARIANT(exchange->watch != NULL);
    event_add(exchange->watch, &(struct timeval){.tv_usec = WATCH_MS * 1000L});
    evhttp_connection_set_closecb(exchange->connection, on_close, exchange);
    pause_reading(exchange);
    return exchange;
}

bool exchange_has_client(const struct exchange *exchange) {
    return exchange->request != NULL;
}

void exchange_on_departure(struct exchange *exchange, void (*left)(void *context), void *context) {
    exchange->left = left;
    exchange->context = context;
}

/* Frees the exchange. Returns the request that is still to be answered, if any. */
static struct evhttp_request *take_request(struct exchange *exchange) {
    struct evhttp_request *request = exchange->request;
    if (request != NULL)
        evhttp_connection_set_closecb(exchange->connection, NULL, NULL);
    event_free(exchange->watch);
    free(exchange);
    return request;
}

void exchange_reply(struct exchange *exchange, int status, const char *content_type,
                    struct buffer *body) {
    struct evhttp_request *request = take_request(exchange);
    if (request != NULL) {
        struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
        evhttp_add_header(headers, "Content-Type", content_type);
        if (status == HTTP_TOO_MANY_REQUESTS || status == HTTP_SERVUNAVAIL)
            evhttp_add_header(headers, "Retry-After", "1");
        if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
            evbuffer_add(evhttp_request_get_output_buffer(request), body->bytes, body->length);
        evhttp_send_reply(request, status,
                          status == HTTP_TOO_MANY_REQUESTS ? "Too Many Requests" : NULL, NULL);
    }
    buffer_free(body);
}

void exchange_reply_json(struct exchange *exchange, int status, struct buffer *body) {
    exchange_reply(exchange, status, "application/json", body);
}

void exchange_fail(struct exchange *exchange, struct api_error error) {
    const char *type = error.status >= HTTP_INTERNAL            ? "server_error"
                       : error.status == HTTP_TOO_MANY_REQUESTS ? "rate_limit_error"
                                                                : "invalid_request_error";
    struct buffer body = {0};
    put_json(&body,
             json_pack("{s:{s:o,s:s,s:s?,s:s?}}", "error", "message", json_repaired(error.message),
                       "type", type, "param", error.param, "code", error.code));
    if (exchange->streaming) {
        exchange_send_event(exchange, &body);
        exchange_end(exchange);
    } else {
        exchange_reply_json(exchange, error.status, &body);
    }
}

void exchange_begin_stream(struct exchange *exchange) {
    exchange->streaming = true;
    exchange->written_ms = monotonic_ms();
    if (exchange->request == NULL)
        return;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(exchange->request);
    evhttp_add_header(headers, "Content-Type", "text/event-stream");
    evhttp_add_header(headers, "Cache-Control", "no-cache");
    evhttp_send_reply_start(exchange->request, HTTP_OK, NULL);
    pause_reading(exchange);
}

void exchange_send_event(struct exchange *exchange, struct buffer *data) {
    if (exchange->request != NULL)
        send_chunk(exchange, "data: ", data->bytes, data->length);
    buffer_free(data);
}

void exchange_end(struct exchange *exchange) {
    INVARIANT(exchange->streaming || exchange->request == NULL);
    struct evhttp_request *request = take_request(exchange);
    if (request != NULL)
        evhttp_send_reply_end(request);
}
