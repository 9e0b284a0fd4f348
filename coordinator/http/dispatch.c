#include "coordinator/http/dispatch.h"

#include <event2/buffer.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/http/origins.h"
#include "coordinator/text/json/json_parse.h"

/* Small bodies are prepared at once. Medium and large ones each have a thread, so that an agent's
 * turn never waits behind a body that takes seconds. A body that turns out to have a new image is
 * prepared again on a third thread, so that no other body waits for images to be decoded. */
enum { MEDIUM_BODY_BYTES = 16 << 10, LARGE_BODY_BYTES = 1 << 20 };

/* A prompt that is too long is still counted exactly up to twice the context, or up to this, since
 * clients drop history by that count. */
enum { LEAST_TOKEN_LIMIT = 1 << 15 };

static const struct route *const ROUTES[] = {
    &CHAT_ROUTE,     &MESSAGES_ROUTE,   &COUNT_TOKENS_ROUTE, &RESPONSES_ROUTE,
    &TOKENIZE_ROUTE, &DETOKENIZE_ROUTE, &COMPLETIONS_ROUTE,  &MODELS_ROUTE,
    &HEALTH_ROUTE,   &METRICS_ROUTE,    &STATUS_ROUTE,       &PAGE_ROUTE,
    &MODEL_ROUTE,    &TOKENIZER_ROUTE,  &INPUT_TOKENS_ROUTE,
};

/* A POST on its way from its body to its route. */
struct post {
    const struct api *api;
    const struct route *route;
    struct exchange *exchange;
    struct background *background, *new_images;
    bool lacks_tower, needs_decoding, lacks_memory;
    struct evbuffer *body;
    atomic_int token_limit; /* falls to 0 when the client leaves */
    struct status status;
    const char *culprit;
    void *prepared;
};

static void prepare_post(void *context) {
    struct post *post = context;
    json_t *object;
    const char *text = (const char *)evbuffer_pullup(post->body, -1);
    post->status =
        status_within(json_parse(text, evbuffer_get_length(post->body), &object), "the body");
    if (!failed(post->status) && !json_is_object(object))
        post->status = status_error(STATUS_INVALID, "the body must be a JSON object");
    if (!failed(post->status)) {
        struct fields fields = {.object = object,
                                .token_limit = &post->token_limit,
                                .lacks_tower = post->lacks_tower,
                                .defers_decoding = post->background != post->new_images};
        post->status =
            post->route->prepare(post->route, post->api->model, &fields, &post->prepared);
        post->culprit = fields.last;
        post->needs_decoding = fields.needs_decoding;
        post->lacks_memory = fields.lacks_memory;
    }
    json_decref(object);
}

static void finish_post(void *context, bool prepared) {
    struct post *post = context;
    if (prepared && post->needs_decoding) {
        post->needs_decoding = false;
        post->background = post->new_images;
        if (background_add(post->background, (struct task){prepare_post, finish_post, post, post}))
            return;
        prepared = false;
    }
    exchange_listen(post->exchange, (struct exchange_listener){0});
    exchange_forget_body(post->exchange);
    if (!prepared)
        exchange_fail(post->exchange,
                      (struct api_error){.status = HTTP_TOO_MANY_REQUESTS,
                                         .message = "the server is busy; try again later"});
    else if (post->lacks_memory)
        exchange_fail(post->exchange, (struct api_error){.status = HTTP_SERVUNAVAIL,
                                                         .message = post->status.message});
    else if (failed(post->status))
        exchange_fail(post->exchange, (struct api_error){.status = HTTP_BADREQUEST,
                                                         .message = post->status.message,
                                                         .param = post->culprit});
    else
        post->route->answer(post->api, post->exchange, post->prepared);
    evbuffer_free(post->body);
    free(post);
}

static void abandon_post(void *context) {
    struct post *post = context;
    atomic_store(&post->token_limit, 0);
    background_withdraw(post->background, post);
}

static int32_t token_limit_for(const struct api *api, const struct route *route) {
    return route->generates ? MAX(2 * engine_report(api->engine).context, LEAST_TOKEN_LIMIT)
                            : INT32_MAX;
}

