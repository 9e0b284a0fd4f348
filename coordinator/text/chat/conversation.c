#include "coordinator/text/chat/conversation.h"

#include <jansson.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"

void *grow_list(void *items, int32_t count, size_t item_bytes) {
    if ((count & (count - 1)) == 0)
        items = reallocate(items, count > 0 ? 2 * (size_t)count : 1, item_bytes);
    memset((char *)items + (size_t)count * item_bytes, 0, item_bytes);
    return items;
}

#define APPEND(items, count)                                                                       \
    ((items) = grow_list(items, count, sizeof *(items)), &(items)[(count)++])

struct chat_message *add_message(struct conversation *conversation, enum role role) {
    struct chat_message *message = APPEND(conversation->messages, conversation->message_count);
    message->role = role;
    message->item = NO_ITEM;
    return message;
}

struct tool *add_tool(struct conversation *conversation) {
    return APPEND(conversation->tools, conversation->tool_count);
}

struct tool_call *add_call(struct chat_message *message) {
    return APPEND(message->calls, message->call_count);
}

struct argument *add_argument(struct tool_call *call) {
    return APPEND(call->arguments, call->argument_count);
}

struct buffer *add_reference(struct chat_message *message) {
    return APPEND(message->references, message->reference_count);
}

struct attachment *add_attachment(struct chat_message *message, enum attachment_kind kind) {
    INVARIANT(message->role != ROLE_ASSISTANT);
    struct attachment *attachment = APPEND(message->attachments, message->attachment_count);
    attachment->kind = kind;
    attachment->offset = message->content.length;
    return attachment;
}

const struct image *keep_image(struct conversation *conversation, struct image image) {
    conversation->images =
        grow_list(conversation->images, conversation->image_count, sizeof(struct image *));
    return conversation->images[conversation->image_count++] = duplicate(&image, 1, sizeof image);
}

bool has_content(const struct chat_message *message) {
    return message->content.length > 0 || message->attachment_count > 0;
}

void drop_content_front(struct chat_message *message, size_t length) {
    buffer_drop_front(&message->content, length);
    for (int32_t i = 0; i < message->attachment_count; i++)
        message->attachments[i].offset -= MIN(message->attachments[i].offset, length);
}

struct chat_message *last_message(const struct conversation *conversation) {
    int32_t count = conversation->message_count;
    return count > 0 ? &conversation->messages[count - 1] : NULL;
}

const struct tool *find_tool(const struct conversation *conversation, const struct buffer *name) {
    for (int32_t i = 0; i < conversation->tool_count; i++)
        if (buffer_equals(&conversation->tools[i].name, name))
            return &conversation->tools[i];
    return NULL;
}

bool offers_tools(const struct conversation *conversation) {
    return conversation->tool_count > 0 && conversation->tool_choice != TOOLS_NONE;
}

bool is_name_byte(char byte) {
    return (unsigned char)byte > ' ' && strchr("<>{}()\"", byte) == NULL;
}

bool is_space_byte(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

/* Moves the content to the reasoning if it is a <think> block that is still open, and says whether
 * it was. */
static bool take_open_reasoning(struct chat_message *message) {
    static const char opening[] = "<think>", closing[] = "</think>";
    struct buffer *content = &message->content;
    size_t at = 0;
    while (at < content->length && is_space_byte(content->bytes[at]))
        at++;
    if (content->length < at + strlen(opening) ||
        memcmp(content->bytes + at, opening, strlen(opening)) != 0 ||
        memmem(content->bytes, content->length, closing, strlen(closing)) != NULL)
        return false;
    buffer_drop_front(content, at + strlen(opening));
    buffer_append_buffer(&message->reasoning, content);
    buffer_free(content);
    message->has_reasoning = true;
    return true;
}

void continue_last_message(struct conversation *conversation) {
    struct chat_message *last = last_message(conversation);
    bool reasons = last->content.length == 0 && last->reasoning.length > 0;
    if (last->call_count == 0 && last->reasoning.length == 0)
        reasons = take_open_reasoning(last);
    conversation->ending =
        reasons && last->call_count == 0 ? ENDING_CONTINUE_REASONING : ENDING_CONTINUE;
}

static void free_call(struct tool_call *call) {
    for (int32_t i = 0; i < call->argument_count; i++) {
        buffer_free(&call->arguments[i].key);
        buffer_free(&call->arguments[i].value);
    }
    free(call->arguments);
    buffer_free(&call->id);
    buffer_free(&call->name);
}

void conversation_drop_last_message(struct conversation *conversation) {
    struct chat_message *message = &conversation->messages[--conversation->message_count];
    for (int32_t i = 0; i < message->call_count; i++)
        free_call(&message->calls[i]);
    for (int32_t i = 0; i < message->reference_count; i++)
        buffer_free(&message->references[i]);
    for (int32_t i = 0; i < message->attachment_count; i++)
        buffer_free(&message->attachments[i].omission);
    free(message->attachments);
    free(message->calls);
    free(message->references);
    buffer_free(&message->content);
    buffer_free(&message->reasoning);
    buffer_free(&message->call_id);
}

void conversation_drop_messages(struct conversation *conversation) {
    while (conversation->message_count > 0)
        conversation_drop_last_message(conversation);
    free(conversation->messages);
    conversation->messages = NULL;
}

static void free_tool(struct tool *tool) {
    json_decref(tool->schema);
    json_decref(tool->input_format);
    buffer_free(&tool->name);
    buffer_free(&tool->definition);
    buffer_free(&tool->group);
    buffer_free(&tool->own_name);
}

void conversation_free(struct conversation *conversation) {
    conversation_drop_messages(conversation);
    for (int32_t i = 0; i < conversation->tool_count; i++)
        free_tool(&conversation->tools[i]);
    free(conversation->tools);
    for (int32_t i = 0; i < conversation->image_count; i++) {
        buffer_free(&conversation->images[i]->file);
        free(conversation->images[i]);
    }
    free(conversation->images);
    *conversation = (struct conversation){0};
}
