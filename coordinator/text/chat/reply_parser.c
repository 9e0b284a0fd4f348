#include "coordinator/text/chat/reply_parser.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "coordinator/text/chat/reply_tags.h"

static struct reply_part *open_part(const struct reply_parser *parser) {
    return &parser->parts[parser->part_count - 1];
}

static struct reply_part *add_part(struct reply_parser *parser, enum part_kind kind) {
    parser->parts = grow_list(parser->parts, parser->part_count++, sizeof *parser->parts);
    parser->part_is_open = true;
    open_part(parser)->kind = kind;
    return open_part(parser);
}

static void ensure_part(struct reply_parser *parser, enum part_kind kind) {
    if (!parser->part_is_open)
        add_part(parser, kind);
}

static void grow_part(struct reply_parser *parser) {
    if (!parser->part_is_open)
        return;
    buffer_append_buffer(&open_part(parser)->text, &parser->growth);
    parser->growth.length = 0;
}

static void close_part(struct reply_parser *parser, bool cut_off, enum parser_state next) {
    grow_part(parser);
    if (parser->part_is_open)
        open_part(parser)->cut_off = cut_off;
    parser->part_is_open = false;
    parser->growth.length = 0;
    if (parser->state != PARSER_ENDED)
        parser->state = next;
}

/* White space alone, as between two calls, makes no part. */
static void take_text(struct reply_parser *parser, const char *bytes, size_t length, bool last) {
    size_t at = parser->growth.length;
    reply_text_push(&parser->text, bytes, length, last, &parser->growth);
    while (at < parser->growth.length && is_space_byte(parser->growth.bytes[at]))
        at++;
    if (at < parser->growth.length)
        ensure_part(parser, PART_TEXT);
    if (parser->text.stopped)
        close_part(parser, false, PARSER_ENDED);
}

static void begin_call(struct reply_parser *parser, const struct buffer *name) {
    take_text(parser, NULL, 0, true);
    close_part(parser, false, IN_CALL);
    if (parser->state == PARSER_ENDED)
        return;
    struct reply_part *part = add_part(parser, PART_CALL);
    buffer_append_buffer(&part->name, name);
    part->tool = find_tool(parser->conversation, name);
    part->call_index = parser->call_count++;
    arguments_begin(&parser->arguments, part->tool);
}

static void end_value(struct reply_parser *parser) {
    arguments_end_value(&parser->arguments, &parser->growth);
    open_part(parser)->whole_bytes = open_part(parser)->text.length + parser->growth.length;
    parser->state = IN_CALL;
}

static void end_call(struct reply_parser *parser) {
    bool last = parser->call_count == parser->most_calls;
    arguments_end(&parser->arguments, &parser->growth);
    close_part(parser, false, last ? PARSER_ENDED : IN_TEXT);
}

static void add_reasoning(struct reply_parser *parser, const char *bytes, size_t length) {
    ensure_part(parser, PART_REASONING);
    for (size_t i = 0; i < length; i++) {
        struct buffer text = spelling_of(&bytes[i]);
        buffer_append_buffer(&parser->growth, &text);
    }
}

static void read_unread(struct reply_parser *parser, bool final);

/* The model sometimes leaves out </think> before its calls, but it also writes calls that it only
 * considers. So from a call in the reasoning on, the bytes are held back, and a second parser reads
 * them as if they were the answer. They count as calls only if the reply ends with them. */
static void begin_trial(struct reply_parser *parser) {
    static const struct stop_strings no_stops;
    parser->trial = allocate(1, sizeof *parser->trial);
    *parser->trial = (struct reply_parser){.conversation = parser->conversation,
                                           .state = IN_TEXT,
                                           .most_calls = MAX_CALLS_PER_REPLY,
                                           .text.stops = &no_stops};
}

static bool has_only_calls(const struct reply_parser *parser) {
    return parser->part_count == parser->call_count;
}

static void end_trial(struct reply_parser *parser, bool were_calls) {
    if (were_calls) {
        close_part(parser, false, IN_TEXT);
        buffer_append_buffer(&parser->unread, &parser->considered);
    } else {
        add_reasoning(parser, parser->considered.bytes, parser->considered.length);
    }
    reply_parser_free(parser->trial);
    free(parser->trial);
    parser->trial = NULL;
    buffer_free(&parser->considered);
}

/* Each step looks at the next tag or byte, and acts only if the scan has not starved. */

static bool sees_offered_call(const struct reply_parser *parser, struct scan *scan) {
    const char *start = scan->at;
    struct buffer name;
    bool found = offers_tools(parser->conversation) && scan_call_opening(scan, &name) &&
                 find_tool(parser->conversation, &name) != NULL;
    scan->at = start;
    return found;
}

