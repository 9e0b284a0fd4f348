#include "coordinator/api/request.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/api/attachments.h"
#include "coordinator/api/constraint_fields.h"
#include "coordinator/engine/stopping.h"
#include "coordinator/text/chat/chat_format.h"
#include "coordinator/text/json/json_text.h"

enum { MAX_ECHOED_TOKENS = 1 << 21, MAX_PROMPT_LOGPROBS = 1 << 21 };

/* Calls in its history could tempt the model to make one, though the prompt lists no tools. */
static void forbid_calls(const struct model *model, struct sequence_params *params) {
    int32_t opening = tokenizer_find(model->tokenizer, "<tool_call>"), at = 0;
    while (at < params->bias_count && params->biases[at].token != opening)
        at++;
    if (opening != TOKEN_NONE && at == params->bias_count && at < MAX_BIASED_TOKENS)
        params->biases[params->bias_count++] = (struct token_value){opening, -MAX_BIAS};
}

/* Anthropic's models reason only when they are asked to, and then for at least this many tokens. So
 * a client that wants only a short title gives a limit that reasoning would use up. So does one
 * that demands a call, in any dialect. */
enum { LEAST_THINKING_TOKENS = 1024 };

static bool has_no_room_to_reason(const struct api_request *request) {
    const struct conversation *conversation = &request->conversation;
    int32_t limit = request->params.max_tokens;
    bool expects_only_answer =
        conversation->tool_choice == TOOLS_REQUIRED ||
        (request->dialect == &MESSAGES_DIALECT && request->format.kind != FORMAT_FREE);
    return expects_only_answer && !conversation->states_effort && limit != TOKENS_UNSET &&
           limit < LEAST_THINKING_TOKENS;
}

static struct status encode_chat(struct api_request *request) {
    struct sequence_params *params = &request->params;
    if (has_no_room_to_reason(request))
        request->conversation.effort = EFFORT_NONE;
    request->text_stops = params->stops;
    params->stops.count = 0;
    params->bans_roles = request->conversation.ending != ENDING_BARE;
    if (request->conversation.tool_choice == TOOLS_NONE)
        forbid_calls(request->model, params);
    TRY(encode_conversation(request->model->tokenizer, &request->conversation, &request->prompts[0],
                            &params->images, &params->cache_marks[0]));
    conversation_drop_messages(&request->conversation);
    return status_ok();
}

/* Claude Code drops the thinking of a reply that names another model than it asked for. */
static void read_model_name(struct fields *body, struct api_request *request) {
    const char *name = field_word(body, "model");
    bool usable = *name != '\0' && strlen(name) <= MAX_MODEL_NAME_BYTES;
    snprintf(request->model_name, sizeof request->model_name, "%s",
             usable ? name : request->model->name);
}

/* These make the reply grow with the prompts, and it is held in memory. */
static struct status check_repetition(struct fields *body, const struct api_request *request) {
    int64_t tokens = (int64_t)request->prompt_tokens *
                     (request->dialect->is_chat ? 1 : request->choices_per_prompt);
    body->last = "echo";
    if (request->echo && tokens > MAX_ECHOED_TOKENS)
        return status_error(STATUS_EXHAUSTED, "echo would repeat more than %d tokens in all",
                            MAX_ECHOED_TOKENS);
    body->last = "prompt_logprobs";
    if (request->prompt_logprobs &&
        tokens * (1 + request->prompt_alternatives) > MAX_PROMPT_LOGPROBS)
        return status_error(STATUS_EXHAUSTED,
                            "prompt_logprobs would list more than %d log-probabilities in all",
                            MAX_PROMPT_LOGPROBS);
    return status_ok();
}

static void open_choice(struct api_request *request, struct choice *choice, int32_t index) {
    bool is_chat = request->dialect->is_chat;
    struct sequence_params *params = &choice->params;
    *params = request->params;
    params->prompt = request->prompts[index / request->choices_per_prompt];
    params->choice = index % request->choices_per_prompt;
    params->top_logprobs = MAX(request->top_logprobs, request->prompt_alternatives);
    /* A chat's reply lists its prompt's scores once, and not in each choice. */
    params->score_prompt = (request->echo && request->logprobs) ||
                           (request->prompt_logprobs && (!is_chat || index == 0));
    if (is_chat)
        reply_parser_begin(&choice->parser, &request->conversation, &request->text_stops);
}

struct status api_request_read(struct api_request *request, struct fields *body) {
    request->params = (struct sequence_params){.max_tokens = TOKENS_UNSET,
                                               .temperature = request->model->temperature,
                                               .top_p = request->model->top_p};
    request->prompt_count = request->choices_per_prompt = 1;
    for (int32_t i = 0; i < MAX_CHOICES; i++)
        request->prompts[i].limit = body->token_limit;
    read_model_name(body, request);
    TRY(request->dialect->read(body, request));
    TRY(read_output_format(body, request));
    body->last = NULL;
    if (request->dialect->is_chat) {
        TRY(read_attachments(body, request));
        TRY(encode_chat(request));
    }
    for (int32_t i = 0; i < request->prompt_count; i++)
        request->prompt_tokens += request->prompts[i].count;
    TRY(check_repetition(body, request));

