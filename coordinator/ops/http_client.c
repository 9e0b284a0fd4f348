#include "coordinator/ops/http_client.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <stdio.h>
#include <string.h>

enum { MAX_REPLY_BYTES = 1 << 28 };

static void drop_suffix(char *text, const char *suffix) {
    size_t length = strlen(text), dropped = strlen(suffix);
    if (length >= dropped && strcmp(text + length - dropped, suffix) == 0)
        text[length - dropped] = '\0';
}

static struct status read_uri(const struct evhttp_uri *uri, struct server_address *address) {
    const char *scheme = uri != NULL ? evhttp_uri_get_scheme(uri) : NULL;
    const char *host = uri != NULL ? evhttp_uri_get_host(uri) : NULL;
    /* This message leaves the URL out, since it may hold a password. */
    if (strchr(address->url, '@') != NULL)
        return status_error(STATUS_INVALID, "it may have no user or password; use --api-key");
    if (scheme != NULL && strcasecmp(scheme, "https") == 0)
        return status_error(STATUS_UNSUPPORTED,
                            "https is not supported; give the server's own http:// address");
    if (scheme == NULL || strcasecmp(scheme, "http") != 0 || host == NULL || host[0] == '\0' ||
        evhttp_uri_get_query(uri) != NULL || strlen(address->url) >= URL_PART_BYTES)
        return status_error(STATUS_INVALID, "'%.300s' is not http://HOST:PORT", address->url);
    address->port = evhttp_uri_get_port(uri) >= 0 ? (uint16_t)evhttp_uri_get_port(uri) : 80;
    snprintf(address->host, URL_PART_BYTES, "%s", host + (host[0] == '['));
    drop_suffix(address->host, "]");
    snprintf(address->prefix, URL_PART_BYTES, "%s", evhttp_uri_get_path(uri));
    drop_suffix(address->prefix, "/");
    drop_suffix(address->prefix, "/v1");
    return status_ok();
}

struct status server_address_parse(const char *url, struct server_address *address) {
    *address = (struct server_address){.url = url};
    struct evhttp_uri *uri = evhttp_uri_parse(url);
    struct status status = read_uri(uri, address);
    if (uri != NULL)
        evhttp_uri_free(uri);
    return status;
}

struct transfer {
    const struct http_client *client;
    struct http_call *call;
    struct evhttp_connection *connection;
    struct event *timer;
    struct completion end;
};

static void start_timer(const struct transfer *transfer) {
    int64_t patience_us = (int64_t)(1e6 * transfer->client->patience_s);
    struct timeval patience = {patience_us / 1000000, patience_us % 1000000};
    INVARIANT(event_add(transfer->timer, &patience) == 0);
}

static void on_timeout(evutil_socket_t unused, short what, void *context) {
    (void)unused, (void)what;
    struct transfer *transfer = context;
    const struct http_client *client = transfer->client;
    transfer->call->timed_out = true;
    complete(&transfer->end,
             status_error(STATUS_IO, "no answer came from %s within %g s; the server may be stuck",
                          client->address.url, client->patience_s));
}

static struct status take_lines(struct http_call *call) {
    size_t taken = 0;
    for (const char *end;
         (end = memchr(call->reply.bytes + taken, '\n', call->reply.length - taken)) != NULL;) {
        const char *line = call->reply.bytes + taken;
        TRY(call->take_line(call->context, line, (size_t)(end - line)));
        taken += (size_t)(end - line) + 1;
    }
    buffer_drop_front(&call->reply, taken);
    return status_ok();
}

static void on_chunk(struct evhttp_request *request, void *context) {
    struct transfer *transfer = context;
    struct evbuffer *input = evhttp_request_get_input_buffer(request);
    transfer->call->code = evhttp_request_get_response_code(request);
    if (transfer->end.is_done || evbuffer_get_length(input) == 0)
        return;
    buffer_append(&transfer->call->reply, (const char *)evbuffer_pullup(input, -1),
                  evbuffer_get_length(input));
    if (transfer->call->code != HTTP_OK || transfer->call->take_line == NULL)
        return;
    start_timer(transfer);
    struct status status = take_lines(transfer->call);
    if (failed(status))
        complete(&transfer->end, status);
}

