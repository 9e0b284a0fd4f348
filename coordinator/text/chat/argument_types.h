/* The model writes every argument as bare text. These functions ask the tool's JSON schema which
 * types that text may stand for. What they do not understand allows any type. */
#ifndef COORDINATOR_TEXT_CHAT_ARGUMENT_TYPES_H
#define COORDINATOR_TEXT_CHAT_ARGUMENT_TYPES_H

#include "coordinator/text/chat/conversation.h"

/* References can multiply the work at every level, so one call may visit only so many schemas. */
enum { SCHEMA_VISITS_PER_CALL = 1 << 18 };

/* An argument whose value is complete. */
struct written_argument {
    struct buffer key, text;
    struct json_t *json; /* what the text is if it is read as JSON, or NULL */
};

/* What is known of a call so far. */
struct written_call {
    const struct json_t *schema; /* of the tool's parameters, or NULL */
    struct written_argument *arguments;
    int32_t count;
    bool complete;  /* no more arguments will come */
    int64_t budget; /* of visits */
};

struct argument_types {
    unsigned allowed; /* enum value_type; never none */
    bool undecided;   /* the branches of a union disagree, and a later argument may choose one */
};

/* `value` is the argument itself, or NULL if its value has only begun. */
struct argument_types argument_types(struct written_call *call, const struct buffer *key,
                                     const struct written_argument *value);

/* Whether the schema lists `key` among its properties or requires it, in any branch. */
bool names_parameter(const struct json_t *schema, const struct buffer *key);

#endif
