#include "coordinator/text/chat/parser_testing.h"

#include <sys/param.h>

#include "base/status.h"
#include "coordinator/text/chat/reply_parser.h"
#include "coordinator/text/json/template_json.h"
#include "coordinator/text/tokenizer/unicode.h"

static void add_typed(struct tool *tool, const char *name, unsigned types) {
    struct parameter *parameter = add_parameter(tool);
    buffer_append_text(&parameter->name, name);
    parameter->types = types;
}

static struct conversation sample_conversation(unsigned options) {
    struct conversation conversation = {.effort = options & SAMPLE_NO_REASONING ? EFFORT_NONE
                                                                                : EFFORT_MAX,
                                        .one_call = options & SAMPLE_ONE_CALL};
    if (options & SAMPLE_NO_TOOLS)
        return conversation;
    struct tool *tool = add_tool(&conversation);
    buffer_append_text(&tool->name, "patch");
    tool->freeform = true;
    tool = add_tool(&conversation);
    buffer_append_text(&tool->name, "f");
    add_typed(tool, "text", VALUE_STRING);
    add_typed(tool, "count", VALUE_INTEGER);
    add_typed(tool, "note", VALUE_STRING | VALUE_NULL);
    if (options & (SAMPLE_REQUIRED | SAMPLE_NAMED))
        conversation.tool_choice = TOOLS_REQUIRED;
    conversation.named_tool = options & SAMPLE_NAMED ? tool : NULL;
    return conversation;
}

static void check_arguments(const struct reply_part *call) {
    if (call->tool != NULL && call->tool->freeform)
        return;
    struct buffer object = {0}, respelt = {0};
    buffer_append(&object, call->text.bytes, call->cut_off ? call->whole_bytes : call->text.length);
    buffer_append_text(&object, !call->cut_off ? "" : call->whole_bytes > 0 ? "}" : "{}");
    INVARIANT(respell_json(&respelt, &object, VALUE_ANY));
    INVARIANT(object.bytes[0] == '{');
    buffer_free(&object);
    buffer_free(&respelt);
}

static void describe_news(struct reply_parser *parser, bool *open, struct buffer *out) {
    for (struct part_news news; reply_parser_news(parser, &news);) {
        const struct reply_part *part = news.part;
        INVARIANT(news.opened != *open);
        INVARIANT(utf8_valid_length(news.growth.bytes, news.growth.length) == news.growth.length);
        *open = !news.closed;
        if (news.opened) {
            buffer_append_buffer(out, &part->name);
            buffer_append_text(out, (const char *[]){"R[", "T[", "["}[part->kind]);
        }
        buffer_append_buffer(out, &news.growth);
        if (news.closed)
            buffer_append_text(out, part->cut_off ? "]!" : "]");
        if (news.closed && part->kind == PART_CALL)
            check_arguments(part);
    }
}

struct buffer describe_reply(unsigned options, const char *reply, size_t length, size_t first,
                             size_t rest) {
    static const struct stop_strings none = {0}, stop = {{{"STOP", 4}}, 1};
    struct conversation conversation = sample_conversation(options);
    struct reply_parser parser;
    reply_parser_begin(&parser, &conversation, options & SAMPLE_STOPS ? &stop : &none);
    struct buffer out = {0};
    bool open = false;
    for (size_t at = 0, piece = first; at < length; at += piece, piece = rest) {
        piece = MIN(piece, length - at);
        reply_parser_push(&parser, reply + at, piece);
        describe_news(&parser, &open, &out);
    }
    reply_parser_finish(&parser, options & SAMPLE_CUT_OFF);
    describe_news(&parser, &open, &out);
    INVARIANT(!open);
    buffer_append(&out, "", 1);
    reply_parser_free(&parser);
    conversation_free(&conversation);
    return out;
}
