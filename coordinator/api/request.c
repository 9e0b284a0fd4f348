#include "coordinator/api/request.h"

#include "base/alloc.h"
#include "coordinator/text/chat/chat_format.h"
#include "coordinator/text/json/json_text.h"

/* Calls in its history could tempt the model to make one, though the prompt lists no tools. */
static void forbid_calls(const struct model *model, struct sequence_params *params) {
    int32_t opening = tokenizer_find(model->tokenizer, "<tool_call>"), at = 0;
    while (at < params->bias_count && params->biases[at].token != opening)
        at++;
    if (opening != TOKEN_NONE && at == params->bias_count && at < MAX_BIASES)
        params->biases[params->bias_count++] = (struct token_value){opening, -MAX_BIAS};
}

static struct status encode_chat(struct api_request *request) {
    struct sequence_params *params = &request->params;
    request->text_stops = params->stops;
    params->stops.count = 0;
    if (request->conversation.tool_choice == TOOLS_NONE)
        forbid_calls(request->model, params);
    TRY(encode_conversation(request->model->tokenizer, &request->conversation, &params->prompt,
                            &params->cache_marks[0]));
    conversation_drop_messages(&request->conversation);
    return status_ok();
}

struct status api_request_read(struct api_request *request, struct fields *body) {
    request->params = (struct sequence_params){.max_tokens = TOKENS_UNSET,
                                               .temperature = request->model->temperature,
                                               .top_p = request->model->top_p};
    request->choice_count = 1;
    TRY(request->dialect->read(body, request));
    body->last = NULL;
    if (request->dialect->is_chat)
        TRY(encode_chat(request));

    request->choices = allocate((size_t)request->choice_count, sizeof *request->choices);
    for (int32_t i = 0; i < request->choice_count; i++) {
        struct choice *choice = &request->choices[request->open_choices++];
        choice->params = request->params;
        choice->params.choice = i;
        if (request->dialect->is_chat)
            reply_parser_begin(&choice->parser, &request->conversation, &request->text_stops);
    }
    return status_ok();
}

void api_request_begin(struct api_request *request) {
    if (request->dialect->begin != NULL)
        request->dialect->begin(request);
}

static void parse(struct choice *choice, const struct reply_event *event) {
    struct reply_parser *parser = &choice->parser;
    if (event->kind == REPLY_TOKEN) {
        choice->reasoning_tokens += parser->state == IN_REASONING;
        reply_parser_push(parser, event->text->bytes, event->text->length);
    }
    if (parser->state == PARSER_ENDED)
        choice->finish = FINISH_STOP;
    else if (choice->finish != FINISH_NONE)
        reply_parser_finish(parser, choice->finish == FINISH_LENGTH);
    if (parser->text.stopped)
        choice->finish = FINISH_STOP;
}

void api_request_take(struct api_request *request, int32_t index, const struct reply_event *event) {
    struct choice *choice = &request->choices[index];
    if (choice->finish != FINISH_NONE)
        return;
    if (index == 0)
        request->cached_tokens = event->cached_tokens;
    choice->finish = event->finish;
    choice->tokens += event->kind == REPLY_TOKEN;
    if (event->kind == REPLY_TOKEN && request->token_ids)
        put_json(next_item(&choice->token_ids), "%d", event->token);
    if (request->dialect->is_chat)
        parse(choice, event);
    request->dialect->take(request, choice, event);
    if (choice->finish != FINISH_NONE && --request->open_choices == 0)
        request->dialect->end(request);
}

int32_t api_request_generated_tokens(const struct api_request *request) {
    int32_t tokens = 0;
    for (int32_t i = 0; i < request->choice_count; i++)
        tokens += request->choices[i].tokens;
    return tokens;
}

static void free_choice(struct choice *choice) {
    reply_parser_free(&choice->parser);
    buffer_free(&choice->text);
    buffer_free(&choice->token_ids);
    buffer_free(&choice->token_texts);
    buffer_free(&choice->offsets);
    buffer_free(&choice->logprobs);
    buffer_free(&choice->alternatives);
    buffer_free(&choice->part_logprobs);
}

void api_request_free(struct api_request *request) {
    for (int32_t i = 0; request->choices != NULL && i < request->choice_count; i++)
        free_choice(&request->choices[i]);
    free(request->choices);
    free(request->params.prompt.ids);
    conversation_free(&request->conversation);
    buffer_free(&request->settings);
    buffer_free(&request->items);
    buffer_free(&request->out);
}
