/* This file writes the reply of POST /v1/completions. Events gather in a choice: a stream writes it
 * after every token, and a plain reply once. */
#include "coordinator/api/reply_fields.h"
#include "coordinator/api/request_fields.h"

/* An object from the text of the likeliest tokens, and of the one that came, to their scores. Parts
 * of characters all read as U+FFFD, and the likeliest of those keeps that key. */
static void put_alternatives(struct buffer *out, const struct api_request *request, int32_t id,
                             const struct reply_event *event) {
    int32_t count = request->top_logprobs;
    struct buffer keys[MAX_ALTERNATIVES + 1] = {0};
    for (int32_t i = 0; i <= count; i++) {
        struct token_value entry =
            i < count ? event->alternatives[i] : (struct token_value){id, event->logprob};
        struct token token = model_token(request->model, entry.token);
        utf8_repair(token.bytes, token.length, &keys[i]);
        int32_t first = 0;
        while (!buffer_equals(&keys[first], &keys[i]))
            first++;
        if (first == i) {
            put_json(out, i == 0 ? "{%p:" : ",%p:", &keys[i]);
            put_float(out, entry.value);
        }
    }
    put_json(out, "}");
    for (int32_t i = 0; i <= count; i++)
        buffer_free(&keys[i]);
}

/* `event` is NULL for a token that has no score. */
static void add_logprob(const struct api_request *request, struct choice *choice, int32_t id,
                        const struct reply_event *event, int64_t offset) {
    if (!request->logprobs)
        return;
    struct token token = model_token(request->model, id);
    put_string(next_item(&choice->token_texts), token.bytes, token.length);
    put_json(next_item(&choice->offsets), "%ld", offset);
    if (event != NULL)
        put_float(next_item(&choice->logprobs), event->logprob);
    else
        put_json(next_item(&choice->logprobs), "null");
    if (request->top_logprobs > 0 && event != NULL)
        put_alternatives(next_item(&choice->alternatives), request, id, event);
    else if (request->top_logprobs > 0)
        put_json(next_item(&choice->alternatives), "null");
}

static void echo_next_token(const struct api_request *request, struct choice *choice,
                            const struct reply_event *score) {
    const struct token_list *prompt = &choice->params.prompt;
    int32_t id = prompt->ids[choice->echoed_tokens++];
    struct token token = model_token(request->model, id);
    add_logprob(request, choice, id, score, choice->echo.characters);
    utf8_push(&choice->echo, token.bytes, token.length, &choice->text);
    if (choice->echoed_tokens == prompt->count)
        utf8_finish(&choice->echo, &choice->text);
}

static void put_fields(struct api_request *request, struct choice *choice) {
    struct buffer *out = &request->out;
    put_json(out, ",'text':%p,'logprobs':", &choice->text);
    buffer_free(&choice->text);
    if (!request->logprobs) {
        put_json(out, "null");
        return;
    }
    put_json(out, "{'tokens':");
    put_items(out, &choice->token_texts);
    put_json(out, ",'token_logprobs':");
    put_items(out, &choice->logprobs);
    put_json(out, ",'text_offset':");
    put_items(out, &choice->offsets);
    put_json(out, ",'top_logprobs':");
    if (request->top_logprobs > 0)
        put_items(out, &choice->alternatives);
    put_json(out, request->top_logprobs > 0 ? "}" : "null}");
}

static const struct choices_style STYLE = {"cmpl-", "text_completion", "text_completion",
                                           put_fields, plain_finish_reason};

/* A prompt that is scored is echoed as its scores arrive. Its first token has none. */
static void begin(struct api_request *request) {
    for (int32_t i = 0; request->echo && i < request->choice_count; i++) {
        struct choice *choice = &request->choices[i];
        int32_t unscored = choice->params.score_prompt ? 1 : choice->params.prompt.count;
        while (choice->echoed_tokens < unscored)
            echo_next_token(request, choice, NULL);
    }
}

static void take(struct api_request *request, struct choice *choice,
                 const struct reply_event *event) {
    if (event->kind == REPLY_SCORE) {
        add_prompt_logprob(request, choice, event);
        if (request->echo)
            echo_next_token(request, choice, event);
        return;
    }
    if (event->kind == REPLY_TOKEN) {
        buffer_append_buffer(&choice->text, event->text);
        add_logprob(request, choice, event->token, event,
                    choice->echo.characters + event->text_offset);
    }
    if (request->stream)
        put_choice_chunk(request, &STYLE, choice);
}

static void end(struct api_request *request) {
    end_choices(request, &STYLE);
}

const struct dialect COMPLETIONS_DIALECT = {.prompt_field = "prompt",
                                            .read = read_completions_request,
                                            .begin = begin,
                                            .take = take,
                                            .end = end,
                                            .keep_alive = keep_choices_alive,
                                            .fail = fail_choices};
