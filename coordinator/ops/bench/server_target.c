#include "coordinator/ops/bench/server_target.h"

#include <jansson.h>
#include <stdio.h>

#include "base/alloc.h"
#include "coordinator/text/json/json_text.h"
#include "proto/model/real_shape.h"

enum { PATIENCE_S = 60 }; /* A stream has a keep-alive every 10 s. */

struct server_target {
    struct bench_target base;
    struct http_client client;
};

static struct status refusal_of(const struct http_client *client, const struct http_call *call) {
    const char *url = client->address.url;
    if (call->code == HTTP_UNAUTHORIZED && client->api_key == NULL)
        return status_error(STATUS_IO, "the server at %s demands a key; give --api-key", url);
    if (call->code == HTTP_UNAUTHORIZED)
        return status_error(STATUS_IO, "the server at %s refuses this --api-key", url);
    if (call->code == HTTP_NOTFOUND)
        return status_error(STATUS_IO, "%s has no %s, so it is not a Lockstep server's address",
                            url, call->path);
    json_t *reply = json_loadb(call->reply.bytes, call->reply.length, 0, NULL);
    const char *cause = "no cause was given";
    json_unpack(reply, "{s:{s:s}}", "error", "message", &cause);
    struct status refusal = status_error(call->code == HTTP_BADREQUEST ? STATUS_INVALID : STATUS_IO,
                                         "the server at %s answered %s with %d: %s", url,
                                         call->path, call->code, cause);
    json_decref(reply);
    return refusal;
}

/* Fails unless the status is 200: with STATUS_INVALID if it is 400, and else with STATUS_IO. */
static struct status call_server(const struct bench_target *target, struct http_call *call) {
    const struct http_client *client = &((const struct server_target *)target)->client;
    TRY(http_client_call(client, call));
    return call->code == HTTP_OK ? status_ok() : refusal_of(client, call);
}

static struct status foreign_reply(const struct bench_target *target, const char *path) {
    return status_error(STATUS_IO, "what %s gives for %s is not a Lockstep server's reply",
                        target->subject.url, path);
}

/* The caller owns `*reply`, which is NULL if the reply is not JSON. */
static struct status fetch_json(const struct bench_target *target, const char *path,
                                const struct buffer *body, json_t **reply) {
    struct http_call call = {.path = path, .body = body};
    struct status status = call_server(target, &call);
    *reply = json_loadb(call.reply.bytes, call.reply.length, 0, NULL);
    buffer_free(&call.reply);
    return status;
}

static struct status encode(struct bench_target *target, const char *text, enum text_form form,
                            struct token_list *tokens) {
    struct buffer body = {0};
    if (form == TEXT_QUESTION)
        put_json(&body, "{'messages':[{'role':'user','content':%s}]}", text);
    else
        put_json(&body, "{'prompt':%s}", text);
    json_t *reply;
    struct status status = fetch_json(target, "/tokenize", &body, &reply);
    const json_t *ids = json_object_get(reply, "tokens");
    for (size_t i = 0; i < json_array_size(ids); i++)
        token_list_append(tokens, (int32_t)json_integer_value(json_array_get(ids, i)));
    json_decref(reply);
    buffer_free(&body);
    return !failed(status) && tokens->count == 0 ? foreign_reply(target, "/tokenize") : status;
}

/* A server refuses messages if its model has no chat format. */
static struct status encode_as_it_can(struct bench_target *target, const char *text,
                                      enum text_form form, struct token_list *tokens) {
    struct status status = encode(target, text, form, tokens);
    bool lacks_chat = form == TEXT_QUESTION && status.code == STATUS_INVALID;
    return lacks_chat ? encode(target, text, TEXT_PLAIN, tokens) : status;
}

static struct status take_event(struct burst *burst, json_t *event) {
    const char *cause;
    if (json_unpack(event, "{s:{s:s}}", "error", "message", &cause) == 0)
        return status_error(STATUS_IO, "the server ended a reply: %s", cause);
    json_unpack(event, "{s:{s:{s:i}}}", "usage", "prompt_tokens_details", "cached_tokens",
                &burst->cached_tokens);
    int stream;
    json_t *ids;
    if (json_unpack(event, "{s:[{s:i,s:o}]}", "choices", "index", &stream, "token_ids", &ids) == 0)
        for (size_t i = 0; stream >= 0 && stream < burst->streams && i < json_array_size(ids); i++)
            burst_note_token(burst, stream);
    return status_ok();
}

/* Keep-alives, blank lines and the closing [DONE] say nothing. */
static struct status take_event_line(void *context, const char *line, size_t length) {
    static const char FIELD[] = "data:";
    size_t skipped = strlen(FIELD);
    if (length < skipped || memcmp(line, FIELD, skipped) != 0)
        return status_ok();
    json_t *event = json_loadb(line + skipped, length - skipped, JSON_ALLOW_NUL, NULL);
    struct status status = take_event(context, event);
    json_decref(event);
    return status;
}

