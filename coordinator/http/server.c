#include "coordinator/http/server.h"

#include <errno.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/log.h"
#include "coordinator/http/dispatch.h"
#include "coordinator/http/origins.h"

enum { EVERY_METHOD = (EVHTTP_REQ_PATCH << 1) - 1 };

static const struct timeval ACCEPT_PAUSE = {.tv_sec = 1};

struct http_server {
    struct evhttp *http;
    struct dispatcher dispatcher;
    char host[NI_MAXHOST], port[NI_MAXSERV];
};

static void resume_accepting(evutil_socket_t descriptor, short what, void *listener) {
    (void)descriptor, (void)what;
    evconnlistener_enable(listener);
}

/* Out of descriptors, the listener would stay readable and the loop would spin. */
static void on_accept_failure(struct evconnlistener *listener, void *context) {
    (void)context;
    log_line("cannot accept a connection: %s", strerror(errno));
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener,
                    &ACCEPT_PAUSE);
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

struct status http_open(struct event_base *loop, const char *host, int32_t port, const char *key,
                        const char *origins, struct http_server **opened) {
    struct evconnlistener *listener;
    TRY(bind_port(loop, host, port, &listener));
    struct http_server *server = allocate(1, sizeof *server);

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
    evconnlistener_set_error_cb(listener, on_accept_failure);
    server->dispatcher = (struct dispatcher){.api.loop = loop,
                                             .api.grammar_thread = background_create(loop),
                                             .key = key,
                                             .origins = origins,
                                             .on_loopback = is_loopback(server->host),
                                             .connections = connections_create(server->http),
                                             .medium_bodies = background_create(loop),
                                             .large_bodies = background_create(loop),
                                             .new_images = background_create(loop)};
    evhttp_set_allowed_methods(server->http, EVERY_METHOD);
    evhttp_set_gencb(server->http, dispatch_request, &server->dispatcher);
    *opened = server;
    return status_ok();
}

void http_serve(struct http_server *server, const struct model *model, struct engine *engine) {
    struct api *api = &server->dispatcher.api;
    api->model = model;
    api->engine = engine;
    api->started_s = time(NULL);
    api->connections = server->dispatcher.connections;
    bool ipv6 = strchr(server->host, ':') != NULL;
    log_line("listening on http://%s%s%s:%s", ipv6 ? "[" : "", server->host, ipv6 ? "]" : "",
             server->port);
    if (!server->dispatcher.on_loopback && server->dispatcher.key == NULL)
        log_line("warning: anyone who can reach this address can use it; see --api-key");
}

bool http_is_busy(const struct http_server *server) {
    return connections_are_busy(server->dispatcher.connections);
}

const char *http_route_path(const char *path) {
    const struct route *route = find_route(path);
    return route != NULL ? route->path : NULL;
}

void http_close(struct http_server *server) {
    background_free(server->dispatcher.medium_bodies);
    background_free(server->dispatcher.large_bodies);
    background_free(server->dispatcher.new_images); /* The two above hand their tasks on to it. */
    background_free(server->dispatcher.api.grammar_thread);
    evhttp_free(server->http);
    connections_free(server->dispatcher.connections);
    free(server);
}
