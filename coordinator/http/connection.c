#include "coordinator/http/connection.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "coordinator/image/bitmap.h"

/* Closing while a refused client still sends would reset the refusal away. So the connection stays
 * until the client has been silent for LINGER, or has gone on for MOST_LINGER_MS. */
static const struct timeval LINGER = {.tv_sec = 5};
enum { MOST_LINGER_MS = 10 * 60 * 1000 };

enum stage {
    STAGE_NEW, /* evhttp has not shown its own object yet */
    STAGE_READING,
    STAGE_ANSWERED, /* what is written is a route's */
    STAGE_REFUSING,
    STAGE_LINGERING,
};

struct connection {
    LIST_ENTRY(connection) link;
    struct connections *all;
    struct bufferevent *channel;
    struct evhttp_connection *http;
    struct event *later; /* does what cannot be done inside evhttp's own calls */
    enum stage stage;
    int refusal; /* an HTTP status */
    int64_t refused_ms;
    size_t uploaded_bytes, request_bytes, unsent_bytes;
    void (*closed)(void *context);
    void *context;
};

struct connections {
    LIST_HEAD(, connection) list;
    int32_t count;
    size_t held_bytes; /* the sum of each connection's three counts */
};

_Static_assert(BUDGET_BYTES == 512 << 20, "the message gives the budget");
const struct api_error OVER_BUDGET = {
    .status = HTTP_SERVUNAVAIL,
    .message = "the server holds over 512 MiB of requests and replies; try again later"};

static void recount(struct connection *connection, size_t *count, size_t bytes) {
    connection->all->held_bytes = connection->all->held_bytes - *count + bytes;
    *count = bytes;
}

void connection_forget_body(struct connection *connection) {
    recount(connection, &connection->uploaded_bytes, 0);
}

void connection_charge(struct connection *connection, size_t bytes) {
    recount(connection, &connection->request_bytes, bytes);
}

/* Bitmaps have an allowance of their own, so that one client's photograph costs no other its reply.
 */
bool connection_is_over_budget(const struct connection *connection) {
    return connection->all->held_bytes > BUDGET_BYTES;
}

size_t connections_held_bytes(const struct connections *all) {
    return all->held_bytes + bitmaps_reserved_bytes();
}

static void refuse_soon(struct connection *connection, int status) {
    connection->stage = STAGE_REFUSING;
    connection->refusal = status;
    event_active(connection->later, EV_TIMEOUT, 0);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context) {
    (void)input;
    struct connection *connection = context;
    if (connection->stage == STAGE_ANSWERED && connection->closed == NULL && change->n_deleted > 0)
        connection->stage = STAGE_READING;
    recount(connection, &connection->uploaded_bytes, connection->uploaded_bytes + change->n_added);
    if (connection->stage == STAGE_READING && connection->uploaded_bytes > MAX_HEADER_BYTES &&
        connection_is_over_budget(connection))
        refuse_soon(connection, HTTP_SERVUNAVAIL);
}

/* What evhttp writes before a request has reached a route is "100 Continue" or an error in HTML. */
static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change,
                      void *context) {
    struct connection *connection = context;
    recount(connection, &connection->unsent_bytes, evbuffer_get_length(output));
    if (connection->stage != STAGE_READING || change->n_added == 0)
        return;
    struct evbuffer_ptr start;
    struct evbuffer_iovec line;
    char opening[sizeof "HTTP/1.1 400"] = "";
    evbuffer_ptr_set(output, &start, change->orig_size, EVBUFFER_PTR_SET);
    if (evbuffer_peek(output, -1, &start, &line, 1) > 0)
        memcpy(opening, line.iov_base, MIN(line.iov_len, sizeof opening - 1));
    long status = strtol(opening + strlen("HTTP/1.1"), NULL, 10);
    if (status >= HTTP_BADREQUEST)
        refuse_soon(connection, status == HTTP_ENTITYTOOLARGE ? (int)status : HTTP_BADREQUEST);
}

static void free_connection(struct connection *connection) {
    evbuffer_remove_cb(bufferevent_get_input(connection->channel), on_input, connection);
    evbuffer_remove_cb(bufferevent_get_output(connection->channel), on_output, connection);
    bufferevent_decref(connection->channel);
    connection_forget_body(connection);
    connection_charge(connection, 0);
    recount(connection, &connection->unsent_bytes, 0);
    connection->all->count--;
    LIST_REMOVE(connection, link);
    event_free(connection->later);
    free(connection);
}

static void on_close(struct evhttp_connection *http, void *context) {
    (void)http;
    struct connection *connection = context;
    if (connection->closed != NULL)
        connection->closed(connection->context);
    free_connection(connection);
}

static void discard_input(struct bufferevent *channel, void *context) {
    struct evbuffer *input = bufferevent_get_input(channel);
    evbuffer_drain(input, evbuffer_get_length(input));
    struct connection *connection = context;
    connection_forget_body(connection);
    bool must_go = connection->all->count > 2 * MAX_CONNECTIONS ||
                   monotonic_ms() - connection->refused_ms > MOST_LINGER_MS;
    event_add(connection->later, must_go ? &(struct timeval){0} : &LINGER);
}

static void on_linger_end(struct bufferevent *channel, short what, void *context) {
    (void)channel, (void)what;
    evhttp_connection_free(((struct connection *)context)->http);
}

