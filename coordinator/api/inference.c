#include "coordinator/api/inference.h"

#include "base/alloc.h"
#include "coordinator/text/chat/chat_format.h"
#include "coordinator/text/json/json_text.h"

/* Calls in its history could tempt the model to make one, though the prompt lists no tools. */
static void forbid_calls(const struct model *model, struct request *request) {
    int32_t opening = tokenizer_find(model->tokenizer, "<tool_call>"), at = 0;
    while (at < request->bias_count && request->biases[at].token != opening)
        at++;
    if (opening != TOKEN_NONE && at == request->bias_count && at < MAX_BIASES)
        request->biases[request->bias_count++] = (struct token_value){opening, -MAX_BIAS};
}

static struct status encode_chat(struct inference *inference) {
    struct request *request = &inference->request;
    inference->text_stops = request->stops;
    request->stops.count = 0;
    if (inference->conversation.tool_choice == TOOLS_NONE)
        forbid_calls(inference->model, request);
    TRY(encode_conversation(inference->model->tokenizer, &inference->conversation, &request->prompt,
                            &request->cache_marks[0]));
    conversation_drop_messages(&inference->conversation);
    return status_ok();
}

struct status inference_read(struct inference *inference, struct fields *body) {
    inference->request = (struct request){.max_tokens = TOKENS_UNSET,
                                          .temperature = inference->model->temperature,
                                          .top_p = inference->model->top_p};
    inference->choice_count = 1;
    TRY(inference->dialect->read(body, inference));
    body->last = NULL;
    if (inference->dialect->is_chat)
        TRY(encode_chat(inference));

    inference->choices = allocate((size_t)inference->choice_count, sizeof *inference->choices);
    for (int32_t i = 0; i < inference->choice_count; i++) {
        struct choice *choice = &inference->choices[inference->open_choices++];
        choice->request = inference->request;
        choice->request.choice = i;
        if (inference->dialect->is_chat)
            reply_parser_begin(&choice->parser, &inference->conversation, &inference->text_stops);
    }
    return status_ok();
}

void inference_begin(struct inference *inference) {
    if (inference->dialect->begin != NULL)
        inference->dialect->begin(inference);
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

void inference_take(struct inference *inference, int32_t index, const struct reply_event *event) {
    struct choice *choice = &inference->choices[index];
    if (choice->finish != FINISH_NONE)
        return;
    if (index == 0)
        inference->cached_tokens = event->cached_tokens;
    choice->finish = event->finish;
    choice->tokens += event->kind == REPLY_TOKEN;
    if (event->kind == REPLY_TOKEN && inference->token_ids)
        put_json(next_item(&choice->token_ids), "%d", event->token);
    if (inference->dialect->is_chat)
        parse(choice, event);
    inference->dialect->take(inference, choice, event);
    if (choice->finish != FINISH_NONE && --inference->open_choices == 0)
        inference->dialect->end(inference);
}

int32_t inference_generated_tokens(const struct inference *inference) {
    int32_t tokens = 0;
    for (int32_t i = 0; i < inference->choice_count; i++)
        tokens += inference->choices[i].tokens;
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

void inference_free(struct inference *inference) {
    for (int32_t i = 0; inference->choices != NULL && i < inference->choice_count; i++)
        free_choice(&inference->choices[i]);
    free(inference->choices);
    free(inference->request.prompt.ids);
    conversation_free(&inference->conversation);
    buffer_free(&inference->settings);
    buffer_free(&inference->items);
    buffer_free(&inference->out);
}