    request->choice_count = request->prompt_count * request->choices_per_prompt;
    request->open_choices = request->choice_count;
    request->choices = allocate((size_t)request->choice_count, sizeof *request->choices);
    for (int32_t i = 0; i < request->choice_count; i++)
        open_choice(request, &request->choices[i], i);
    return status_ok();
}

void api_request_begin(struct api_request *request) {
    if (request->dialect->begin != NULL)
        request->dialect->begin(request);
}

/* The engine's text leaves out special tokens, but an argument's value keeps them. Anywhere else, a
 * role's marker ends the reply: what would follow is a turn that the model has made up. */
static void parse_token(const struct api_request *request, struct choice *choice, int32_t id) {
    struct reply_parser *parser = &choice->parser;
    struct token token = model_token(request->model, id);
    choice->reasoning_tokens += parser->state == IN_REASONING;
    parser->text.ignores_stops = choice->tokens <= choice->params.min_tokens;
    if (is_stop_token(request->model, &choice->params, id))
        return;
    if (!token.special || reply_parser_in_value(parser))
        reply_parser_push(parser, token.bytes, token.length);
    else if (is_role_marker(token) && choice->params.bans_roles && !choice->params.ignore_eos)
        choice->finish = FINISH_STOP;
}

static void parse(const struct api_request *request, struct choice *choice,
                  const struct reply_event *event) {
    struct reply_parser *parser = &choice->parser;
    if (event->kind == REPLY_TOKEN)
        parse_token(request, choice, event->token);
    if (choice->finish != FINISH_NONE)
        reply_parser_finish(parser, choice->finish == FINISH_LENGTH);
    /* A reply that stops inside a call is marked as one that met the token limit is. */
    if (parser->state == PARSER_ENDED)
        choice->finish = parser->cut_off && !parser->text.stopped ? FINISH_LENGTH : FINISH_STOP;
}

void api_request_take(struct api_request *request, int32_t index, const struct reply_event *event) {
    struct choice *choice = &request->choices[index];
    if (choice->finish != FINISH_NONE)
        return;
    if (choice->params.choice == 0)
        request->cached_tokens += event->cached_tokens - choice->cached_tokens;
    choice->cached_tokens = event->cached_tokens;
    choice->finish = event->finish;
    choice->tokens += event->kind == REPLY_TOKEN;
    if (event->kind == REPLY_TOKEN && request->token_ids)
        put_json(next_item(&choice->token_ids), "%d", event->token);
    if (request->dialect->is_chat)
        parse(request, choice, event);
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

/* The parser has bounded the value's depth. */
static size_t json_bytes(json_t *value) {
    enum { NODE_BYTES = 64 }; /* about what jansson allocates for a value and its place */
    if (value == NULL)
        return 0;
    size_t bytes = NODE_BYTES + json_string_length(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        bytes += json_bytes(json_array_get(value, i));
    for (void *at = json_object_iter(value); at != NULL; at = json_object_iter_next(value, at))
        bytes += json_object_iter_key_len(at) + json_bytes(json_object_iter_value(at));
    return bytes;
}

size_t api_request_bytes(const struct api_request *request) {
    size_t bytes = request->settings.length + request->choice_count * sizeof *request->choices;
    for (int32_t i = 0; i < request->prompt_count; i++)
        bytes += request->prompts[i].count * sizeof *request->prompts[i].ids;
    for (int32_t i = 0; i < request->conversation.tool_count; i++) {
        const struct tool *tool = &request->conversation.tools[i];
        bytes +=
            tool->definition.length + json_bytes(tool->schema) + json_bytes(tool->input_format);
    }
    for (int32_t i = 0; i < request->conversation.image_count; i++)
        bytes += request->conversation.images[i]->file.capacity;
    return bytes + json_bytes(request->format.source);
}

size_t api_reply_bytes(const struct api_request *request) {
    size_t bytes = request->items.length + request->out.length;
    for (int32_t i = 0; i < request->choice_count; i++) {
        const struct choice *choice = &request->choices[i];
        bytes += choice->text.length + choice->token_ids.length + choice->token_texts.length +
                 choice->offsets.length + choice->logprobs.length + choice->alternatives.length +
                 choice->part_logprobs.length + choice->prompt_logprobs.length;
    }
    return bytes;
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
    buffer_free(&choice->prompt_logprobs);
}

void api_request_free(struct api_request *request) {
    for (int32_t i = 0; request->choices != NULL && i < request->choice_count; i++)
        free_choice(&request->choices[i]);
    free(request->choices);
    for (int32_t i = 0; i < request->prompt_count; i++)
        free(request->prompts[i].ids);
    free(request->params.images.items);
    grammar_free(request->grammar);
    json_decref(request->format.source);
    conversation_free(&request->conversation);
    buffer_free(&request->settings);
    buffer_free(&request->items);
    buffer_free(&request->out);
}