static struct status unanswered(const struct transfer *transfer) {
    const struct server_address *address = &transfer->client->address;
    int dns_error =
        bufferevent_socket_get_dns_error(evhttp_connection_get_bufferevent(transfer->connection));
    if (dns_error != 0)
        return status_error(STATUS_IO, "cannot find the host %s: %s", address->host,
                            evutil_gai_strerror(dns_error));
    if (transfer->call->code != 0)
        return status_error(STATUS_IO, "the server at %s hung up during its reply", address->url);
    return status_error(STATUS_IO,
                        "no server answers at %s; check that `lockstep serve` runs, and its --host "
                        "and --port",
                        address->url);
}

static void on_error(enum evhttp_request_error error, void *context) {
    struct transfer *transfer = context;
    const char *url = transfer->client->address.url;
    if (error == EVREQ_HTTP_INVALID_HEADER)
        complete(&transfer->end, status_error(STATUS_IO, "what answers at %s is not HTTP", url));
    else
        complete(&transfer->end, unanswered(transfer));
}

static void on_end(struct evhttp_request *request, void *context) {
    struct transfer *transfer = context;
    if (request == NULL || evhttp_request_get_response_code(request) == 0) {
        complete(&transfer->end, unanswered(transfer));
        return;
    }
    transfer->call->code = evhttp_request_get_response_code(request);
    complete(&transfer->end, status_ok());
}

static void send_request(struct transfer *transfer) {
    const struct http_client *client = transfer->client;
    const struct buffer *body = transfer->call->body;
    struct evhttp_request *request = evhttp_request_new(on_end, transfer);
    INVARIANT(request != NULL);
    evhttp_request_set_chunked_cb(request, on_chunk);
    evhttp_request_set_error_cb(request, on_error);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    char authority[2 * URL_PART_BYTES];
    snprintf(authority, sizeof authority,
             strchr(client->address.host, ':') != NULL ? "[%s]:%d" : "%s:%d", client->address.host,
             client->address.port);
    evhttp_add_header(headers, "Host", authority);
    if (client->api_key != NULL)
        evhttp_add_header(headers, "x-api-key", client->api_key);
    if (body != NULL) {
        evhttp_add_header(headers, "Content-Type", "application/json");
        evbuffer_add(evhttp_request_get_output_buffer(request), body->bytes, body->length);
    }
    char path[2 * URL_PART_BYTES];
    snprintf(path, sizeof path, "%s%s", client->address.prefix, transfer->call->path);
    if (evhttp_make_request(transfer->connection, request,
                            body != NULL ? EVHTTP_REQ_POST : EVHTTP_REQ_GET, path) != 0)
        complete(&transfer->end, unanswered(transfer));
}

struct status http_client_call(const struct http_client *client, struct http_call *call) {
    struct transfer transfer = {client, call,
                                .connection = evhttp_connection_base_new(client->loop.base, NULL,
                                                                         client->address.host,
                                                                         client->address.port),
                                .end = {.loop = client->loop}};
    transfer.timer = evtimer_new(client->loop.base, on_timeout, &transfer);
    INVARIANT(transfer.connection != NULL && transfer.timer != NULL);
    /* The library's own limit would not end a reply that trickles. */
    evhttp_connection_set_timeout(transfer.connection, INT32_MAX);
    evhttp_connection_set_max_body_size(transfer.connection, MAX_REPLY_BYTES);
    start_timer(&transfer);
    send_request(&transfer);
    struct status status = await_completion(&transfer.end);
    /* Hanging up cancels a request that is still open. */
    evhttp_connection_free(transfer.connection);
    event_free(transfer.timer);
    return status;
}
