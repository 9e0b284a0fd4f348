/* This file writes the reply of POST /v1/chat/completions. A stream writes the parser's news after
 * every token, and a plain reply once. */
#include "coordinator/api/reply_fields.h"
#include "coordinator/api/request_fields.h"

static void put_call(struct buffer *out, const struct api_request *request,
                     const struct choice *choice, const struct part_news *news) {
    int32_t index = news->part->call_index;
    put_json(out, "{");
    if (request->stream)
        put_json(out, "'index':%d,", index);
    if (news->opened) {
        put_json(out, "'id':");
        put_id(out, request, "call_", choice->params.choice * MAX_CALLS_PER_REPLY + index);
        put_json(out, ",'type':'function','function':{'name':%p,", &news->part->name);
    } else {
        put_json(out, "'function':{");
    }
    put_json(out, "'arguments':%p}}", &news->growth);
}

/* The fields of a message, or of a delta, as a list. */
static void list_message(struct buffer *fields, const struct api_request *request,
                         struct choice *choice) {
    struct buffer news_of[] = {[PART_REASONING] = {0}, [PART_TEXT] = {0}, [PART_CALL] = {0}};
    for (struct part_news news; reply_parser_news(&choice->parser, &news);) {
        if (news.part->kind != PART_CALL)
            buffer_append_buffer(&news_of[news.part->kind], &news.growth);
        else if (news.opened || news.growth.length > 0)
            put_call(next_item(&news_of[PART_CALL]), request, choice, &news);
    }
    if (!request->stream || choice->tokens <= 1)
        put_json(next_item(fields), "'role':'assistant'");
    if (news_of[PART_REASONING].length > 0)
        put_json(next_item(fields), "'reasoning_content':%p", &news_of[PART_REASONING]);
    if (news_of[PART_TEXT].length > 0)
        put_json(next_item(fields), "'content':%p", &news_of[PART_TEXT]);
    else if (!request->stream)
        put_json(next_item(fields), "'content':%s", choice->parser.call_count > 0 ? NULL : "");
    if (news_of[PART_CALL].length > 0) {
        put_json(next_item(fields), "'tool_calls':");
        put_items(fields, &news_of[PART_CALL]);
    }
    buffer_free(&news_of[PART_REASONING]);
    buffer_free(&news_of[PART_TEXT]);
}

static void put_fields(struct api_request *request, struct choice *choice) {
    struct buffer *out = &request->out;
    put_json(out, ",%s:{", request->stream ? "delta" : "message");
    buffer_append_buffer(out, &choice->text);
    buffer_free(&choice->text);
    if (request->logprobs) {
        put_json(out, "},'logprobs':{'content':");
        put_items(out, &choice->logprobs);
        put_json(out, "}");
    } else {
        put_json(out, "},'logprobs':null");
    }
}

static const char *finish_reason(const struct choice *choice) {
    bool calls = choice->finish == FINISH_STOP && choice->parser.call_count > 0;
    return calls ? "tool_calls" : plain_finish_reason(choice);
}

static const struct choices_style STYLE = {"chatcmpl-", "chat.completion", "chat.completion.chunk",
                                           put_fields, finish_reason};

static void take(struct api_request *request, struct choice *choice,
                 const struct reply_event *event) {
    if (event->kind == REPLY_SCORE)
        add_prompt_logprob(request, choice, event);
    if (event->kind == REPLY_TOKEN && request->logprobs)
        put_token_logprob(next_item(&choice->logprobs), request, event);
    bool last = choice->finish != FINISH_NONE;
    if (request->stream || last)
        list_message(&choice->text, request, choice);
    if (request->stream &&
        (last || choice->text.length > 0 || request->logprobs || request->token_ids))
        put_choice_chunk(request, &STYLE, choice);
}

static void end(struct api_request *request) {
    end_choices(request, &STYLE);
}

const struct dialect CHAT_DIALECT = {.is_chat = true,
                                     .prompt_field = "messages",
                                     .read = read_chat_request,
                                     .take = take,
                                     .end = end,
                                     .keep_alive = keep_choices_alive,
                                     .fail = fail_choices};
