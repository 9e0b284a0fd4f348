/* A call's keys and values become the JSON object of its arguments, typed by the tool's schema. A
 * value that can only be a string is passed on as it comes, and any other waits for its end. One
 * whose type a later argument may decide waits for the call's end, and so do those after it: the
 * keys keep their order, so that the call extends the cached reply when it is sent back. */
#ifndef COORDINATOR_TEXT_CHAT_CALL_ARGUMENTS_H
#define COORDINATOR_TEXT_CHAT_CALL_ARGUMENTS_H

#include "coordinator/text/chat/argument_types.h"

struct call_arguments {
    const struct tool *tool;
    struct written_call call;
    int32_t written;     /* how many of the call's arguments are in the output, whole */
    struct buffer key;   /* the caller fills it before a value begins */
    struct buffer value; /* so far */
    unsigned types;      /* that the value may have */
    size_t passed_bytes; /* of the value, which are in the output as the start of a string */
};

/* This frees the last call's. `tool` is NULL for one that was not offered. */
void arguments_begin(struct call_arguments *arguments, const struct tool *tool);

void arguments_begin_value(struct call_arguments *arguments);
void arguments_push(struct call_arguments *arguments, const struct buffer *text,
                    struct buffer *out);
void arguments_end_value(struct call_arguments *arguments, struct buffer *out);
void arguments_end(struct call_arguments *arguments, struct buffer *out);

/* Leaves the object open. It is never left empty, which clients take for "no arguments". */
void arguments_cut_off(const struct call_arguments *arguments, struct buffer *out);

/* Accepts a zeroed struct. */
void arguments_free(struct call_arguments *arguments);

#endif