static void start_post(struct dispatcher *dispatcher, const struct route *route,
                       struct exchange *exchange, struct evbuffer *body) {
    size_t bytes = evbuffer_get_length(body);
    struct post *post = allocate(1, sizeof *post);
    *post = (struct post){.api = &dispatcher->api,
                          .route = route,
                          .exchange = exchange,
                          .background = bytes < LARGE_BODY_BYTES ? dispatcher->medium_bodies
                                                                 : dispatcher->large_bodies,
                          .new_images = dispatcher->new_images,
                          .lacks_tower = engine_report(dispatcher->api.engine).lacks_tower,
                          .body = evbuffer_new(),
                          .token_limit = token_limit_for(&dispatcher->api, route)};
    exchange_listen(exchange, (struct exchange_listener){.left = abandon_post, .context = post});
    /* The request and its buffers go when its client does. */
    INVARIANT(post->body != NULL && evbuffer_add_buffer(post->body, body) == 0);
    if (bytes < MEDIUM_BODY_BYTES) {
        prepare_post(post);
        finish_post(post, true);
    } else if (!background_add(post->background,
                               (struct task){prepare_post, finish_post, post, post})) {
        finish_post(post, false);
    }
}

const struct route *find_route(const char *path) {
    for (size_t i = 0; i < sizeof ROUTES / sizeof(const struct route *); i++)
        if (strncmp(ROUTES[i]->path, path, strlen(ROUTES[i]->path) + !ROUTES[i]->is_prefix) == 0)
            return ROUTES[i];
    return NULL;
}

static const char *header(struct evhttp_request *request, const char *name) {
    const char *value = evhttp_find_header(evhttp_request_get_input_headers(request), name);
    return value != NULL ? value : "";
}

/* The comparison's time does not depend on where the two differ. */
static bool is_key(const char *given, const char *key) {
    size_t length = strlen(given), key_length = strlen(key);
    volatile unsigned difference = length != key_length;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned)(given[i] ^ key[i % key_length]);
    return difference == 0;
}

static bool has_key(struct evhttp_request *request, const char *key) {
    const char *scheme = header(request, "Authorization"), *gap = strchr(scheme, ' ');
    bool bearer = gap != NULL && strncasecmp(scheme, "Bearer ", strlen("Bearer ")) == 0;
    return (bearer && is_key(gap + strspn(gap, " "), key)) ||
           is_key(header(request, "x-api-key"), key);
}

static void demand_key(struct exchange *exchange, bool with_page) {
    exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
    if (with_page)
        send_status_page(exchange, HTTP_UNAUTHORIZED);
    else
        exchange_fail(exchange,
                      (struct api_error){.status = HTTP_UNAUTHORIZED,
                                         .message = "the API key is missing or wrong; send it as "
                                                    "\"Authorization: Bearer KEY\" or x-api-key",
                                         .code = "invalid_api_key"});
}

/* Lets a listed page read whatever reply follows. Returns whether the request is from one. */
static bool admit_origin(const char *origins, struct evhttp_request *request,
                         struct exchange *exchange) {
    const char *origin = header(request, "Origin");
    if (origins != NULL)
        exchange_add_header(exchange, "Vary", "Origin");
    if (*origin == '\0' || !allows_origin(origins, origin))
        return false;
    exchange_add_header(exchange, "Access-Control-Allow-Origin", origin);
    exchange_add_header(exchange, "Access-Control-Expose-Headers", "Retry-After");
    return true;
}

static bool is_preflight(struct evhttp_request *request) {
    return evhttp_request_get_command(request) == EVHTTP_REQ_OPTIONS &&
           *header(request, "Origin") != '\0';
}

/* A browser sends a plain POST without asking first, and merely hides the reply from the page.
 * Without a key, nothing else would keep any site that the user visits from running the model. */
static bool is_from_foreign_page(const struct dispatcher *dispatcher,
                                 struct evhttp_request *request) {
    const char *origin = header(request, "Origin");
    return dispatcher->key == NULL && is_web_origin(origin) &&
           !is_own_origin(origin, header(request, "Host"), dispatcher->on_loopback);
}

