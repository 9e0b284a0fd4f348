#include "coordinator/ops/bench/http_client.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

enum {
    HTTP_UNAUTHORIZED = 401,
    SILENCE_S = 60, /* A stream has a keep-alive every 10 s. */
    MAX_REPLY_BYTES = 1 << 30,
};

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
    snprintf(address->authority, URL_PART_BYTES, "%s:%d", host, address->port);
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
    int code; /* 0 until the reply's headers have come */
    bool is_done;
    struct status failure;
};

static void end_transfer(struct transfer *transfer, struct status outcome) {
    if (!transfer->is_done)
        transfer->failure = outcome;
    transfer->is_done = true;
    event_base_loopbreak(transfer->client->loop.base);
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
    transfer->code = evhttp_request_get_response_code(request);
    if (transfer->is_done || evbuffer_get_length(input) == 0)
        return;
    buffer_append(&transfer->call->reply, (const char *)evbuffer_pullup(input, -1),
                  evbuffer_get_length(input));
    if (transfer->code != HTTP_OK || transfer->call->take_line == NULL)
        return;
    struct status status = take_lines(transfer->call);
    if (failed(status))
        end_transfer(transfer, status);
}

static struct status unanswered(const struct transfer *transfer) {
    const struct server_address *address = &transfer->client->address;
    int dns_error =
        bufferevent_socket_get_dns_error(evhttp_connection_get_bufferevent(transfer->connection));
    if (dns_error != 0)
        return status_error(STATUS_IO, "cannot find the host %s: %s", address->host,
                            evutil_gai_strerror(dns_error));
    if (transfer->code != 0)
        return status_error(STATUS_IO, "the server at %s hung up during its reply", address->url);
    return status_error(STATUS_IO,
                        "no server answers at %s; check that `lockstep serve` runs, and its --host "
                        "and --port",
                        address->url);
}

static void on_error(enum evhttp_request_error error, void *context) {
    struct transfer *transfer = context;
    const char *url = transfer->client->address.url;
    if (error == EVREQ_HTTP_TIMEOUT)
        end_transfer(transfer, status_error(STATUS_IO, "the server at %s has been silent for %d s",
                                            url, SILENCE_S));
    else if (error == EVREQ_HTTP_INVALID_HEADER)
        end_transfer(transfer, status_error(STATUS_IO, "what answers at %s is not HTTP", url));
    else
        end_transfer(transfer, unanswered(transfer));
}

static void on_end(struct evhttp_request *request, void *context) {
    struct transfer *transfer = context;
    if (request == NULL || evhttp_request_get_response_code(request) == 0) {
        end_transfer(transfer, unanswered(transfer));
        return;
    }
    transfer->code = evhttp_request_get_response_code(request);
    end_transfer(transfer, status_ok());
}

static void send_request(struct transfer *transfer) {
    const struct http_client *client = transfer->client;
    const struct buffer *body = transfer->call->body;
    struct evhttp_request *request = evhttp_request_new(on_end, transfer);
    INVARIANT(request != NULL);
    evhttp_request_set_chunked_cb(request, on_chunk);
    evhttp_request_set_error_cb(request, on_error);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Host", client->address.authority);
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
        end_transfer(transfer, unanswered(transfer));
}

static struct status refusal_of(const struct transfer *transfer) {
    const char *url = transfer->client->address.url;
    const struct http_call *call = transfer->call;
    if (transfer->code == HTTP_UNAUTHORIZED && transfer->client->api_key == NULL)
        return status_error(STATUS_IO, "the server at %s demands a key; give --api-key", url);
    if (transfer->code == HTTP_UNAUTHORIZED)
        return status_error(STATUS_IO, "the server at %s refuses this --api-key", url);
    if (transfer->code == HTTP_NOTFOUND)
        return status_error(STATUS_IO, "%s has no %s, so it is not a Lockstep server's address",
                            url, call->path);
    json_t *reply = json_loadb(call->reply.bytes, call->reply.length, 0, NULL);
    const char *cause = "no cause was given";
    json_unpack(reply, "{s:{s:s}}", "error", "message", &cause);
    struct status refusal = status_error(
        transfer->code == HTTP_BADREQUEST ? STATUS_INVALID : STATUS_IO,
        "the server at %s answered %s with %d: %s", url, call->path, transfer->code, cause);
    json_decref(reply);
    return refusal;
}

struct status http_client_call(const struct http_client *client, struct http_call *call) {
    struct transfer transfer = {client, call,
                                .connection = evhttp_connection_base_new(client->loop.base, NULL,
                                                                         client->address.host,
                                                                         client->address.port)};
    INVARIANT(transfer.connection != NULL);
    evhttp_connection_set_timeout(transfer.connection, SILENCE_S);
    evhttp_connection_set_max_body_size(transfer.connection, MAX_REPLY_BYTES);
    send_request(&transfer);
    struct status awaited = bench_loop_await(client->loop, &transfer.is_done);
    /* Hanging up cancels a request that is still open. */
    evhttp_connection_free(transfer.connection);
    TRY(awaited);
    TRY(transfer.failure);
    return transfer.code == HTTP_OK ? status_ok() : refusal_of(&transfer);
}
