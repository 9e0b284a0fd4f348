/* The routes that tokenise, detokenise and count each prepare their whole reply at once. */
#include "base/alloc.h"
#include "coordinator/http/route.h"
#include "coordinator/text/json/json_text.h"

/* The prompt that the route's dialect would give the model for this body. */
static struct status read_chat_tokens(const struct route *route, const struct model *model,
                                      struct fields *body, struct token_list *tokens) {
    struct api_request request = {.dialect = route->dialect, .model = model};
    struct status status = api_request_read(&request, body);
    *tokens = request.prompts[0];
    request.prompts[0] = (struct token_list){0};
    api_request_free(&request);
    return status;
}

static struct status prepare_tokenize(const struct route *route, const struct model *model,
                                      struct fields *body, void **prepared) {
    bool has_prompt = field(body, "prompt") != NULL;
    if (has_prompt &&
        (json_array_size(field(body, "tools")) > 0 || field(body, "messages") != NULL))
        return status_error(STATUS_INVALID, "send either prompt, or messages and tools");
    struct token_list tokens = {.limit = body->token_limit};
    struct status status = field(body, "messages") != NULL
                               ? read_chat_tokens(route, model, body, &tokens)
                               : read_text_tokens(model, "prompt", field(body, "prompt"), &tokens);
    if (!failed(status)) {
        struct buffer *reply = *prepared = allocate(1, sizeof *reply);
        put_json(reply, "{'tokens':[");
        for (int32_t i = 0; i < tokens.count; i++)
            put_json(reply, i > 0 ? ",%d" : "%d", vocabulary_id(model, tokens.ids[i]));
        put_json(reply, "],'count':%d}", tokens.count);
    }
    free(tokens.ids);
    return status;
}

static struct status prepare_count(const struct route *route, const struct model *model,
                                   struct fields *body, void **prepared) {
    struct token_list tokens;
    struct status status = read_chat_tokens(route, model, body, &tokens);
    if (!failed(status)) {
        *prepared = allocate(1, sizeof(struct buffer));
        bool is_named = route->dialect == &RESPONSES_DIALECT;
        put_json(*prepared, is_named ? "{'object':'response.input_tokens'," : "{");
        put_json(*prepared, "'input_tokens':%d}", tokens.count);
    }
    free(tokens.ids);
    return status;
}

static struct status prepare_detokenize(const struct route *route, const struct model *model,
                                        struct fields *body, void **prepared) {
    (void)route;
    struct token_list tokens = {0};
    struct status status = read_token_ids(model, "tokens", field(body, "tokens"), &tokens);
    if (!failed(status)) {
        struct buffer text = {0};
        for (int32_t i = 0; i < tokens.count; i++) {
            struct token token = model_token(model, tokens.ids[i]);
            buffer_append(&text, token.bytes, token.length);
        }
        *prepared = allocate(1, sizeof(struct buffer));
        put_json(*prepared, "{'prompt':%p}", &text);
        buffer_free(&text);
    }
    free(tokens.ids);
    return status;
}

static void send_prepared(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)api;
    struct buffer *reply = prepared;
    if (exchange_charge(exchange, reply->length) || reply->length <= SMALL_REPLY_BYTES)
        exchange_reply_json(exchange, HTTP_OK, reply);
    else
        exchange_fail(exchange, OVER_BUDGET);
    buffer_free(reply);
    free(reply);
}

const struct route TOKENIZE_ROUTE = {.path = "/tokenize",
                                     .prepare = prepare_tokenize,
                                     .answer = send_prepared,
                                     .dialect = &CHAT_DIALECT};
const struct route DETOKENIZE_ROUTE = {
    .path = "/detokenize", .prepare = prepare_detokenize, .answer = send_prepared};
const struct route COUNT_TOKENS_ROUTE = {.path = "/v1/messages/count_tokens",
                                         .prepare = prepare_count,
                                         .answer = send_prepared,
                                         .dialect = &MESSAGES_DIALECT};
const struct route INPUT_TOKENS_ROUTE = {.path = "/v1/responses/input_tokens",
                                         .prepare = prepare_count,
                                         .answer = send_prepared,
                                         .dialect = &RESPONSES_DIALECT};
