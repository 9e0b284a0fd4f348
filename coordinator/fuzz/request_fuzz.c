/* The first line is a request's body, and the rest is what the model says. Every route either
 * refuses the body with a message, or writes only valid JSON, streamed and not. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/fuzz/fuzz.h"
#include "coordinator/api/request.h"
#include "coordinator/text/json/json_parse.h"

/* Jansson checks the UTF-8 too. It cannot hold every number that is valid. */
static void check_json(const char *text, size_t length) {
    json_error_t error;
    json_t *value = json_loadb(text, length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    enum json_error_code code = json_error_code(&error);
    INVARIANT(json_is_object(value) || code == json_error_numeric_overflow ||
              code == json_error_null_byte_in_key);
    json_decref(value);
}

static void check_events(const struct buffer *out) {
    INVARIANT(out->length > 2 && memcmp(out->bytes + out->length - 2, "\n\n", 2) == 0);
    for (const char *line = out->bytes, *end; line < out->bytes + out->length; line = end + 1) {
        end = memchr(line, '\n', (size_t)(out->bytes + out->length - line));
        if (strncmp(line, "data: {", strlen("data: {")) == 0)
            check_json(line + strlen("data: "), (size_t)(end - line) - strlen("data: "));
        else
            INVARIANT(line == end || *line == ':' || strncmp(line, "event: ", 7) == 0 ||
                      strncmp(line, "data: [DONE]\n", strlen("data: [DONE]\n")) == 0);
    }
}

/* Gives one choice the events that the engine would. */
static void play(struct api_request *request, int32_t choice, const struct token_list *said) {
    static const struct token_value rivals[MAX_ALTERNATIVES] = {{200, -1}, {201, -2}, {7, -3}};
    const struct sequence_params *params = &request->choices[choice].params;
    for (int32_t i = 1; params->score_prompt && i < params->prompt.count; i++)
        api_request_take(request, choice,
                         &(struct reply_event){.kind = REPLY_SCORE, .alternatives = rivals});
    bool limited = params->max_tokens != TOKENS_UNSET && params->max_tokens <= said->count;
    int32_t count = limited ? params->max_tokens : said->count;
    enum finish_reason finish = limited ? FINISH_LENGTH : FINISH_STOP;
    struct utf8_decoder decoder = {0};
    for (int32_t i = 0; i < count; i++) {
        struct token token = model_token(request->model, said->ids[i]);
        struct buffer text = {0};
        utf8_push(&decoder, token.bytes, token.length, &text);
        struct reply_event event = {.kind = REPLY_TOKEN,
                                    .token = said->ids[i],
                                    .alternatives = rivals,
                                    .text = &text,
                                    .finish = i == count - 1 ? finish : FINISH_NONE};
        api_request_take(request, choice, &event);
        buffer_free(&text);
    }
    api_request_take(request, choice, &(struct reply_event){.kind = REPLY_END, .finish = finish});
}

static void serve(struct api_request *request, const json_t *body, const struct token_list *said) {
    struct status status = api_request_read(request, &(struct fields){.object = body});
    if (failed(status)) {
        INVARIANT(status.message[0] != '\0');
        put_error(&request->out, ERROR_EITHER, &(struct api_error){.message = status.message});
        check_json(request->out.bytes, request->out.length);
        return;
    }
    INVARIANT(request->prompt_tokens > request->params.cache_marks[0] ||
              request->conversation.ending == ENDING_BARE);
    api_request_begin(request);
    if (request->stream)
        request->dialect->keep_alive(request);
    for (int32_t i = 0; i < request->choice_count; i++)
        play(request, i, i < 2 ? said : &(struct token_list){0});
    INVARIANT(request->open_choices == 0);
    if (request->stream)
        check_events(&request->out);
    else
        check_json(request->out.bytes, request->out.length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct dialect *const dialects[] = {&COMPLETIONS_DIALECT, &CHAT_DIALECT,
                                                     &MESSAGES_DIALECT, &RESPONSES_DIALECT};
    static struct model model;
    if (model.tokenizer == NULL)
        INVARIANT(!failed(model_open_shape(FUZZ_MODEL, &model)) &&
                  !failed(model_read_text(&model)));
    const char *text = (const char *)data, *line_end = memchr(text, '\n', size);
    size_t length = line_end != NULL ? (size_t)(line_end - text) : size;
    size_t reply_at = MIN(length + 1, size);
    json_t *body;
    json_parse(text, length, &body);
    struct token_list said = {0};
    if (json_is_object(body))
        tokenizer_encode(model.tokenizer, text + reply_at, size - reply_at, ADDED_TOKENS_RECOGNISED,
                         &said);
    for (size_t i = 0; json_is_object(body) && i < 2 * sizeof dialects / sizeof(void *); i++) {
        json_object_set_new(body, "stream", json_boolean(i % 2));
        struct api_request request = {.dialect = dialects[i / 2], .model = &model};
        serve(&request, body, &said);
        api_request_free(&request);
    }
    free(said.ids);
    json_decref(body);
    return 0;
}
