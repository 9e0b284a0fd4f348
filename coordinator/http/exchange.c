#include "coordinator/http/exchange.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"

/* Only the log sees this status, as in nginx. */
enum { CLIENT_LEFT = 499 };

static const struct timeval WATCH_INTERVAL = {.tv_usec = 20000};
static const struct timeval KEEP_ALIVE = {.tv_sec = KEEP_ALIVE_SECONDS};

struct exchange {
    struct evhttp_request *request; /* NULL once the client has left */
    struct evhttp_connection *http;
    struct connection *connection;
    struct event *readable, *watch, *quiet;
    struct exchange_listener listener;
    char title[128];
    struct buffer note;
    enum error_shape errors;
    bool polled, streaming, too_slow;
    size_t largest_write;
    int64_t began_ms;
};

static struct bufferevent *channel(const struct exchange *exchange) {
    return evhttp_connection_get_bufferevent(exchange->http);
}

/* A client that waits for its reply must not time out as idle, and what it sends meanwhile can wait
 * in the kernel. evhttp resumes reading whenever it writes. */
static void pause_reading(const struct exchange *exchange) {
    bufferevent_disable(channel(exchange), EV_READ);
}

static void on_close(void *context) {
    struct exchange *exchange = context;
    /* When evhttp finds the client gone, it detaches an unanswered request and leaves it to us. */
    if (evhttp_request_get_connection(exchange->request) == NULL)
        evhttp_request_free(exchange->request);
    exchange->request = NULL;
    event_del(exchange->readable);
    event_del(exchange->watch);
    event_del(exchange->quiet);
    if (exchange->listener.left != NULL)
        exchange->listener.left(exchange->listener.context);
}

/* evhttp notices a departure only when it writes. This sees a FIN or a reset at once, or by polling
 * if the client has already sent its next request. */
static void on_watch(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct exchange *exchange = context;
    struct pollfd client = {.fd = bufferevent_getfd(channel(exchange)), .events = POLLRDHUP};
    if (exchange->too_slow || poll(&client, 1, 0) > 0)
        evhttp_connection_free(exchange->http);
    else
        event_add(exchange->watch, &WATCH_INTERVAL);
}

static void on_quiet(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct exchange *exchange = context;
    exchange->listener.quiet(exchange->listener.context);
}

struct exchange *exchange_open(struct connections *all, struct evhttp_request *request,
                               struct exchange_options options) {
    struct exchange *exchange = allocate(1, sizeof *exchange);
    *exchange = (struct exchange){.request = request,
                                  .http = evhttp_request_get_connection(request),
                                  .connection = connection_claim(all, request, on_close, exchange),
                                  .errors = options.errors,
                                  .polled = options.polled,
                                  .began_ms = monotonic_ms()};
    snprintf(exchange->title, sizeof exchange->title, "%s %s", options.method, options.path);
    for (char *at = exchange->title; *at != '\0'; at++)
        *at = *at >= ' ' && *at <= '~' ? *at : '?';

    struct event_base *loop = evhttp_connection_get_base(exchange->http);
    exchange->readable =
        event_new(loop, bufferevent_getfd(channel(exchange)), EV_READ, on_watch, exchange);
    exchange->watch = evtimer_new(loop, on_watch, exchange);
    exchange->quiet = evtimer_new(loop, on_quiet, exchange);
    INVARIANT(exchange->readable != NULL && exchange->watch != NULL && exchange->quiet != NULL);
    event_add(exchange->readable, NULL);
    pause_reading(exchange);
    return exchange;
}

bool exchange_has_client(const struct exchange *exchange) {
    return exchange->request != NULL;
}

void exchange_listen(struct exchange *exchange, struct exchange_listener listener) {
    exchange->listener = listener;
}

void exchange_forget_body(struct exchange *exchange) {
    if (exchange->request != NULL)
        connection_forget_body(exchange->connection);
}

bool exchange_charge(struct exchange *exchange, size_t bytes) {
    if (exchange->request == NULL)
        return true;
    connection_charge(exchange->connection, bytes);
    return !connection_is_over_budget(exchange->connection);
}

