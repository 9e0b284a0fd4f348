#include "coordinator/http/server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "coordinator/http/background.h"
#include "coordinator/http/route.h"
#include "proto/alloc.h"
#include "proto/log.h"

enum {
    MAX_BODY_BYTES = 32 << 20,
    /* evhttp refuses in HTML, so its own limit is set higher than the one that clients meet. */
    MAX_BUFFERED_BYTES = 2 * MAX_BODY_BYTES,
    MAX_HEADER_BYTES = 64 << 10,
    /* Smaller bodies are prepared at once, and so never wait behind a long prompt. */
    BACKGROUND_BODY_BYTES = 16 << 10,
    EVERY_METHOD = (EVHTTP_REQ_PATCH << 1) - 1,
};

static const struct route *const ROUTES[] = {
    &COMPLETIONS_ROUTE, &MODELS_ROUTE, &TOKENIZE_ROUTE,
    &DETOKENIZE_ROUTE,  &HEALTH_ROUTE, &METRICS_ROUTE,
};

struct http_server {
    struct event_base *loop;
    struct evhttp *http;
    struct background *background;
    struct api api;
    char host[NI_MAXHOST], port[NI_MAXSERV];
};

/* A POST on its way from its body to its route. */
struct call {
    const struct api *api;
    const struct route *route;
    struct exchange *exchange;
    struct evbuffer *body;
    struct status status;
    const char *culprit;
    void *prepared;
};

static struct status parse_body(struct evbuffer *body, json_t **object) {
    size_t length = evbuffer_get_length(body);
    const char *text = length > 0 ? (const char *)evbuffer_pullup(body, -1) : "";
    INVARIANT(text != NULL);
    size_t mark = length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_error_t error;
    *object = json_loadb(text + mark, length - mark, JSON_ALLOW_NUL | JSON_DECODE_ANY, &error);
    if (*object == NULL)
        return status_error(STATUS_INVALID, "malformed JSON at byte %d of the body: %s",
                            error.position, error.text);
    if (!json_is_object(*object))
        return status_error(STATUS_INVALID, "the body must be a JSON object");
    return status_ok();
}

static void prepare_call(void *context) {
    struct call *call = context;
    json_t *object;
    call->status = parse_body(call->body, &object);
    if (!failed(call->status)) {
        struct fields fields = {.object = object};
        call->status = call->route->prepare(call->api->model, &fields, &call->prepared);
        call->culprit = fields.last;
    }
    json_decref(object);
}

static void finish_call(void *context, bool prepared) {
    struct call *call = context;
    if (!prepared)
        exchange_fail(call->exchange,
                      (struct api_error){.status = HTTP_TOO_MANY_REQUESTS,
                                         .message = "the server is busy; try again later"});
    else if (failed(call->status))
        exchange_fail(call->exchange, (struct api_error){.status = HTTP_BADREQUEST,
                                                         .message = call->status.message,
                                                         .param = call->culprit});
    else
        call->route->answer(call->api, call->exchange, call->prepared);
    evbuffer_free(call->body);
    free(call);
}

static void start_call(struct http_server *server, const struct route *route,
                       struct exchange *exchange, struct evbuffer *body) {
    size_t length = evbuffer_get_length(body);
    if (length > MAX_BODY_BYTES) {
        struct status cause =
            status_error(STATUS_EXHAUSTED, "the body is over %d MiB", MAX_BODY_BYTES >> 20);
        exchange_fail(exchange,
                      (struct api_error){.status = HTTP_ENTITYTOOLARGE, .message = cause.message});
        return;
    }
    struct call *call = allocate(1, sizeof *call);
    *call = (struct call){
        .api = &server->api, .route = route, .exchange = exchange, .body = evbuffer_new()};
    /* The request and its buffers go when its client does. */
    INVARIANT(call->body != NULL && evbuffer_add_buffer(call->body, body) == 0);
    if (length < BACKGROUND_BODY_BYTES) {
        prepare_call(call);
        finish_call(call, true);
    } else if (!background_add(server->background,
                               (struct task){prepare_call, finish_call, call})) {
        finish_call(call, false);
    }
}

