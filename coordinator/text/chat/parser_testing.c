#include "coordinator/text/chat/parser_testing.h"

#include <string.h>
#include <sys/param.h>

#include "base/status.h"
#include "coordinator/text/chat/reply_parser.h"
#include "coordinator/text/chat/reply_tags.h"
#include "coordinator/text/json/json_parse.h"
#include "coordinator/text/tokenizer/unicode.h"

static const char SCHEMA[] =
    "{\"properties\": {\"text\": {\"type\": \"string\"}, \"count\": {\"type\": \"integer\"},"
    " \"note\": {\"type\": [\"string\", \"null\"]}}, \"anyOf\": ["
    "{\"properties\": {\"kind\": {\"const\": \"a\"}, \"value\": {\"type\": \"string\"}}},"
    "{\"properties\": {\"kind\": {\"const\": 1}, \"value\": {\"type\": \"integer\"}}}]}";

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
    tool->schema = json_loads(SCHEMA, 0, NULL);
    INVARIANT(tool->schema != NULL);
    return conversation;
}

static void check_arguments(const struct reply_part *call) {
    if (call->tool != NULL && call->tool->freeform)
        return;
    struct buffer object = {0};
    buffer_append(&object, call->text.bytes, call->cut_off ? call->whole_bytes : call->text.length);
    buffer_append_text(&object, !call->cut_off ? "" : call->whole_bytes > 0 ? "}" : "{}");
    json_t *parsed;
    struct status status = json_parse(object.bytes, object.length, &parsed);
    INVARIANT(json_is_object(parsed) || status.code == STATUS_EXHAUSTED);
    json_decref(parsed);
    if (call->cut_off)
        INVARIANT(call->text.length > 0 &&
                  failed(json_parse(call->text.bytes, call->text.length, &parsed)));
    buffer_free(&object);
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

/* Returns the length of the tag that the text begins with, or 0. */
static size_t tag_length(const char *text, size_t length) {
    const char *end = *text == '<' ? memchr(text, '>', length) : NULL;
    size_t bytes = end != NULL ? (size_t)(end + 1 - text) : 0;
    return tag_of_token(text, bytes) != TAG_NONE ? bytes : 0;
}

/* Returns the length of the next token: a whole tag, or else at most `most` bytes before one. */
static size_t token_length(const char *text, size_t length, size_t most) {
    if (tag_length(text, length) > 0)
        return tag_length(text, length);
    size_t bytes = 0;
    while (bytes < MIN(most, length) && tag_length(text + bytes, length - bytes) == 0)
        bytes++;
    return bytes;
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
        piece = token_length(reply + at, length - at, piece);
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
