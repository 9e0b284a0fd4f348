#include "coordinator/api/reply_fields.h"

#include <inttypes.h>

void put_id(struct buffer *out, const struct inference *inference, const char *prefix,
            int32_t item) {
    buffer_printf(out, "\"%s%016" PRIx64 "%06x\"", prefix, inference->id, (unsigned)item);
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

void put_token_logprob(struct buffer *out, const struct inference *inference,
                       const struct reply_event *event) {
    open_logprob(out, inference->model, event->token, event->logprob);
    put_json(out, ",'top_logprobs':[");
    for (int32_t i = 0; i < inference->request.top_logprobs; i++) {
        const struct token_value *rival = &event->alternatives[i];
        open_logprob(out, inference->model, rival->token, rival->value);
        put_json(out, i + 1 < inference->request.top_logprobs ? "}," : "}");
    }
    put_json(out, "]}");
}

void open_event(struct inference *inference, const char *type) {
    buffer_printf(&inference->out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

void close_event(struct inference *inference) {
    put_json(&inference->out, "}\n\n");
    inference->events++;
    if (!inference->stream)
        inference->out.length = 0;
}

const char *plain_finish_reason(const struct choice *choice) {
    static const char *const reasons[] = {[FINISH_STOP] = "stop", [FINISH_LENGTH] = "length"};
    return reasons[choice->finish];
}

static void put_usage(struct buffer *out, const struct inference *inference) {
    int32_t prompt = inference->request.prompt.count;
    int32_t generated = inference_generated_tokens(inference), reasoning = 0;
    for (int32_t i = 0; i < inference->choice_count; i++)
        reasoning += inference->choices[i].reasoning_tokens;
    put_json(out,
             "{'prompt_tokens':%d,'completion_tokens':%d,'total_tokens':%d,"
             "'prompt_tokens_details':{'cached_tokens':%d}",
             prompt, generated, prompt + generated, inference->cached_tokens);
    if (inference->dialect->is_chat)
        put_json(out, ",'completion_tokens_details':{'reasoning_tokens':%d}", reasoning);
    put_json(out, "}");
}

/* An object of `count` choices. One that holds all, or none, has the usage. */
static void put_choices(struct inference *inference, const struct choices_style *style,
                        struct choice *choices, int32_t count) {
    struct buffer *out = &inference->out;
    put_json(out, inference->stream ? "data: {'id':" : "{'id':");
    put_id(out, inference, style->id_prefix, 0);
    put_json(out, ",'object':%s,'created':%ld,'model':%s,'choices':[",
             inference->stream ? style->chunk_object : style->object, inference->created_s,
             inference->model->name);
    for (int32_t i = 0; i < count; i++) {
        put_json(out, i > 0 ? ",{'index':%d" : "{'index':%d", choices[i].request.choice);
        style->put_fields(inference, &choices[i]);
        if (inference->token_ids) {
            put_json(out, ",'token_ids':");
            put_items(out, &choices[i].token_ids);
        }
        put_json(out, ",'finish_reason':%s}", style->finish_reason(&choices[i]));
    }
    put_json(out, "],'usage':");
    if (!inference->stream || count == 0)
        put_usage(out, inference);
    else
        put_json(out, "null");
    put_json(out, inference->stream ? "}\n\n" : "}");
}

void put_choice_chunk(struct inference *inference, const struct choices_style *style,
                      struct choice *choice) {
    put_choices(inference, style, choice, 1);
}

void end_choices(struct inference *inference, const struct choices_style *style) {
    if (!inference->stream) {
        put_choices(inference, style, inference->choices, inference->choice_count);
        return;
    }
    if (inference->include_usage)
        put_choices(inference, style, NULL, 0);
    buffer_append_text(&inference->out, "data: [DONE]\n\n");
}

/* Benchmarks take any chunk with choices for the first token, so this is a comment. */
void keep_choices_alive(struct inference *inference) {
    buffer_append_text(&inference->out, ": keep-alive\n\n");
}

void fail_choices(struct inference *inference, const struct api_error *error) {
    buffer_append_text(&inference->out, "data: ");
    put_error(&inference->out, ERROR_OPENAI, error);
    buffer_append_text(&inference->out, "\n\n");
}
