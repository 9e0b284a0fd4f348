#include "coordinator/ops/report/server_state.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/ops/http_client.h"
#include "coordinator/ops/report/text.h"
#include "coordinator/ops/report/variables.h"

/* Whatever another program says at this address may be private, and is not printed. */
static struct status print_json(const struct http_call *call, FILE *out) {
    json_t *value = json_loadb(call->reply.bytes, call->reply.length, 0, NULL);
    bool is_ours =
        json_object_get(value, "epoch") != NULL && json_object_get(value, "ranks") != NULL;
    if (is_ours) {
        fprintf(out, "GET %s:\n", call->path);
        json_dumpf(value, out, JSON_INDENT(1) | JSON_REAL_PRECISION(6));
        fputc('\n', out);
    }
    json_decref(value);
    return is_ours ? status_ok()
                   : status_error(STATUS_INVALID,
                                  "%s gave status %d, and not Lockstep's reply; another program "
                                  "may have the port",
                                  call->path, call->code);
}

static struct status print_metrics(const struct http_client *client, FILE *out) {
    struct http_call call = {.path = "/metrics"};
    struct status status = http_client_call(client, &call);
    if (!failed(status) && call.code != HTTP_OK)
        status = status_error(STATUS_IO, "/metrics gave status %d", call.code);
    if (!failed(status)) {
        buffer_append(&call.reply, "", 1);
        fputs("\nGET /metrics:\n", out);
        print_matching_lines("^lockstep_", call.reply.bytes, out);
    }
    buffer_free(&call.reply);
    return status;
}

static struct status print_health(const struct http_client *client, FILE *out) {
    struct http_call call = {.path = "/health"};
    struct status status = http_client_call(client, &call);
    if (!failed(status))
        status = print_json(&call, out);
    buffer_free(&call.reply);
    return status;
}

static struct status print_answers(const struct http_client *client, struct http_call *status_call,
                                   FILE *out) {
    TRY(http_client_call(client, status_call));
    if (status_call->code == HTTP_UNAUTHORIZED) {
        TRY(print_health(client, out));
        return status_error(STATUS_INVALID, "/status and /metrics need the server's --api-key");
    }
    TRY(print_json(status_call, out));
    return print_metrics(client, out);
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
    /* A report catches no signal. */
    struct http_client client = {.loop = {event_base_new(), &(int){0}},
                                 .address = {.url = "that address", .port = (uint16_t)number},
                                 .api_key = flag_value("api-key", NULL),
                                 .patience_s = wait_s};
    INVARIANT(client.loop.base != NULL);
    snprintf(client.address.host, URL_PART_BYTES, "%s",
             reachable_host(flag_value("host", "127.0.0.1")));
    fprintf(out, "At %s, port %d:\n", client.address.host, client.address.port);
    struct http_call call = {.path = "/status"};
    struct status status = print_answers(&client, &call, out);
    if (failed(status))
        print_gap(out, status);
    buffer_free(&call.reply);
    event_base_free(client.loop.base);
    return call.timed_out || call.code != 0;
}
