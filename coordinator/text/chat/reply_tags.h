/* Recognises the tags of a reply in text that has not all arrived. */
#ifndef COORDINATOR_TEXT_CHAT_REPLY_TAGS_H
#define COORDINATOR_TEXT_CHAT_REPLY_TAGS_H

#include "coordinator/text/chat/conversation.h"

/* An answer counts only if the scan is not `starved` afterwards; then no later byte can change it.
 * None looks more than a few hundred bytes ahead. */
struct scan {
    const char *at, *end;
    bool final;   /* no more bytes will come */
    bool starved; /* an answer needed bytes that have not come */
};

/* Each of these moves past what it finds, and otherwise stays. */
bool scan_tag(struct scan *scan, const char *tag);
bool scan_spaced_tag(struct scan *scan, const char *tag); /* after any white space */
/* <tool_call> and a name that a call's other tags, or the end, follow. `*name` is borrowed. */
bool scan_call_opening(struct scan *scan, struct buffer *name);
/* The end of an argument's value. Its closing tag counts only before what may follow an argument,
 * so that a value can quote it; where that tag is missing, what follows must be unmistakable. */
bool scan_value_end(struct scan *scan, const struct tool *tool);

/* These only look. */
bool sees_tag(struct scan *scan, const char *tag);
bool sees_key(struct scan *scan, const struct tool *tool); /* a parameter's name, and </arg_key> */

bool is_space_byte(char byte);

#endif