static struct status refusal_cause(const struct connection *connection) {
    if (connection->refusal == HTTP_ENTITYTOOLARGE)
        return status_error(STATUS_EXHAUSTED,
                            "the body is over %d MiB; if it holds images, drop the older ones from "
                            "the history, or send smaller files",
                            MAX_BODY_BYTES >> 20);
    if (connection->refusal == HTTP_BADREQUEST)
        return status_error(STATUS_INVALID,
                            "the request is not valid HTTP, or its headers are over %d KiB",
                            MAX_HEADER_BYTES >> 10);
    if (connection->uploaded_bytes > 0)
        return status_error(STATUS_EXHAUSTED, "%s", OVER_BUDGET.message);
    return status_error(STATUS_EXHAUSTED, "over %d connections are open; try again later",
                        MAX_CONNECTIONS);
}

/* Takes the connection away from evhttp, whose unsent output stays unsent. */
static void refuse(struct connection *connection) {
    struct status cause = refusal_cause(connection);
    log_line("refused a request with %d: %s", connection->refusal, cause.message);
    struct buffer body = {0}, reply = {0};
    put_error(&body, ERROR_EITHER,
              &(struct api_error){.status = connection->refusal, .message = cause.message});
    buffer_printf(&reply,
                  "HTTP/1.1 %d Refused\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n"
                  "%sConnection: close\r\n\r\n",
                  connection->refusal, body.length,
                  connection->refusal == HTTP_SERVUNAVAIL ? "Retry-After: 1\r\n" : "");
    buffer_append_buffer(&reply, &body);
    int descriptor = bufferevent_getfd(connection->channel);
    send(descriptor, reply.bytes, reply.length, MSG_NOSIGNAL | MSG_DONTWAIT);
    shutdown(descriptor, SHUT_WR);
    buffer_free(&body);
    buffer_free(&reply);

    connection->stage = STAGE_LINGERING;
    connection->refused_ms = monotonic_ms();
    bufferevent_setcb(connection->channel, discard_input, NULL, on_linger_end, connection);
    bufferevent_disable(connection->channel, EV_WRITE);
    bufferevent_enable(connection->channel, EV_READ);
    discard_input(connection->channel, connection);
}

/* evhttp's connection is the argument of the callbacks that it has since given the channel. */
static void adopt(struct connection *connection) {
    void *http;
    bufferevent_getcb(connection->channel, NULL, NULL, NULL, &http);
    if (http == NULL) {
        free_connection(connection);
        return;
    }
    connection->http = http;
    evhttp_connection_set_closecb(http, on_close, connection);
    connection->stage = STAGE_READING;
    if (connection->refusal != 0)
        refuse(connection);
}

static void on_later(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct connection *connection = context;
    if (connection->stage == STAGE_NEW)
        adopt(connection);
    else if (connection->stage == STAGE_REFUSING)
        refuse(connection);
    else if (connection->stage == STAGE_LINGERING)
        evhttp_connection_free(connection->http);
}

static struct bufferevent *on_accept(struct event_base *loop, void *context) {
    struct connections *all = context;
    struct connection *connection = allocate(1, sizeof *connection);
    *connection = (struct connection){
        .all = all,
        .channel = bufferevent_socket_new(loop, -1, 0),
        .later = evtimer_new(loop, on_later, connection),
        .refusal = ++all->count > MAX_CONNECTIONS ? HTTP_SERVUNAVAIL : 0,
    };
    INVARIANT(connection->channel != NULL && connection->later != NULL);
    bufferevent_incref(connection->channel);
    evbuffer_add_cb(bufferevent_get_input(connection->channel), on_input, connection);
    evbuffer_add_cb(bufferevent_get_output(connection->channel), on_output, connection);
    LIST_INSERT_HEAD(&all->list, connection, link);
    /* This runs before the loop first polls the new socket. */
    event_active(connection->later, EV_TIMEOUT, 0);
    return connection->channel;
}

struct connections *connections_create(struct evhttp *http) {
    /* The usual soft limit of 1,024 descriptors would be met first. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = MAX(files.rlim_cur, MIN(files.rlim_max, 4 * MAX_CONNECTIONS));
        setrlimit(RLIMIT_NOFILE, &files);
    }
    struct connections *all = allocate(1, sizeof *all);
    evhttp_set_bevcb(http, on_accept, all);
    evhttp_set_max_body_size(http, MAX_BODY_BYTES);
    evhttp_set_max_headers_size(http, MAX_HEADER_BYTES);
    evhttp_set_timeout(http, IDLE_SECONDS);
    return all;
}

void connections_free(struct connections *all) {
    for (struct connection *at = LIST_FIRST(&all->list), *next; at != NULL; at = next) {
        next = LIST_NEXT(at, link);
        free_connection(at);
    }
    free(all);
}

bool connections_are_busy(const struct connections *all) {
    for (const struct connection *at = LIST_FIRST(&all->list); at != NULL; at = LIST_NEXT(at, link))
        if (at->stage == STAGE_ANSWERED &&
            (at->closed != NULL || evbuffer_get_length(bufferevent_get_output(at->channel)) > 0))
            return true;
    return false;
}

struct connection *connection_claim(struct connections *all, struct evhttp_request *request,
                                    void (*closed)(void *context), void *context) {
    struct connection *connection = LIST_FIRST(&all->list);
    while (connection->http != evhttp_request_get_connection(request))
        connection = LIST_NEXT(connection, link);
    connection->stage = STAGE_ANSWERED;
    connection->closed = closed;
    connection->context = context;
    return connection;
}

void connection_release(struct connection *connection) {
    connection->closed = NULL;
    connection_charge(connection, 0);
    connection_forget_body(connection);
}
