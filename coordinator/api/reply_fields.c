#include "coordinator/api/reply_fields.h"

#include <inttypes.h>

void put_id(struct buffer *out, const struct api_request *request, const char *prefix,
            int32_t item) {
    buffer_printf(out, "\"%s%016" PRIx64 "%06x\"", prefix, request->id, (unsigned)item);
}

static void open_logprob(struct buffer *out, const struct model *model, int32_t id, float logprob) {
    struct token token = model_token(model, id);
    put_json(out, "{'token':");
    put_string(out, token.bytes, token.length);
    put_json(out, ",'logprob':");
    put_float(out, logprob);
    put_json(out, ",'bytes':[");
    for (size_t i = 0; i < token.length; i++)
        put_json(out, i > 0 ? ",%d" : "%d", (uint8_t)token.bytes[i]);
    put_json(out, "]");
}

void put_token_logprob(struct buffer *out, const struct api_request *request,
                       const struct reply_event *event) {
    open_logprob(out, request->model, event->token, event->logprob);
    put_json(out, ",'top_logprobs':[");
    for (int32_t i = 0; i < request->top_logprobs; i++) {
        const struct token_value *rival = &event->alternatives[i];
        open_logprob(out, request->model, rival->token, rival->value);
        put_json(out, i + 1 < request->top_logprobs ? "}," : "}");
    }
    put_json(out, "]}");
}

/* `rank` counts from 1, and is 0 where it is not known. */
static void put_ranked(struct buffer *out, const struct model *model, struct token_value entry,
                       int32_t rank) {
    struct token token = model_token(model, entry.token);
    put_json(out, "'%d':{'logprob':", entry.token);
    put_float(out, entry.value);
    if (rank > 0)
        put_json(out, ",'rank':%d,'decoded_token':", rank);
    else
        put_json(out, ",'rank':null,'decoded_token':");
    put_string(out, token.bytes, token.length);
    put_json(out, "}");
}

void add_prompt_logprob(const struct api_request *request, struct choice *choice,
                        const struct reply_event *score) {
    if (!request->prompt_logprobs)
        return;
    struct buffer *out = &choice->prompt_logprobs;
    int32_t rank = 0;
    for (int32_t i = 0; i < request->prompt_alternatives && rank == 0; i++)
        rank = score->alternatives[i].token == score->token ? i + 1 : 0;
    put_json(out, ",{");
    put_ranked(out, request->model, (struct token_value){score->token, score->logprob}, rank);
    for (int32_t i = 0; i < request->prompt_alternatives; i++) {
        if (i + 1 == rank)
            continue;
        put_json(out, ",");
        put_ranked(out, request->model, score->alternatives[i], i + 1);
    }
    put_json(out, "}");
}

/* The first token has no score. */
static void put_prompt_logprobs(struct buffer *out, struct choice *choice) {
    put_json(out, ",'prompt_logprobs':[null");
    buffer_append_buffer(out, &choice->prompt_logprobs);
    buffer_free(&choice->prompt_logprobs);
    put_json(out, "]");
}

void open_event(struct api_request *request, const char *type) {
    buffer_printf(&request->out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

void close_event(struct api_request *request) {
    put_json(&request->out, "}\n\n");
    request->events++;
    if (!request->stream)
        request->out.length = 0;
}

const char *plain_finish_reason(const struct choice *choice) {
    static const char *const reasons[] = {[FINISH_STOP] = "stop", [FINISH_LENGTH] = "length"};
    return reasons[choice->finish];
}

static void put_usage(struct buffer *out, const struct api_request *request) {
    int32_t prompt = request->prompt_tokens;
    int32_t generated = api_request_generated_tokens(request), reasoning = 0;
    for (int32_t i = 0; i < request->choice_count; i++)
        reasoning += request->choices[i].reasoning_tokens;
    put_json(out,
             "{'prompt_tokens':%d,'completion_tokens':%d,'total_tokens':%d,"
             "'prompt_tokens_details':{'cached_tokens':%d}",
             prompt, generated, prompt + generated, request->cached_tokens);
    if (request->dialect->is_chat)
        put_json(out, ",'completion_tokens_details':{'reasoning_tokens':%d}", reasoning);
    put_json(out, "}");
}

/* An object of `count` choices. One that holds all, or none, has the usage. */
static void put_choices(struct api_request *request, const struct choices_style *style,
                        struct choice *choices, int32_t count) {
    struct buffer *out = &request->out;
    put_json(out, request->stream ? "data: {'id':" : "{'id':");
    put_id(out, request, style->id_prefix, 0);
    put_json(out, ",'object':%s,'created':%ld,'model':%s,'choices':[",
             request->stream ? style->chunk_object : style->object, request->created_s,
             request->model_name);
    for (int32_t i = 0; i < count; i++) {
        put_json(out, i > 0 ? ",{'index':%d" : "{'index':%d",
                 (int32_t)(&choices[i] - request->choices));
        style->put_fields(request, &choices[i]);
        if (request->token_ids) {
            put_json(out, ",'token_ids':");
            put_items(out, &choices[i].token_ids);
        }
        if (request->prompt_logprobs && !request->dialect->is_chat)
            put_prompt_logprobs(out, &choices[i]);
        put_json(out, ",'finish_reason':%s}", style->finish_reason(&choices[i]));
    }
    put_json(out, "]");
    if (request->prompt_logprobs && request->dialect->is_chat)
        put_prompt_logprobs(out, request->choices);
    put_json(out, ",'usage':");
    if (!request->stream || count == 0)
        put_usage(out, request);
    else
        put_json(out, "null");
    put_json(out, request->stream ? "}\n\n" : "}");
}

void put_choice_chunk(struct api_request *request, const struct choices_style *style,
                      struct choice *choice) {
    put_choices(request, style, choice, 1);
}

void end_choices(struct api_request *request, const struct choices_style *style) {
    if (!request->stream) {
        put_choices(request, style, request->choices, request->choice_count);
        return;
    }
    if (request->include_usage)
        put_choices(request, style, NULL, 0);
    buffer_append_text(&request->out, "data: [DONE]\n\n");
}

/* Benchmarks take any chunk with choices for the first token, so this is a comment. */
void keep_choices_alive(struct api_request *request) {
    buffer_append_text(&request->out, ": keep-alive\n\n");
}

void fail_choices(struct api_request *request, const struct api_error *error) {
    buffer_append_text(&request->out, "data: ");
    put_error(&request->out, ERROR_OPENAI, error);
    buffer_append_text(&request->out, "\n\n");
}
