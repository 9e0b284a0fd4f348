/* The parser turns a chat reply's tokens into its parts: reasoning, text and tool calls. The parts
 * do not depend on how the text between the tags is cut, and each grows by whole characters. */
#ifndef COORDINATOR_TEXT_CHAT_REPLY_PARSER_H
#define COORDINATOR_TEXT_CHAT_REPLY_PARSER_H

#include "coordinator/text/chat/call_arguments.h"
#include "coordinator/text/reply_text.h"

enum part_kind { PART_REASONING, PART_TEXT, PART_CALL };

struct reply_part {
    enum part_kind kind;
    /* For a call, its arguments: a JSON object, or a freeform tool's input. A call that is cut off
     * keeps its object open, so that no client runs half a command. */
    struct buffer text;
    bool cut_off; /* it was open at the token limit, or is a call that was never closed */
    /* A call's alone. */
    struct buffer name;
    const struct tool *tool; /* NULL if none of that name was offered */
    int32_t call_index;
    size_t whole_bytes; /* of `text`, to the end of the last complete argument */
};

/* What has happened to one part. Each is opened, grows and is closed before the next is opened. */
struct part_news {
    int32_t index;
    const struct reply_part *part;
    bool opened, closed;
    struct buffer growth; /* borrowed from the end of its text; may be empty */
};

enum parser_state {
    IN_REASONING,
    IN_TEXT,
    IN_CALL,
    IN_KEY,
    BEFORE_VALUE,
    IN_VALUE,
    PARSER_ENDED, /* by a stop string, by the one call allowed, or by reply_parser_finish() */
};

/* This is how far a value is into a call that it quotes. */
enum quotation { QUOTES_NOTHING, QUOTES_CALL, QUOTES_VALUE };

/* Only this module writes the fields, but for `text.ignores_stops`. */
struct reply_parser {
    const struct conversation *conversation;
    enum parser_state state;
    struct reply_part *parts;
    int32_t part_count, call_count, most_calls;
    bool part_is_open;
    bool cut_off; /* the reply ended at the token limit, or inside a call */
    bool in_code; /* the text has had an odd number of backticks */
    enum quotation quoted;
    struct reply_parser *trial; /* reads calls inside the reasoning; else NULL */
    struct buffer considered;   /* what the trial has been given */
    struct utf8_decoder decoder;
    struct buffer unread;   /* as reply_tags.h describes it */
    struct buffer growth;   /* of the open part, or white space that may yet begin a text */
    struct reply_text text; /* stop strings apply to text alone */
    struct call_arguments arguments;
    /* How much has been told as news. */
    int32_t told_closed, told_opened;
    size_t told_bytes;
};

/* Begins the reply to `conversation`, whose tools and options are borrowed, as `stops` are. */
void reply_parser_begin(struct reply_parser *parser, const struct conversation *conversation,
                        const struct stop_strings *stops);

/* Neither does anything once the parser has ended. A push takes the bytes of one token. */
void reply_parser_push(struct reply_parser *parser, const char *bytes, size_t length);
void reply_parser_finish(struct reply_parser *parser, bool cut_off);

/* Whether the next token would be part of an argument's value, where even a special one is text. */
bool reply_parser_in_value(const struct reply_parser *parser);

/* Gives the oldest news that has not been told, if there is any. It is good until the next push. */
bool reply_parser_news(struct reply_parser *parser, struct part_news *news);

/* Accepts a zeroed parser. */
void reply_parser_free(struct reply_parser *parser);

#endif
