#include "coordinator/text/chat/reply_parser.h"

#include <stdlib.h>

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
    arguments_free(&parser->arguments);
    parser->arguments = (struct call_arguments){.tool = part->tool};
}

static void end_value(struct reply_parser *parser) {
    arguments_end_value(&parser->arguments, &parser->growth);
    open_part(parser)->whole_bytes = open_part(parser)->text.length + parser->growth.length;
    parser->state = IN_CALL;
}

static void end_call(struct reply_parser *parser) {
    bool last = parser->conversation->one_call || parser->call_count == MAX_CALLS_PER_MESSAGE;
    arguments_end(&parser->arguments, &parser->growth);
    close_part(parser, false, last ? PARSER_ENDED : IN_TEXT);
}

/* Each step looks at the next tag or byte, and acts only if the scan has not starved. */

/* The model sometimes leaves out </think>. But it also writes about calls, so here and at the very
 * end it takes the name of an offered tool to begin one. */
static bool step_call_opening(struct reply_parser *parser, struct scan *scan) {
    const char *start = scan->at;
    struct buffer name;
    if (!offers_tools(parser->conversation) || !scan_call_opening(scan, &name) || scan->starved)
        return scan->starved;
    bool at_end = scan->at == scan->end, offered = find_tool(parser->conversation, &name) != NULL;
    if (offered || (name.length > 0 && parser->state == IN_TEXT && !at_end)) {
        begin_call(parser, &name);
        return true;
    }
    /* What the limit cut short may have been a name, and is not for the user's eyes. */
    if (at_end && parser->cut_off)
        return true;
    scan->at = start;
    return false;
}

static void step_reasoning(struct reply_parser *parser, struct scan *scan) {
    if (scan_tag(scan, "</think>")) {
        close_part(parser, false, IN_TEXT);
    } else if (!step_call_opening(parser, scan) && !scan->starved) {
        ensure_part(parser, PART_REASONING);
        buffer_append(&parser->growth, scan->at++, 1);
    }
}

static void step_text(struct reply_parser *parser, struct scan *scan) {
    if (!step_call_opening(parser, scan))
        take_text(parser, scan->at++, 1, false);
}

static void step_call(struct reply_parser *parser, struct scan *scan) {
    bool key = scan_tag(scan, "<arg_key>") || sees_key(scan, parser->arguments.tool);
    bool end = !key && (scan_tag(scan, "</tool_call>") || sees_tag(scan, "<tool_call>"));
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
    if (scan_tag(scan, "</arg_key>") || sees_tag(scan, "<arg_value>")) {
        arguments_begin_value(&parser->arguments);
        parser->state = BEFORE_VALUE;
    } else if (scan_tag(scan, "</tool_call>")) {
        end_call(parser);
    } else if (!scan->starved) {
        buffer_append(&parser->arguments.key, scan->at++, 1);
    }
}

static void step_before_value(struct reply_parser *parser, struct scan *scan) {
    scan_spaced_tag(scan, "<arg_value>");
    if (!scan->starved)
        parser->state = IN_VALUE;
}

static void step_value(struct reply_parser *parser, struct scan *scan) {
    bool end = scan_value_end(scan, parser->arguments.tool);
    if (scan->starved)
        return;
    if (end)
        end_value(parser);
    else
        arguments_push(&parser->arguments, scan->at++, 1, &parser->growth);
}

static void step_named_call(struct reply_parser *parser, struct scan *scan) {
    (void)scan;
    begin_call(parser, &parser->conversation->named_tool->name);
}

static void read_unread(struct reply_parser *parser, bool final) {
    static void (*const steps[])(struct reply_parser *, struct scan *) = {
        [IN_REASONING] = step_reasoning,
        [IN_TEXT] = step_text,
        [BEFORE_NAMED_CALL] = step_named_call,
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

void reply_parser_begin(struct reply_parser *parser, const struct conversation *conversation,
                        const struct stop_strings *stops) {
    *parser =
        (struct reply_parser){.conversation = conversation, .state = IN_TEXT, .text.stops = stops};
    if (conversation->ending == ENDING_BARE)
        return;
    if (conversation->named_tool != NULL)
        parser->state = BEFORE_NAMED_CALL;
    else if (conversation->tool_choice == TOOLS_REQUIRED)
        buffer_append_text(&parser->unread, "<tool_call>");
    else if (conversation->ending == ENDING_NEW_TURN && conversation->effort != EFFORT_NONE)
        parser->state = IN_REASONING;
}

void reply_parser_push(struct reply_parser *parser, const char *bytes, size_t length) {
    if (parser->state == PARSER_ENDED)
        return;
    utf8_push(&parser->decoder, bytes, length, &parser->unread);
    read_unread(parser, false);
}

void reply_parser_finish(struct reply_parser *parser, bool cut_off) {
    if (parser->state == PARSER_ENDED)
        return;
    parser->cut_off = cut_off;
    utf8_finish(&parser->decoder, &parser->unread);
    read_unread(parser, true);
    if (parser->state == BEFORE_NAMED_CALL)
        step_named_call(parser, NULL);
    if (parser->state == IN_TEXT)
        take_text(parser, NULL, 0, true);
    if (!cut_off && parser->state == IN_VALUE)
        end_value(parser);
    if (!cut_off && parser->part_is_open && open_part(parser)->kind == PART_CALL)
        end_call(parser);
    close_part(parser, cut_off, PARSER_ENDED);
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
    buffer_free(&parser->unread);
    buffer_free(&parser->growth);
    reply_text_free(&parser->text);
    arguments_free(&parser->arguments);
    *parser = (struct reply_parser){0};
}