static void step_reasoning(struct reply_parser *parser, struct scan *scan) {
    if (scan_tag(scan, TAG_THINK_END)) {
        if (parser->trial != NULL)
            end_trial(parser, false);
        close_part(parser, false, IN_TEXT);
        return;
    }
    bool opens_call = parser->trial == NULL && sees_offered_call(parser, scan);
    if (scan->starved)
        return;
    if (opens_call)
        begin_trial(parser);
    if (parser->trial == NULL) {
        add_reasoning(parser, scan->at++, 1);
        return;
    }
    buffer_append(&parser->considered, scan->at, 1);
    buffer_append(&parser->trial->unread, scan->at++, 1);
    read_unread(parser->trial, false);
    if (!has_only_calls(parser->trial) || parser->trial->state == PARSER_ENDED)
        end_trial(parser, false);
}

/* At the very end it takes the name of an offered tool to begin a call. */
static bool step_call_opening(struct reply_parser *parser, struct scan *scan) {
    const char *start = scan->at;
    struct buffer name;
    if (!offers_tools(parser->conversation) || !scan_call_opening(scan, &name) || scan->starved)
        return scan->starved;
    bool at_end = scan->at == scan->end, offered = find_tool(parser->conversation, &name) != NULL;
    if (offered || (name.length > 0 && !at_end)) {
        begin_call(parser, &name);
        return true;
    }
    /* What the limit cut short may have been a name, and is not for the user's eyes. */
    if (at_end && parser->cut_off)
        return true;
    scan->at = start;
    return false;
}

/* A tag that begins no call is dropped, unless the text quotes it as Markdown code. */
static void step_text(struct reply_parser *parser, struct scan *scan) {
    if (step_call_opening(parser, scan))
        return;
    const char *byte = scan->at++;
    struct buffer text = spelling_of(byte);
    parser->in_code ^= *byte == '`';
    if (tag_of_byte(*byte) == TAG_NONE || parser->in_code)
        take_text(parser, text.bytes, text.length, false);
}

static void step_call(struct reply_parser *parser, struct scan *scan) {
    bool key = scan_tag(scan, TAG_KEY) || sees_key(scan, parser->arguments.tool);
    bool end = !key && (scan_tag(scan, TAG_CALL_END) || sees_tag(scan, TAG_CALL));
    if (scan->starved)
        return;
    if (key)
        parser->state = IN_KEY;
    else if (end)
        end_call(parser);
    else
        scan->at++;
}

static void step_key(struct reply_parser *parser, struct scan *scan) {
    if (scan_tag(scan, TAG_KEY_END) || sees_tag(scan, TAG_VALUE)) {
        arguments_begin_value(&parser->arguments);
        parser->state = BEFORE_VALUE;
    } else if (scan_tag(scan, TAG_CALL_END)) {
        end_call(parser);
    } else {
        buffer_append(&parser->arguments.key, scan->at, tag_of_byte(*scan->at) == TAG_NONE);
        scan->at++;
    }
}

static void step_before_value(struct reply_parser *parser, struct scan *scan) {
    scan_spaced_tag(scan, TAG_VALUE);
    if (scan->starved)
        return;
    parser->state = IN_VALUE;
    parser->quoted = QUOTES_NOTHING;
}

/* A value may hold a whole call, as a file about this format does. Its tags are the value's text.
 */
static enum quotation quotation_after(enum quotation quoted, struct scan *scan) {
    enum tag tag = tag_of_byte(*scan->at);
    if (quoted == QUOTES_VALUE)
        return tag == TAG_VALUE_END ? QUOTES_CALL : quoted;
    if (quoted == QUOTES_CALL)
        return tag == TAG_VALUE ? QUOTES_VALUE : tag == TAG_CALL_END ? QUOTES_NOTHING : quoted;
    const char *start = scan->at;
    struct buffer name;
    bool opens =
        scan_call_opening(scan, &name) && name.length > 0 && tag_of_byte(scan->at[-1]) == TAG_NONE;
    scan->at = start;
    return opens ? QUOTES_CALL : quoted;
}

static void step_value(struct reply_parser *parser, struct scan *scan) {
    bool may_end = parser->quoted == QUOTES_NOTHING ||
                   (parser->quoted == QUOTES_CALL && sees_tag(scan, TAG_VALUE_END));
    if (may_end && scan_value_end(scan, parser->arguments.tool)) {
        if (!scan->starved)
            end_value(parser);
        return;
    }
    enum quotation quoted = quotation_after(parser->quoted, scan);
    if (scan->starved)
        return;
    parser->quoted = quoted;
    struct buffer text = spelling_of(scan->at++);
    arguments_push(&parser->arguments, &text, &parser->growth);
}

