/* A call's keys and values in, the JSON object of its arguments out, typed by the tool's schema. A
 * value that can only be a string is passed on as it comes; any other waits for its end. */
#ifndef COORDINATOR_TEXT_CHAT_CALL_ARGUMENTS_H
#define COORDINATOR_TEXT_CHAT_CALL_ARGUMENTS_H

#include "coordinator/text/chat/conversation.h"

/* Starts zeroed but for `tool`, which is NULL for one that was not offered. */
struct call_arguments {
    const struct tool *tool;
    struct buffer key;   /* the caller fills it before a value begins */
    struct buffer value; /* what is waiting */
    unsigned types;
    int32_t count; /* of the keys written */
    bool in_string;
};

void arguments_begin_value(struct call_arguments *arguments);
void arguments_push(struct call_arguments *arguments, const char *bytes, size_t length,
                    struct buffer *out);
void arguments_end_value(struct call_arguments *arguments, struct buffer *out);
void arguments_end(const struct call_arguments *arguments, struct buffer *out);
void arguments_free(struct call_arguments *arguments);

#endif
