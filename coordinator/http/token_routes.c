/* /tokenize and /detokenize. Each prepares its whole reply. */
#include "coordinator/http/json_text.h"
#include "coordinator/http/route.h"
#include "proto/alloc.h"

static const struct unbuilt_field UNBUILT[] = {{"messages", "[]"}, {"tools", "[[]]"}, {0}};

static struct status prepare_tokenize(const struct model *model, struct fields *body,
                                      void **prepared) {
    TRY(refuse_unbuilt(body, UNBUILT));
    struct token_list tokens = {0};
    struct status status = read_text_tokens(model, "prompt", field(body, "prompt"), &tokens);
    if (!failed(status)) {
        struct buffer *reply = *prepared = allocate(1, sizeof *reply);
        buffer_printf(reply, "{\"tokens\":[");
        for (int32_t i = 0; i < tokens.count; i++)
            buffer_printf(reply, "%s%d", i > 0 ? "," : "", tokens.ids[i]);
        buffer_printf(reply, "],\"count\":%d}", tokens.count);
    }
    free(tokens.ids);
    return status;
}

static struct status prepare_detokenize(const struct model *model, struct fields *body,
                                        void **prepared) {
    struct token_list tokens = {0};
    struct status status = read_token_ids(model, "tokens", field(body, "tokens"), &tokens);
    if (!failed(status)) {
        struct buffer text = {0}, *reply = *prepared = allocate(1, sizeof *reply);
        for (int32_t i = 0; i < tokens.count; i++) {
            struct token token = model_token(model, tokens.ids[i]);
            buffer_append(&text, token.bytes, token.length);
        }
        buffer_printf(reply, "{\"prompt\":");
        put_string(reply, text.bytes, text.length);
        buffer_printf(reply, "}");
        buffer_free(&text);
    }
    free(tokens.ids);
    return status;
}

static void send_prepared(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)api;
    exchange_reply_json(exchange, HTTP_OK, prepared);
    free(prepared);
}

const struct route TOKENIZE_ROUTE = {"/tokenize", prepare_tokenize, send_prepared};
const struct route DETOKENIZE_ROUTE = {"/detokenize", prepare_detokenize, send_prepared};