/* A browser sends this before a page's request, and never with the key. */
static void answer_preflight(struct evhttp_request *request, struct exchange *exchange) {
    exchange_add_header(exchange, "Access-Control-Allow-Methods", "GET, HEAD, POST");
    exchange_add_header(exchange, "Access-Control-Allow-Headers",
                        header(request, "Access-Control-Request-Headers"));
    exchange_add_header(exchange, "Access-Control-Allow-Private-Network", "true");
    exchange_add_header(exchange, "Access-Control-Max-Age", "600");
    exchange_reply(exchange, HTTP_NOCONTENT, "text/plain", &(struct buffer){0});
}

static const char *method_name(enum evhttp_cmd_type method) {
    static const char *const names[] = {"GET",     "POST",  "HEAD",    "PUT",  "DELETE",
                                        "OPTIONS", "TRACE", "CONNECT", "PATCH"};
    return names[__builtin_ctz(method)];
}

static enum error_shape error_shape_for(struct evhttp_request *request, const struct route *route) {
    if (route != NULL && route->dialect != NULL)
        return route->dialect == &MESSAGES_DIALECT ? ERROR_ANTHROPIC : ERROR_OPENAI;
    return *header(request, "anthropic-version") != '\0' ? ERROR_ANTHROPIC : ERROR_OPENAI;
}

static void enter_route(struct dispatcher *dispatcher, const struct route *route, const char *path,
                        struct evhttp_request *request, struct exchange *exchange) {
    enum evhttp_cmd_type method = evhttp_request_get_command(request);
    bool posts = route->prepare != NULL;
    if (posts && engine_report(dispatcher->api.engine).state == ENGINE_STOPPING) {
        exchange_fail(exchange, (struct api_error){.status = HTTP_SERVUNAVAIL,
                                                   .message = "the server is shutting down"});
    } else if (posts && method == EVHTTP_REQ_POST) {
        start_post(dispatcher, route, exchange, evhttp_request_get_input_buffer(request));
    } else if (!posts && (method == EVHTTP_REQ_GET || method == EVHTTP_REQ_HEAD)) {
        route->answer(&dispatcher->api, exchange, (char *)path + strlen(route->path));
    } else {
        const char *allowed = posts ? "POST" : "GET, HEAD";
        struct status cause = status_error(STATUS_INVALID, "%s takes %s", route->path, allowed);
        exchange_add_header(exchange, "Allow", allowed);
        exchange_fail(exchange,
                      (struct api_error){.status = HTTP_BADMETHOD, .message = cause.message});
    }
}

void dispatch_request(struct evhttp_request *request, void *context) {
    struct dispatcher *dispatcher = context;
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *path = uri != NULL && evhttp_uri_get_path(uri) ? evhttp_uri_get_path(uri) : "";
    const struct route *route = find_route(path);
    struct exchange_options options = {.method = method_name(evhttp_request_get_command(request)),
                                       .path = path,
                                       .errors = error_shape_for(request, route),
                                       .polled = route == &HEALTH_ROUTE ||
                                                 route == &METRICS_ROUTE || route == &STATUS_ROUTE};
    struct exchange *exchange = exchange_open(dispatcher->connections, request, options);
    bool admitted = admit_origin(dispatcher->origins, request, exchange);
    if (!admitted && (is_preflight(request) || is_from_foreign_page(dispatcher, request))) {
        exchange_fail(exchange, (struct api_error){.status = HTTP_FORBIDDEN_ORIGIN,
                                                   .message = "this page's origin may not call "
                                                              "the API; see --allow-origin"});
    } else if (is_preflight(request)) {
        answer_preflight(request, exchange);
    } else if (dispatcher->key != NULL && route != &HEALTH_ROUTE &&
               !has_key(request, dispatcher->key)) {
        demand_key(exchange, route == &PAGE_ROUTE && strstr(header(request, "Accept"), "html"));
    } else if (route == NULL) {
        struct status cause = status_error(STATUS_INVALID, "there is no route %.200s", path);
        exchange_fail(exchange,
                      (struct api_error){.status = HTTP_NOTFOUND, .message = cause.message});
    } else {
        enter_route(dispatcher, route, path, request, exchange);
    }
}
