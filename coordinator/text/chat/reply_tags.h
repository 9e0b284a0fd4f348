/* These functions recognise the tags of a reply in text that has not all arrived.
 *
 * A tag is one of the model's tokens. The same letters spelt with other tokens are plain text, as
 * they are in a prompt. So that both fit in one string, a tag stands there as a single byte which
 * UTF-8 never uses. */
#ifndef COORDINATOR_TEXT_CHAT_REPLY_TAGS_H
#define COORDINATOR_TEXT_CHAT_REPLY_TAGS_H

#include "coordinator/text/chat/conversation.h"

enum tag {
    TAG_NONE,
    TAG_THINK = 0xF5,
    TAG_THINK_END,
    TAG_CALL,
    TAG_CALL_END,
    TAG_KEY,
    TAG_KEY_END,
    TAG_VALUE,
    TAG_VALUE_END,
    TAG_RESULT,
    TAG_RESULT_END,
};

/* Returns the tag whose token has exactly these bytes, or TAG_NONE. */
enum tag tag_of_token(const char *bytes, size_t length);

/* Returns the tag that a byte of the scanned text stands for, or TAG_NONE. */
enum tag tag_of_byte(char byte);

/* Returns what `*byte` reads as: a tag's letters, or else itself. The bytes are borrowed. */
struct buffer spelling_of(const char *byte);

/* An answer counts only if the scan is not `starved` afterwards; then no later byte can change it.
 * None looks more than a few hundred bytes ahead. */
struct scan {
    const char *at, *end;
    bool final;   /* no more bytes will come */
    bool starved; /* an answer needed bytes that have not come */
};

/* Each of these moves past what it finds, and otherwise stays. */
bool scan_tag(struct scan *scan, enum tag tag);
bool scan_spaced_tag(struct scan *scan, enum tag tag); /* after any white space */
/* A call opens with <tool_call> and a name, which its other tags or the reply's end must follow.
 * `*name` is borrowed, and may be empty. */
bool scan_call_opening(struct scan *scan, struct buffer *name);
/* A value's closing tag counts only before what may follow an argument, so that a value can quote
 * it. Where that tag is missing, what follows must be unmistakable. */
bool scan_value_end(struct scan *scan, const struct tool *tool);

/* These only look. */
bool sees_tag(struct scan *scan, enum tag tag);
bool sees_key(struct scan *scan, const struct tool *tool); /* a parameter's name, and </arg_key> */

#endif
