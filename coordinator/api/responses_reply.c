/* This file writes the reply of POST /v1/responses: an output item for each part. */
#include <stdio.h>

#include "coordinator/api/reply_fields.h"
#include "coordinator/api/request_fields.h"

struct item_style {
    const char *type, *id_prefix;
    const char *events; /* what its delta and done events are named after, if it has any */
    const char *text_key;
};

static const struct item_style *style_of(const struct reply_part *part) {
    static const struct item_style styles[] = {
        [PART_REASONING] = {"reasoning", "rs_", "reasoning_text", "text"},
        [PART_TEXT] = {"message", "msg_", "output_text", "text"},
        [PART_CALL] = {"function_call", "fc_", "function_call_arguments", "arguments"},
    };
    static const struct item_style custom = {"custom_tool_call", "ctc_", "custom_tool_call_input",
                                             "input"};
    static const struct item_style search = {"tool_search_call", "tsc_", NULL, "arguments"};
    if (part->tool != NULL && part->tool->searches)
        return &search;
    return part->tool != NULL && part->tool->freeform ? &custom : &styles[part->kind];
}

/* Codex runs every item that is done, whatever its status. A function's open JSON stops it, but
 * nothing would stop half of a custom tool's text. */
static bool is_withheld(const struct reply_part *part) {
    return part->cut_off && part->tool != NULL && (part->tool->freeform || part->tool->searches);
}

static void put_logprobs(struct buffer *out, const struct reply_part *part,
                         const struct buffer *list) {
    if (part->kind != PART_TEXT)
        return;
    put_json(out, ",'logprobs':[");
    buffer_append_buffer(out, list);
    put_json(out, "]");
}

static void put_content(struct buffer *out, const struct api_request *request,
                        const struct reply_part *part, bool whole) {
    const struct buffer *none = &(struct buffer){0};
    put_json(out, "{'type':%s,'text':%p", style_of(part)->events, whole ? &part->text : none);
    put_logprobs(out, part, whole ? &request->choices->part_logprobs : none);
    put_json(out, part->kind == PART_TEXT ? ",'annotations':[]}" : "}");
}

static void put_call_fields(struct buffer *out, const struct api_request *request,
                            const struct reply_part *part, bool whole) {
    put_json(out, ",'call_id':");
    put_id(out, request, "call_", part->call_index);
    if (part->tool != NULL && part->tool->searches) {
        put_json(out, whole ? ",'execution':'client','arguments':"
                            : ",'execution':'client','arguments':{}");
        buffer_append(out, part->text.bytes, whole ? part->text.length : 0);
        return;
    }
    if (part->tool != NULL && part->tool->group.length > 0)
        put_json(out, ",'namespace':%p,'name':%p", &part->tool->group, &part->tool->own_name);
    else
        put_json(out, ",'name':%p", &part->name);
    put_json(out, ",%s:%p", style_of(part)->text_key, whole ? &part->text : &(struct buffer){0});
}

static void put_item(struct buffer *out, const struct api_request *request,
                     const struct part_news *news, bool whole) {
    const struct reply_part *part = news->part;
    const char *status = !whole ? "in_progress" : part->cut_off ? "incomplete" : "completed";
    put_json(out, "{'type':%s,'status':%s,'id':", style_of(part)->type, status);
    put_id(out, request, style_of(part)->id_prefix, news->index);
    if (part->kind == PART_CALL) {
        put_call_fields(out, request, part, whole);
        put_json(out, "}");
        return;
    }
    put_json(out, part->kind == PART_TEXT ? ",'role':'assistant','content':["
                                          : ",'summary':[],'content':[");
    if (whole)
        put_content(out, request, part, true);
    put_json(out, "]}");
}

/* Opens the event "response.SUBJECT.STAGE", or without a `stage`, "response.SUBJECT". */
static void open_numbered(struct api_request *request, const char *subject, const char *stage) {
    char type[64];
    snprintf(type, sizeof type, "response.%s%s%s", subject, stage != NULL ? "." : "",
             stage != NULL ? stage : "");
    open_event(request, type);
    put_json(&request->out, ",'sequence_number':%d", request->events);
}

static void open_inside_item(struct api_request *request, const char *subject, const char *stage,
                             const struct part_news *news) {
    open_numbered(request, subject, stage);
    put_json(&request->out, ",'output_index':%d,'item_id':", news->index);
    put_id(&request->out, request, style_of(news->part)->id_prefix, news->index);
    if (news->part->kind != PART_CALL)
        put_json(&request->out, ",'content_index':0");
}

static void send_item(struct api_request *request, const struct part_news *news, bool whole) {
    open_numbered(request, "output_item", whole ? "done" : "added");
    put_json(&request->out, ",'output_index':%d,'item':", news->index);
    put_item(&request->out, request, news, whole);
    close_event(request);
}

static void send_content(struct api_request *request, const struct part_news *news, bool whole) {
    if (news->part->kind == PART_CALL)
        return;
    open_inside_item(request, "content_part", whole ? "done" : "added", news);
    put_json(&request->out, ",'part':");
    put_content(&request->out, request, news->part, whole);
    close_event(request);
}