void exchange_add_header(struct exchange *exchange, const char *name, const char *value) {
    if (exchange->request != NULL)
        evhttp_add_header(evhttp_request_get_output_headers(exchange->request), name, value);
}

struct buffer *exchange_note(struct exchange *exchange) {
    return &exchange->note;
}

static void log_exchange(struct exchange *exchange, int status) {
    if (exchange->polled && (status == HTTP_OK || status == HTTP_SERVUNAVAIL))
        return;
    buffer_append(&exchange->note, "", 1);
    log_line("%s %d in %" PRId64 " ms%s%s%s", exchange->title,
             exchange->request != NULL ? status : CLIENT_LEFT, monotonic_ms() - exchange->began_ms,
             exchange->note.length > 1 ? ": " : "", exchange->note.bytes,
             exchange->too_slow ? "; the client was dropped for reading too slowly" : "");
}

/* Logs and frees the exchange. Returns the request that is still to be answered, if any. */
static struct evhttp_request *take_request(struct exchange *exchange, int status) {
    struct evhttp_request *request = exchange->request;
    log_exchange(exchange, status);
    if (request != NULL)
        connection_release(exchange->connection);
    event_free(exchange->readable);
    event_free(exchange->watch);
    event_free(exchange->quiet);
    buffer_free(&exchange->note);
    free(exchange);
    return request;
}

void exchange_reply(struct exchange *exchange, int status, const char *content_type,
                    struct buffer *body) {
    exchange_add_header(exchange, "Content-Type", content_type);
    if (status == HTTP_TOO_MANY_REQUESTS || status == HTTP_SERVUNAVAIL)
        exchange_add_header(exchange, "Retry-After", "1");
    struct evhttp_request *request = take_request(exchange, status);
    if (request != NULL) {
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
    INVARIANT(!exchange->streaming);
    /* A message may quote the request, and so stays out of the log. */
    if (exchange->note.length == 0 && (error.code != NULL || error.param != NULL))
        buffer_append_text(&exchange->note, error.code != NULL ? error.code : error.param);
    struct buffer body = {0};
    put_error(&body, exchange->errors, &error);
    exchange_reply_json(exchange, error.status, &body);
}

void exchange_begin_stream(struct exchange *exchange) {
    exchange->streaming = true;
    if (exchange->request == NULL)
        return;
    exchange_add_header(exchange, "Content-Type", "text/event-stream");
    exchange_add_header(exchange, "Cache-Control", "no-cache");
    exchange_add_header(exchange, "X-Accel-Buffering", "no");
    evhttp_send_reply_start(exchange->request, HTTP_OK, NULL);
    pause_reading(exchange);
    event_add(exchange->quiet, &KEEP_ALIVE);
}

void exchange_send(struct exchange *exchange, struct buffer *events) {
    if (exchange->request != NULL && events->length > 0) {
        struct evbuffer *chunk = evbuffer_new();
        INVARIANT(chunk != NULL && evbuffer_add(chunk, events->bytes, events->length) == 0);
        evhttp_send_reply_chunk(exchange->request, chunk);
        evbuffer_free(chunk);
        pause_reading(exchange);
        event_add(exchange->quiet, &KEEP_ALIVE);

        exchange->largest_write = MAX(exchange->largest_write, events->length);
        size_t backlog = evbuffer_get_length(bufferevent_get_output(channel(exchange)));
        size_t allowed =
            connection_is_over_budget(exchange->connection) ? SMALL_REPLY_BYTES : MAX_BACKLOG_BYTES;
        if (backlog > allowed + exchange->largest_write) {
            exchange->too_slow = true;
            event_active(exchange->watch, EV_TIMEOUT, 0);
        }
    }
    buffer_free(events);
}

void exchange_end(struct exchange *exchange) {
    INVARIANT(exchange->streaming || exchange->request == NULL);
    exchange->too_slow = exchange->too_slow && exchange->request == NULL;
    struct evhttp_request *request = take_request(exchange, HTTP_OK);
    if (request != NULL)
        evhttp_send_reply_end(request);
}
