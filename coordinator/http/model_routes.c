/* These routes describe the model and its tokenizer to clients. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "coordinator/http/route.h"
#include "coordinator/text/chat/chat_format.h"
#include "coordinator/text/json/json_text.h"
#include "proto/model/real_shape.h"

/* One entry has the fields of OpenAI's, of vLLM's and of Anthropic's. */
static void put_model(struct buffer *out, const struct api *api, const char *name) {
    int32_t context = engine_report(api->engine).context;
    char date[32];
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&(time_t){api->started_s}, &(struct tm){0}));
    put_json(out,
             "{'id':%s,'object':'model','created':%ld,'owned_by':'lockstep','root':%s,"
             "'max_model_len':%d,'type':'model','display_name':%s,'created_at':%s,"
             "'lifecycle':'active','max_input_tokens':%d,'shape':%s}",
             name, api->started_s, api->model->dir, context, api->model->name, date, context,
             shape_is_real(&api->model->shape) ? REAL_MODEL_NAME : NULL);
}

static void answer_models(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)prepared;
    const char *name = api->model->name;
    struct buffer body = {0};
    put_json(&body, "{'object':'list','data':[");
    put_model(&body, api, name);
    put_json(&body, "],'has_more':false,'first_id':%s,'last_id':%s}", name, name);
    exchange_reply_json(exchange, HTTP_OK, &body);
}

/* A request may call the model by any name, so every name is found. */
static void answer_model(const struct api *api, struct exchange *exchange, void *rest_of_path) {
    char *name = evhttp_uridecode(rest_of_path, false, NULL);
    INVARIANT(name != NULL);
    struct buffer body = {0};
    put_model(&body, api, *name != '\0' ? name : api->model->name);
    free(name);
    exchange_reply_json(exchange, HTTP_OK, &body);
}

/* This is vLLM's route, which lm-eval reads instead of loading a tokenizer of its own. */
static void answer_tokenizer(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)prepared;
    const struct model *model = api->model;
    struct buffer body = {0}, end = {0};
    if (model->stop_token_count > 0) {
        struct token token = model_token(model, model->stop_tokens[0]);
        put_string(&end, token.bytes, token.length);
    } else {
        put_json(&end, "null");
    }
    put_json(&body, "{'bos_token':null,'eos_token':");
    buffer_append_buffer(&body, &end);
    put_json(&body, ",'pad_token':");
    buffer_append_buffer(&body, &end);
    put_json(&body, ",'model_max_length':%d,'chat_template':%s}",
             engine_report(api->engine).context, PLAIN_CHAT_TEMPLATE);
    buffer_free(&end);
    exchange_reply_json(exchange, HTTP_OK, &body);
}

const struct route MODELS_ROUTE = {.path = "/v1/models", .answer = answer_models};
const struct route MODEL_ROUTE = {.path = "/v1/models/", .answer = answer_model, .is_prefix = true};
const struct route TOKENIZER_ROUTE = {.path = "/tokenizer_info", .answer = answer_tokenizer};