static void send_growth(struct api_request *request, struct choice *choice,
                        const struct part_news *news) {
    open_inside_item(request, style_of(news->part)->events, "delta", news);
    put_json(&request->out, ",'delta':%p", &news->growth);
    put_logprobs(&request->out, news->part, &choice->logprobs);
    close_event(request);
    if (news->part->kind == PART_TEXT && choice->logprobs.length > 0) {
        buffer_append_buffer(next_item(&choice->part_logprobs), &choice->logprobs);
        buffer_free(&choice->logprobs);
    }
}

static void close_item(struct api_request *request, struct choice *choice,
                       const struct part_news *news) {
    const struct reply_part *part = news->part;
    if (style_of(part)->events != NULL) {
        open_inside_item(request, style_of(part)->events, "done", news);
        put_json(&request->out, ",%s:%p", style_of(part)->text_key, &part->text);
        put_logprobs(&request->out, part, &choice->part_logprobs);
        close_event(request);
    }
    send_content(request, news, true);
    send_item(request, news, true);
    put_item(next_item(&request->items), request, news, true);
    buffer_free(&choice->part_logprobs);
}

static void take(struct api_request *request, struct choice *choice,
                 const struct reply_event *event) {
    /* Only text has log-probabilities here. A token's waits for the text that it lets out. */
    if (event->kind == REPLY_TOKEN && request->logprobs &&
        choice->tokens > choice->reasoning_tokens)
        put_token_logprob(next_item(&choice->logprobs), request, event);
    bool in_call = choice->parser.state != IN_TEXT;
    for (struct part_news news; reply_parser_news(&choice->parser, &news);) {
        if (news.opened) {
            send_item(request, &news, false);
            send_content(request, &news, false);
        }
        if (news.growth.length > 0 && style_of(news.part)->events != NULL)
            send_growth(request, choice, &news);
        if (news.closed && !is_withheld(news.part))
            close_item(request, choice, &news);
        in_call = in_call || news.part->kind == PART_CALL;
    }
    if (in_call)
        buffer_free(&choice->logprobs);
}

static void put_usage(struct buffer *out, const struct api_request *request) {
    int32_t prompt = request->prompt_tokens, generated = request->choices->tokens;
    put_json(out,
             "{'input_tokens':%d,'input_tokens_details':{'cached_tokens':%d,"
             "'cache_write_tokens':0},'output_tokens':%d,"
             "'output_tokens_details':{'reasoning_tokens':%d},'total_tokens':%d}",
             prompt, request->cached_tokens, generated, request->choices->reasoning_tokens,
             prompt + generated);
}

/* Codex tries again after any failure but one that is the request's own fault. */
static const char *failure_code(const struct api_error *error) {
    if (error->code != NULL)
        return error->code;
    return error->status == 400 ? "invalid_prompt" : "server_error";
}

static void put_response(struct api_request *request, const char *status,
                         const struct api_error *error) {
    struct buffer *out = &request->out;
    put_json(out, "{'id':");
    put_id(out, request, "resp_", 0);
    put_json(out, ",'object':'response','created_at':%ld,'status':%s,'model':%s,'store':false,",
             request->created_s, status, request->model_name);
    buffer_append_buffer(out, &request->settings);
    if (error != NULL)
        put_json(out, "'error':{'code':%s,'message':%s}", failure_code(error), error->message);
    else
        put_json(out, "'error':null");
    put_json(out, request->choices->finish == FINISH_LENGTH
                      ? ",'incomplete_details':{'reason':'max_output_tokens'},'output':["
                      : ",'incomplete_details':null,'output':[");
    buffer_append_buffer(out, &request->items);
    put_json(out, "],'usage':");
    if (request->open_choices == 0)
        put_usage(out, request);
    put_json(out, request->open_choices == 0 ? "}" : "null}");
}

static void send_response(struct api_request *request, const char *subject, const char *status,
                          const struct api_error *error) {
    open_numbered(request, subject, NULL);
    put_json(&request->out, ",'response':");
    put_response(request, status, error);
    close_event(request);
}

/* Codex's idle timer counts only events that it can parse. */
static void keep_alive(struct api_request *request) {
    send_response(request, "in_progress", "in_progress", NULL);
}

static void begin(struct api_request *request) {
    send_response(request, "created", "in_progress", NULL);
    keep_alive(request);
}

static void end(struct api_request *request) {
    const char *status = request->choices->finish == FINISH_LENGTH ? "incomplete" : "completed";
    if (request->stream)
        send_response(request, status, status, NULL);
    else
        put_response(request, status, NULL);
}

static void fail(struct api_request *request, const struct api_error *error) {
    send_response(request, "failed", "failed", error);
}

/* Codex recognises an overflow, and compacts its history, only from response.failed. */
const struct dialect RESPONSES_DIALECT = {.is_chat = true,
                                          .refuses_overflow_in_stream = true,
                                          .prompt_field = "input",
                                          .read = read_responses_request,
                                          .begin = begin,
                                          .take = take,
                                          .end = end,
                                          .keep_alive = keep_alive,
                                          .fail = fail};
