/* Every API and command describes a chat as a conversation. All its text is valid UTF-8. */
#ifndef COORDINATOR_TEXT_CHAT_CONVERSATION_H
#define COORDINATOR_TEXT_CHAT_CONVERSATION_H

#include <stdint.h>

#include "base/buffer.h"
#include "coordinator/image/image.h"

struct json_t;

enum { MAX_TOOLS = 1024, MAX_TOOL_NAME_BYTES = 256, MAX_CALLS_PER_REPLY = 1024 };

struct tool {
    struct buffer name;
    struct buffer definition;    /* its line in the prompt, without the line break */
    struct json_t *schema;       /* of its parameters, or NULL */
    struct json_t *input_format; /* a freeform tool's `format`, or NULL */
    bool strict;                 /* its calls must fit the schema */
    bool deferred;               /* listed only by a tool result that refers to it */
    bool freeform;               /* its calls are the text of one argument, not JSON */
    bool searches;               /* it is the client's search for more tools */
    /* A tool in a namespace has these: the namespace, and its own name there. */
    struct buffer group, own_name;
};

struct argument {
    struct buffer key, value; /* a string's own text, or any other value's JSON */
};

struct tool_call {
    struct buffer id, name;
    struct argument *arguments;
    int32_t argument_count;
};

enum role { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL };

enum attachment_kind { ATTACHMENT_IMAGE, ATTACHMENT_VIDEO, ATTACHMENT_FILE };

/* An attachment is a part of a message that is not text. */
struct attachment {
    enum attachment_kind kind;
    size_t offset;             /* It stands after this much of the message's content. */
    const struct json_t *part; /* This is borrowed from the request, while that is being read. */
    const struct image *image; /* This is one of the conversation's, or NULL. */
    struct buffer omission;    /* This line stands in the prompt if there is no image. */
};

enum { NO_ITEM = -1 };

struct chat_message {
    enum role role;
    int32_t item; /* of the request's history that it was read from, or NO_ITEM */
    struct buffer content;
    struct attachment *attachments; /* An assistant's message has none. */
    int32_t attachment_count;
    /* An assistant's. Without `has_reasoning`, it is looked for in the content. */
    bool has_reasoning;
    struct buffer reasoning;
    struct tool_call *calls;
    int32_t call_count;
    /* A tool's. `references` name tools whose definitions are its result. */
    struct buffer call_id;
    struct buffer *references;
    int32_t reference_count;
};

/* The first is the default. EFFORT_NONE skips the reasoning. */
enum effort { EFFORT_MAX, EFFORT_HIGH, EFFORT_LOW, EFFORT_NONE };

enum tool_choice { TOOLS_AUTO, TOOLS_NONE, TOOLS_REQUIRED };

enum prompt_ending {
    ENDING_NEW_TURN,
    ENDING_CONTINUE,           /* the reply goes on with the last message, an assistant's */
    ENDING_CONTINUE_REASONING, /* the same, but that message has only reasoning so far */
    ENDING_BARE,               /* nothing follows the messages */
};

/* Starts zeroed, and owns all that it points to. */
struct conversation {
    struct chat_message *messages;
    struct tool *tools;
    struct image **images; /* They outlast the messages, since a prompt refers to them. */
    int32_t message_count, tool_count, image_count;
    enum effort effort;
    bool states_effort;  /* the client has said whether or how much to reason */
    bool clear_thinking; /* leave out the reasoning before the last user message */
    enum tool_choice tool_choice;
    const struct tool *named_tool; /* with TOOLS_REQUIRED, if the call must go to this one */
    bool one_call;                 /* the reply ends with its first call */
    enum prompt_ending ending;
};

/* Each returns a zeroed item, which is good until the next is added to the same list. */
struct chat_message *add_message(struct conversation *conversation, enum role role);
struct tool *add_tool(struct conversation *conversation);
struct tool_call *add_call(struct chat_message *message);
struct argument *add_argument(struct tool_call *call);
struct buffer *add_reference(struct chat_message *message);

/* The same, for an attachment at the end of the content so far. */
struct attachment *add_attachment(struct chat_message *message, enum attachment_kind kind);

/* Takes over the image's file. The result is good until the conversation is freed. */
const struct image *keep_image(struct conversation *conversation, struct image image);

bool has_content(const struct chat_message *message);
void drop_content_front(struct chat_message *message, size_t length);

/* Each returns NULL if there is none. */
struct chat_message *last_message(const struct conversation *conversation);
const struct tool *find_tool(const struct conversation *conversation, const struct buffer *name);

/* Whether the prompt lists tools, and so whether the reply may call them. */
bool offers_tools(const struct conversation *conversation);

/* Whether `byte` can be part of a tool's name. */
bool is_name_byte(char byte);
bool is_space_byte(char byte);

/* Makes the reply go on with the last message, which is an assistant's. If that message has not got
 * past its reasoning, or begins with a <think> that it never closes, the reasoning goes on. */
void continue_last_message(struct conversation *conversation);

void conversation_drop_last_message(struct conversation *conversation);
void conversation_drop_messages(struct conversation *conversation);
void conversation_free(struct conversation *conversation);

/* Makes room for a zeroed item after the first `count`, in a list that only grows. */
void *grow_list(void *items, int32_t count, size_t item_bytes);

#endif
