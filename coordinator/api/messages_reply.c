/* This file writes the reply of POST /v1/messages: a content block for each part. */
#include "coordinator/api/reply_fields.h"
#include "coordinator/api/request_fields.h"

/* Some clients drop a thinking block that has none. It is never checked. */
static const char SIGNATURE[] = "lockstep";

static void put_input(struct buffer *out, const struct reply_part *call) {
    buffer_append(out, call->text.bytes, call->cut_off ? call->whole_bytes : call->text.length);
    if (call->cut_off)
        put_json(out, call->whole_bytes > 0 ? "}" : "{}");
}

static void put_block(struct buffer *out, const struct api_request *request,
                      const struct part_news *news, bool whole) {
    const struct reply_part *part = news->part;
    const struct buffer *text = whole ? &part->text : &(struct buffer){0};
    switch (part->kind) {
    case PART_REASONING:
        put_json(out, "{'type':'thinking','thinking':%p,'signature':%s}", text,
                 whole ? SIGNATURE : "");
        break;
    case PART_TEXT:
        put_json(out, "{'type':'text','text':%p}", text);
        break;
    case PART_CALL:
        put_json(out, "{'type':'tool_use','id':");
        put_id(out, request, "toolu_", part->call_index);
        if (part->tool != NULL && part->tool->group.length > 0)
            put_json(out, ",'toolset_name':%p,'name':%p,'input':", &part->tool->group,
                     &part->tool->own_name);
        else
            put_json(out, ",'name':%p,'input':", &part->name);
        if (whole)
            put_input(out, part);
        put_json(out, whole ? "}" : "{}}");
        break;
    }
}

static void open_block_event(struct api_request *request, const char *type,
                             const struct part_news *news) {
    open_event(request, type);
    put_json(&request->out, ",'index':%d", news->index);
}

static void stream_news(struct api_request *request, const struct part_news *news) {
    static const char *const deltas[][2] = {[PART_REASONING] = {"thinking_delta", "thinking"},
                                            [PART_TEXT] = {"text_delta", "text"},
                                            [PART_CALL] = {"input_json_delta", "partial_json"}};
    struct buffer *out = &request->out;
    enum part_kind kind = news->part->kind;
    if (news->opened) {
        open_block_event(request, "content_block_start", news);
        put_json(out, ",'content_block':");
        put_block(out, request, news, false);
        close_event(request);
    }
    if (news->growth.length > 0) {
        open_block_event(request, "content_block_delta", news);
        put_json(out, ",'delta':{'type':%s,%s:%p}", deltas[kind][0], deltas[kind][1],
                 &news->growth);
        close_event(request);
    }
    if (news->closed && kind == PART_REASONING) {
        open_block_event(request, "content_block_delta", news);
        put_json(out, ",'delta':{'type':'signature_delta','signature':%s}", SIGNATURE);
        close_event(request);
    }
    if (news->closed) {
        open_block_event(request, "content_block_stop", news);
        close_event(request);
    }
}

static void take(struct api_request *request, struct choice *choice,
                 const struct reply_event *event) {
    (void)event;
    for (struct part_news news; reply_parser_news(&choice->parser, &news);) {
        if (request->stream)
            stream_news(request, &news);
        else if (news.closed)
            put_block(next_item(&request->items), request, &news, true);
    }
}

static void put_stop(struct buffer *out, const struct choice *choice) {
    const struct stop_string *match = choice->parser.text.match;
    const char *reason = choice->finish == FINISH_NONE     ? NULL
                         : choice->finish == FINISH_LENGTH ? "max_tokens"
                         : match != NULL                   ? "stop_sequence"
                         : choice->parser.call_count > 0   ? "tool_use"
                                                           : "end_turn";
    put_json(out, "'stop_reason':%s,'stop_sequence':", reason);
    if (match != NULL)
        put_string(out, match->bytes, match->length);
    else
        put_json(out, "null");
}

/* This API counts cached tokens apart from the others, and not among them. */
static void put_usage(struct buffer *out, const struct api_request *request) {
    put_json(out,
             ",'usage':{'input_tokens':%d,'cache_creation_input_tokens':0,"
             "'cache_read_input_tokens':%d,'output_tokens':%d}",
             request->prompt_tokens - request->cached_tokens, request->cached_tokens,
             request->choices->tokens);
}

static void put_message(struct api_request *request) {
    struct buffer *out = &request->out;
    put_json(out, "{'id':");
    put_id(out, request, "msg_", 0);
    put_json(out,
             ",'type':'message','role':'assistant','model':%s,'content':", request->model_name);
    put_items(out, &request->items);
    put_json(out, ",");
    put_stop(out, request->choices);
    put_usage(out, request);
    put_json(out, "}");
}

static void begin(struct api_request *request) {
    if (!request->stream)
        return;
    open_event(request, "message_start");
    put_json(&request->out, ",'message':");
    put_message(request);
    close_event(request);
}

static void end(struct api_request *request) {
    struct buffer *out = &request->out;
    if (!request->stream) {
        put_message(request);
        return;
    }
    open_event(request, "message_delta");
    put_json(out, ",'delta':{");
    put_stop(out, request->choices);
    put_json(out, "}");
    put_usage(out, request);
    close_event(request);
    open_event(request, "message_stop");
    close_event(request);
}

static void keep_alive(struct api_request *request) {
    open_event(request, "ping");
    close_event(request);
}

static void fail(struct api_request *request, const struct api_error *error) {
    buffer_append_text(&request->out, "event: error\ndata: ");
    put_error(&request->out, ERROR_ANTHROPIC, error);
    buffer_append_text(&request->out, "\n\n");
}

const struct dialect MESSAGES_DIALECT = {.is_chat = true,
                                         .prompt_field = "messages",
                                         .read = read_messages_request,
                                         .begin = begin,
                                         .take = take,
                                         .end = end,
                                         .keep_alive = keep_alive,
                                         .fail = fail};