static void read_unread(struct reply_parser *parser, bool final) {
    static void (*const steps[])(struct reply_parser *, struct scan *) = {
        [IN_REASONING] = step_reasoning,
        [IN_TEXT] = step_text,
        [IN_CALL] = step_call,
        [IN_KEY] = step_key,
        [BEFORE_VALUE] = step_before_value,
        [IN_VALUE] = step_value,
    };
    struct buffer *unread = &parser->unread;
    size_t done = 0;
    while (done < unread->length && parser->state != PARSER_ENDED) {
        struct scan scan = {unread->bytes + done, unread->bytes + unread->length, final, false};
        steps[parser->state](parser, &scan);
        if (scan.starved)
            break;
        done = (size_t)(scan.at - unread->bytes);
    }
    buffer_drop_front(unread, done);
    grow_part(parser);
}

static void append_tag(struct reply_parser *parser, enum tag tag) {
    utf8_finish(&parser->decoder, &parser->unread);
    buffer_append(&parser->unread, &(char){(char)tag}, 1);
}

void reply_parser_begin(struct reply_parser *parser, const struct conversation *conversation,
                        const struct stop_strings *stops) {
    *parser = (struct reply_parser){.conversation = conversation,
                                    .state = IN_TEXT,
                                    .most_calls = conversation->one_call ? 1 : MAX_CALLS_PER_REPLY,
                                    .text.stops = stops};
    if (conversation->ending == ENDING_CONTINUE_REASONING ||
        (conversation->ending == ENDING_NEW_TURN && conversation->effort != EFFORT_NONE))
        parser->state = IN_REASONING;
}

void reply_parser_push(struct reply_parser *parser, const char *bytes, size_t length) {
    if (parser->state == PARSER_ENDED)
        return;
    enum tag tag = tag_of_token(bytes, length);
    if (tag != TAG_NONE)
        append_tag(parser, tag);
    else
        utf8_push(&parser->decoder, bytes, length, &parser->unread);
    read_unread(parser, false);
}

bool reply_parser_in_value(const struct reply_parser *parser) {
    enum parser_state state = (parser->trial != NULL ? parser->trial : parser)->state;
    return state == BEFORE_VALUE || state == IN_VALUE;
}

void reply_parser_finish(struct reply_parser *parser, bool cut_off) {
    if (parser->state == PARSER_ENDED)
        return;
    parser->cut_off = cut_off;
    utf8_finish(&parser->decoder, &parser->unread);
    read_unread(parser, true);
    if (parser->trial != NULL) {
        /* At the token limit, the model had not chosen to leave its reasoning open. */
        reply_parser_finish(parser->trial, cut_off);
        end_trial(parser, !cut_off && has_only_calls(parser->trial));
        read_unread(parser, true);
    }
    if (parser->state == IN_TEXT)
        take_text(parser, NULL, 0, true);
    /* A stop token may have been meant as a value's text, so only its own tag ends a call. */
    if (parser->part_is_open && open_part(parser)->kind == PART_CALL) {
        arguments_cut_off(&parser->arguments, &parser->growth);
        parser->cut_off = true;
    }
    close_part(parser, parser->cut_off, PARSER_ENDED);
}

bool reply_parser_news(struct reply_parser *parser, struct part_news *news) {
    int32_t index = parser->told_closed;
    if (index == parser->part_count)
        return false;
    const struct reply_part *part = &parser->parts[index];
    *news = (struct part_news){.index = index,
                               .part = part,
                               .opened = index == parser->told_opened,
                               .closed = index < parser->part_count - 1 || !parser->part_is_open};
    if (parser->told_bytes < part->text.length)
        news->growth = (struct buffer){.bytes = part->text.bytes + parser->told_bytes,
                                       .length = part->text.length - parser->told_bytes};
    parser->told_opened += news->opened;
    parser->told_closed += news->closed;
    parser->told_bytes = news->closed ? 0 : part->text.length;
    return news->opened || news->closed || news->growth.length > 0;
}

void reply_parser_free(struct reply_parser *parser) {
    for (int32_t i = 0; i < parser->part_count; i++) {
        buffer_free(&parser->parts[i].text);
        buffer_free(&parser->parts[i].name);
    }
    free(parser->parts);
    if (parser->trial != NULL)
        reply_parser_free(parser->trial);
    free(parser->trial);
    buffer_free(&parser->considered);
    buffer_free(&parser->unread);
    buffer_free(&parser->growth);
    reply_text_free(&parser->text);
    arguments_free(&parser->arguments);
    *parser = (struct reply_parser){0};
}