/* The prompts go in one request, so that they reach the scheduler together. */
static struct status run(struct bench_target *target, struct burst *burst) {
    struct buffer body = {0}, prompts = {0}, ids = {0};
    for (int32_t stream = 0; stream < burst->streams; stream++) {
        for (int32_t i = 0; i < burst->prompts[stream].count; i++)
            put_json(next_item(&ids), "%d", burst->prompts[stream].ids[i]);
        put_items(next_item(&prompts), &ids);
    }
    put_json(&body,
             "{'max_tokens':%d,'seed':%d,'ignore_eos':true,'return_token_ids':true,'stream':true,"
             "'stream_options':{'include_usage':true},'prompt':",
             burst->reply_tokens, burst->seed);
    put_items(&body, &prompts);
    put_json(&body, "}");
    struct http_call call = {"/v1/completions", &body, take_event_line, .context = burst};
    burst_note_sent(burst);
    struct status status = call_server(target, &call);
    buffer_free(&call.reply);
    buffer_free(&body);
    return status;
}

static struct status take_metric_line(void *context, const char *line, size_t length) {
    struct target_counters *counters = context;
    const struct {
        const char *series;
        uint64_t *value;
    } wanted[] = {
        {"lockstep_step_seconds_count{rank=\"0\"} ", &counters->steps},
        {"lockstep_generated_tokens_total ", &counters->generated_tokens},
        {"lockstep_recoveries_total ", &counters->recoveries},
        {"lockstep_draft_tokens_total{outcome=\"accepted\"} ", &counters->drafts_accepted},
        {"lockstep_draft_tokens_total{outcome=\"rejected\"} ", &counters->drafts_rejected},
        {"lockstep_copied_draft_tokens_total ", &counters->ngram_drafts},
    };
    char text[128];
    snprintf(text, sizeof text, "%.*s", (int)length, line);
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
        if (strncmp(text, wanted[i].series, strlen(wanted[i].series)) == 0)
            *wanted[i].value = strtoull(text + strlen(wanted[i].series), NULL, 10);
    return status_ok();
}

static struct status read_counters(struct bench_target *target, struct target_counters *counters) {
    *counters = (struct target_counters){0};
    struct http_call call = {"/metrics", .take_line = take_metric_line, .context = counters};
    struct status status = call_server(target, &call);
    buffer_free(&call.reply);
    return status;
}

static void close_server(struct bench_target *target) {
    free(target);
}

/* Release 1 has neither `commit` nor `ranks_wanted`. */
static struct status read_status(struct bench_target *target, json_t *reply) {
    struct bench_subject *subject = &target->subject;
    const char *state, *model, *version, *commit = "unknown";
    json_t *ranks;
    if (json_unpack(reply, "{s:s,s:s,s:s,s?s,s:i,s:o,s?i}", "status", &state, "model", &model,
                    "version", &version, "commit", &commit, "context", &subject->context, "ranks",
                    &ranks, "ranks_wanted", &subject->ranks_wanted) != 0 ||
        json_array_size(ranks) > MAX_RANKS)
        return foreign_reply(target, "/status");
    if (strcmp(state, "ok") != 0)
        return status_error(STATUS_ABORTED,
                            "the server at %s is not ready: its status is '%.32s'; wait until "
                            "/health says ok",
                            subject->url, state);
    snprintf(subject->model, sizeof subject->model, "%s", model);
    snprintf(subject->server_version, sizeof subject->server_version, "%s", version);
    snprintf(subject->server_commit, sizeof subject->server_commit, "%s", commit);
    subject->ranks = (int32_t)json_array_size(ranks);
    for (int32_t rank = 0; rank < subject->ranks; rank++) {
        const char *host = "";
        json_unpack(json_array_get(ranks, (size_t)rank), "{s:s}", "host", &host);
        snprintf(subject->workers[rank].host, NAME_BYTES, "%s", host);
    }
    return status_ok();
}

static struct status describe(struct bench_target *target) {
    json_t *reply;
    struct status status = fetch_json(target, "/status", NULL, &reply);
    if (!failed(status))
        status = read_status(target, reply);
    json_decref(reply);
    TRY(status);
    status = fetch_json(target, "/v1/models", NULL, &reply);
    const char *shape = "";
    json_unpack(reply, "{s:[{s:s}]}", "data", "shape", &shape);
    target->subject.has_real_shape = strcmp(shape, REAL_MODEL_NAME) == 0;
    json_decref(reply);
    return status;
}

struct status server_target_open(struct command_loop loop, const struct server_address *address,
                                 const char *api_key, struct bench_target **target) {
    struct server_target *self = allocate(1, sizeof *self);
    *self = (struct server_target){.base = {.encode = encode_as_it_can,
                                            .run = run,
                                            .read_counters = read_counters,
                                            .close = close_server,
                                            .subject.url = address->url},
                                   .client = {loop, *address, api_key, PATIENCE_S}};
    *target = &self->base;
    return describe(*target);
}
