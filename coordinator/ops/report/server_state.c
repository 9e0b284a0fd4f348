#include "coordinator/ops/report/server_state.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "coordinator/ops/report/text.h"
#include "coordinator/ops/report/variables.h"

enum { MAX_REPLY_BYTES = 1 << 20, HTTP_UNAUTHORIZED = 401 };

struct server {
    const char *host, *api_key;
    uint16_t port;
    double wait_s;
};

struct reply {
    struct event_base *loop;
    bool ended; /* This stays false if the time runs out. */
    int code;   /* This is 0 without an answer. */
    char *body; /* or NULL */
};

static void on_reply(struct evhttp_request *request, void *context) {
    struct reply *reply = context;
    reply->ended = true;
    reply->code = request != NULL ? evhttp_request_get_response_code(request) : 0;
    if (reply->code != 0) {
        struct evbuffer *body = evhttp_request_get_input_buffer(request);
        size_t bytes = evbuffer_get_length(body);
        reply->body = allocate(bytes + 1, 1);
        evbuffer_remove(body, reply->body, bytes);
    }
    event_base_loopbreak(reply->loop);
}

static struct reply fetch(const struct server *server, const char *path) {
    struct reply reply = {.loop = event_base_new()};
    INVARIANT(reply.loop != NULL);
    struct evhttp_connection *connection =
        evhttp_connection_base_new(reply.loop, NULL, server->host, server->port);
    struct evhttp_request *request = evhttp_request_new(on_reply, &reply);
    INVARIANT(connection != NULL && request != NULL);
    evhttp_connection_set_max_body_size(connection, MAX_REPLY_BYTES);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Host", "localhost");
    if (server->api_key != NULL)
        evhttp_add_header(headers, "x-api-key", server->api_key);
    if (evhttp_make_request(connection, request, EVHTTP_REQ_GET, path) != 0)
        reply.ended = true;
    if (!reply.ended) {
        int64_t wait_us = (int64_t)(1e6 * server->wait_s);
        event_base_loopexit(reply.loop, &(struct timeval){wait_us / 1000000, wait_us % 1000000});
        event_base_dispatch(reply.loop);
    }
    evhttp_connection_free(connection);
    event_base_free(reply.loop);
    return reply;
}

/* Whatever another program says at this address may be private, and is not printed. */
static struct status print_json(const char *path, const struct reply *reply, FILE *out) {
    json_t *value = reply->body != NULL ? json_loads(reply->body, 0, NULL) : NULL;
    bool is_ours =
        json_object_get(value, "epoch") != NULL && json_object_get(value, "ranks") != NULL;
    if (is_ours) {
        fprintf(out, "GET %s:\n", path);
        json_dumpf(value, out, JSON_INDENT(1) | JSON_REAL_PRECISION(6));
        fputc('\n', out);
    }
    json_decref(value);
    return is_ours ? status_ok()
                   : status_error(STATUS_INVALID,
                                  "%s gave status %d, and not Lockstep's reply; another program "
                                  "may have the port",
                                  path, reply->code);
}

static struct status print_metrics(const struct server *server, FILE *out) {
    struct reply reply = fetch(server, "/metrics");
    if (reply.code == HTTP_OK) {
        fputs("\nGET /metrics:\n", out);
        print_matching_lines("^lockstep_", reply.body, out);
    }
    free(reply.body);
    return reply.code == HTTP_OK ? status_ok() : status_error(STATUS_IO, "/metrics gave no answer");
}

static struct status print_health(const struct server *server, FILE *out) {
    struct reply reply = fetch(server, "/health");
    struct status status = print_json("/health", &reply, out);
    free(reply.body);
    return status;
}

static struct status print_answers(const struct server *server, const struct reply *status,
                                   FILE *out) {
    if (!status->ended)
        return status_error(STATUS_IO, "no answer came within %g s; the server may be stuck",
                            server->wait_s);
    if (status->code == 0)
        return status_error(STATUS_IO, "no server answers there");
    if (status->code == HTTP_UNAUTHORIZED) {
        TRY(print_health(server, out));
        return status_error(STATUS_INVALID, "/status and /metrics need the server's --api-key");
    }
    TRY(print_json("/status", status, out));
    return print_metrics(server, out);
}

/* A server that listens on every address is asked on loopback. */
static const char *reachable_host(const char *host) {
    return strcmp(host, "0.0.0.0") == 0 ? "127.0.0.1" : strcmp(host, "::") == 0 ? "::1" : host;
}

bool print_server_state(double wait_s, FILE *out) {
    const char *port = flag_value("port", "8000");
    long number = matches("^[0-9]+$", port) ? strtol(port, NULL, 10) : 0;
    if (number < 1 || number > UINT16_MAX) {
        print_gap(
            out, status_error(STATUS_INVALID,
                              "--port %s names no port to ask; give the one that the server logged",
                              port));
        return false;
    }
    struct server server = {reachable_host(flag_value("host", "127.0.0.1")),
                            flag_value("api-key", NULL), (uint16_t)number, wait_s};
    fprintf(out, "At %s, port %d:\n", server.host, server.port);
    struct reply reply = fetch(&server, "/status");
    struct status status = print_answers(&server, &reply, out);
    if (failed(status))
        print_gap(out, status);
    free(reply.body);
    return !reply.ended || reply.code != 0;
}