static const struct route *find_route(const char *path) {
    for (size_t i = 0; i < sizeof ROUTES / sizeof(const struct route *); i++)
        if (strcmp(ROUTES[i]->path, path) == 0)
            return ROUTES[i];
    return NULL;
}

static void on_request(struct evhttp_request *request, void *context) {
    struct http_server *server = context;
    struct exchange *exchange = exchange_open(server->loop, request);
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *path = uri != NULL && evhttp_uri_get_path(uri) ? evhttp_uri_get_path(uri) : "";
    const struct route *route = find_route(path);
    if (route == NULL) {
        struct status cause = status_error(STATUS_INVALID, "there is no route %.200s", path);
        exchange_fail(exchange,
                      (struct api_error){.status = HTTP_NOTFOUND, .message = cause.message});
        return;
    }

    enum evhttp_cmd_type method = evhttp_request_get_command(request);
    bool posts = route->prepare != NULL;
    if (posts && method == EVHTTP_REQ_POST) {
        start_call(server, route, exchange, evhttp_request_get_input_buffer(request));
    } else if (!posts && (method == EVHTTP_REQ_GET || method == EVHTTP_REQ_HEAD)) {
        route->answer(&server->api, exchange, NULL);
    } else {
        const char *allowed = posts ? "POST" : "GET, HEAD";
        struct status cause = status_error(STATUS_INVALID, "%s takes %s", path, allowed);
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", allowed);
        exchange_fail(exchange,
                      (struct api_error){.status = HTTP_BADMETHOD, .message = cause.message});
    }
}

static struct status bind_port(struct event_base *loop, const char *host, int32_t port,
                               struct evconnlistener **listener) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *addresses, hints = {.ai_socktype = SOCK_STREAM};
    int error = getaddrinfo(host, service, &hints, &addresses);
    if (error != 0)
        return status_error(STATUS_INVALID, "--host %s: %s", host, gai_strerror(error));
    unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
    *listener = NULL;
    for (struct addrinfo *at = addresses; at != NULL && *listener == NULL; at = at->ai_next) {
        *listener = evconnlistener_new_bind(loop, NULL, NULL, flags, SOMAXCONN, at->ai_addr,
                                            (int)at->ai_addrlen);
        error = errno;
    }
    freeaddrinfo(addresses);
    if (*listener == NULL)
        return status_error(STATUS_IO, "cannot listen on %s port %d: %s; see --host and --port",
                            host, port, strerror(error));
    return status_ok();
}

struct status http_open(struct event_base *loop, const char *host, int32_t port,
                        struct http_server **opened) {
    struct evconnlistener *listener;
    TRY(bind_port(loop, host, port, &listener));
    struct http_server *server = allocate(1, sizeof *server);
    server->loop = loop;

    int descriptor = evconnlistener_get_fd(listener);
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    INVARIANT(getsockname(descriptor, (struct sockaddr *)&address, &length) == 0);
    INVARIANT(getnameinfo((struct sockaddr *)&address, length, server->host, sizeof server->host,
                          server->port, sizeof server->port, NI_NUMERICHOST | NI_NUMERICSERV) == 0);
    /* Connections inherit this. Without it, a token would wait for the last one's acknowledgement.
     */
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

    server->http = evhttp_new(loop);
    INVARIANT(server->http != NULL && evhttp_bind_listener(server->http, listener) != NULL);
    evhttp_set_max_body_size(server->http, MAX_BUFFERED_BYTES);
    evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
    evhttp_set_timeout(server->http, IDLE_SECONDS);
    evhttp_set_allowed_methods(server->http, EVERY_METHOD);
    evhttp_set_gencb(server->http, on_request, server);
    server->background = background_create(loop);
    *opened = server;
    return status_ok();
}

void http_serve(struct http_server *server, const struct model *model, struct engine *engine) {
    server->api = (struct api){.model = model, .engine = engine, .started_s = time(NULL)};
    bool ipv6 = strchr(server->host, ':') != NULL;
    log_line("listening on http://%s%s%s:%s", ipv6 ? "[" : "", server->host, ipv6 ? "]" : "",
             server->port);
}

void http_close(struct http_server *server) {
    background_free(server->background);
    evhttp_free(server->http);
    free(server);
}
