#include "coordinator/text/chat/chat_format.h"

#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "coordinator/text/tokenizer/unicode.h"

/* Text gathers until the next marker, since a token may span the pieces that it is written in. */
struct prompt {
    const struct tokenizer *tokenizer;
    const struct conversation *conversation;
    struct token_list *tokens;
    struct prompt_images *images;
    struct buffer text;
    size_t total_bytes;
    struct status status; /* after a failure, nothing more is written */
};

struct span {
    const char *bytes;
    size_t length;
};

static void put_bytes(struct prompt *prompt, const char *bytes, size_t length) {
    if (prompt->status.code != STATUS_OK)
        return;
    prompt->total_bytes += length;
    if (prompt->total_bytes > MAX_TEXT_BYTES)
        prompt->status = status_error(STATUS_EXHAUSTED, "the prompt is too long: it is over %d MiB",
                                      MAX_TEXT_BYTES >> 20);
    else
        buffer_append(&prompt->text, bytes, length);
}

static void put_text(struct prompt *prompt, const char *text) {
    put_bytes(prompt, text, strlen(text));
}

static void put_buffer(struct prompt *prompt, const struct buffer *text) {
    put_bytes(prompt, text->bytes, text->length);
}

static void end_text(struct prompt *prompt) {
    if (prompt->status.code == STATUS_OK && prompt->text.length > 0)
        prompt->status =
            tokenizer_encode(prompt->tokenizer, prompt->text.bytes, prompt->text.length,
                             ADDED_TOKENS_AS_TEXT, prompt->tokens);
    prompt->text.length = 0;
}

static void put_marker(struct prompt *prompt, const char *marker) {
    end_text(prompt);
    if (prompt->status.code != STATUS_OK)
        return;
    int32_t id = tokenizer_find(prompt->tokenizer, marker);
    if (id == TOKEN_NONE)
        prompt->status = status_error(
            STATUS_UNSUPPORTED, "the model's tokenizer has no %s, which a chat needs", marker);
    else
        token_list_append(prompt->tokens, id);
}

static void put_between(struct prompt *prompt, const char *opening, const char *bytes,
                        size_t length, const char *closing) {
    put_marker(prompt, opening);
    put_bytes(prompt, bytes, length);
    put_marker(prompt, closing);
}

static void put_argument(struct prompt *prompt, struct span key, struct span value) {
    put_between(prompt, "<arg_key>", key.bytes, key.length, "</arg_key>");
    put_between(prompt, "<arg_value>", value.bytes, value.length, "</arg_value>");
}

static struct span span_of(const struct buffer *buffer) {
    return (struct span){buffer->length > 0 ? buffer->bytes : "", buffer->length};
}

static struct span text_span(const char *text) {
    return (struct span){text, strlen(text)};
}

/* Tool results are reordered, so an image's place is known only as it is written. */
static void put_image(struct prompt *prompt, const struct image *image) {
    put_marker(prompt, "<|begin_of_image|>");
    struct prompt_images *images = prompt->images;
    images->items = grow_list(images->items, images->count, sizeof *images->items);
    images->items[images->count++] = (struct prompt_image){image, prompt->tokens->count};
    for (int32_t i = 0; i < image_tokens(image); i++)
        token_list_append(prompt->tokens, image_token(image, i));
    put_marker(prompt, "<|end_of_image|>");
}

static void put_content(struct prompt *prompt, const struct chat_message *message) {
    struct span text = span_of(&message->content);
    size_t written = 0;
    for (int32_t i = 0; i < message->attachment_count; i++) {
        const struct attachment *attachment = &message->attachments[i];
        put_bytes(prompt, text.bytes + written, attachment->offset - written);
        written = attachment->offset;
        if (attachment->image != NULL)
            put_image(prompt, attachment->image);
        else
            put_buffer(prompt, &attachment->omission);
    }
    put_bytes(prompt, text.bytes + written, text.length - written);
}

static void put_definition(struct prompt *prompt, const struct tool *tool) {
    put_buffer(prompt, &tool->definition);
    put_text(prompt, "\n");
}

static void put_tools(struct prompt *prompt) {
    const struct conversation *conversation = prompt->conversation;
    put_marker(prompt, "<|system|>");
    put_text(prompt,
             "\n# Tools\n\nYou may call one or more functions to assist with the user query."
             "\n\nYou are provided with function signatures within <tools></tools> XML "
             "tags:\n<tools>\n");
    for (int32_t i = 0; i < conversation->tool_count; i++)
        if (!conversation->tools[i].deferred)
            put_definition(prompt, &conversation->tools[i]);
    put_text(prompt, "</tools>\n\nFor each function call, output the function name and arguments "
                     "within the following XML format:\n");
    put_marker(prompt, "<tool_call>");
    put_text(prompt, "{function-name}");
    put_argument(prompt, text_span("{arg-key-1}"), text_span("{arg-value-1}"));
    put_argument(prompt, text_span("{arg-key-2}"), text_span("{arg-value-2}"));
    put_text(prompt, "...");
    put_marker(prompt, "</tool_call>");
}

/* Python's whitespace is Unicode's, and the four separators from U+001C. */
static bool is_python_space(uint32_t code_point) {
    if (code_point >= 0x80)
        return unicode_class(code_point) == CHARACTER_SPACE;
    return (code_point >= '\t' && code_point <= '\r') || (code_point >= 0x1C && code_point <= ' ');
}

/* With `keep_end`, only the start is stripped. */
static struct span stripped(struct span text, bool keep_end) {
    size_t first = text.length, end = text.length;
    for (size_t at = 0; at < text.length;) {
        uint32_t code_point;
        size_t bytes = utf8_decode(text.bytes + at, text.length - at, &code_point);
        INVARIANT(bytes > 0);
        if (!is_python_space(code_point)) {
            first = first < at ? first : at;
            end = at + bytes;
        }
        at += bytes;
    }
    return (struct span){text.bytes + first, (keep_end ? text.length : end) - first};
}

static struct span after_last(struct span text, const char *marker) {
    const char *match;
    while ((match = memmem(text.bytes, text.length, marker, strlen(marker))) != NULL) {
        size_t skipped = (size_t)(match - text.bytes) + strlen(marker);
        text = (struct span){text.bytes + skipped, text.length - skipped};
    }
    return text;
}

static void put_assistant(struct prompt *prompt, const struct chat_message *message,
                          bool with_reasoning) {
    struct span content = span_of(&message->content), reasoning = span_of(&message->reasoning);
    const char *end = memmem(content.bytes, content.length, "</think>", strlen("</think>"));
    if (!message->has_reasoning && end != NULL) {
        reasoning =
            after_last((struct span){content.bytes, (size_t)(end - content.bytes)}, "<think>");
        content = after_last(content, "</think>");
    }
    put_marker(prompt, "<|assistant|>");
    put_marker(prompt, "<think>");
    put_bytes(prompt, reasoning.bytes, with_reasoning ? reasoning.length : 0);
    bool is_last = message == last_message(prompt->conversation);
    if (is_last && prompt->conversation->ending == ENDING_CONTINUE_REASONING)
        return;
    put_marker(prompt, "</think>");
    content = stripped(content, is_last && prompt->conversation->ending == ENDING_CONTINUE);
    put_bytes(prompt, content.bytes, content.length);
    for (int32_t i = 0; i < message->call_count; i++) {
        const struct tool_call *call = &message->calls[i];
        put_marker(prompt, "<tool_call>");
        put_buffer(prompt, &call->name);
        for (int32_t j = 0; j < call->argument_count; j++)
            put_argument(prompt, span_of(&call->arguments[j].key),
                         span_of(&call->arguments[j].value));
        put_marker(prompt, "</tool_call>");
    }
}

static void put_result(struct prompt *prompt, const struct chat_message *message) {
    if (message->reference_count > 0) {
        put_marker(prompt, "<tool_response>");
        put_text(prompt, "<tools>\n");
        for (int32_t i = 0; i < message->reference_count; i++) {
            const struct tool *tool = find_tool(prompt->conversation, &message->references[i]);
            if (tool != NULL)
                put_definition(prompt, tool);
        }
        put_text(prompt, "</tools>");
        put_marker(prompt, "</tool_response>");
    }
    if (message->reference_count == 0 || has_content(message)) {
        put_marker(prompt, "<tool_response>");
        put_content(prompt, message);
        put_marker(prompt, "</tool_response>");
    }
}

/* Sets `answers[c]` to the result of call c, if it has one. Returns false unless every call has an
 * id of its own, and every result that of a different call. */
static bool match_results(const struct chat_message *caller, const struct chat_message *results,
                          int32_t count, const struct chat_message **answers) {
    int32_t matched = 0;
    for (int32_t c = 0; c < caller->call_count; c++) {
        const struct buffer *id = &caller->calls[c].id;
        if (id->length == 0)
            return false;
        for (int32_t other = 0; other < c; other++)
            if (buffer_equals(id, &caller->calls[other].id))
                return false;
        answers[c] = NULL;
        for (int32_t r = 0; r < count; r++)
            if (buffer_equals(id, &results[r].call_id))
                answers[c] = &results[r];
        matched += answers[c] != NULL;
    }
    return matched == count;
}

/* Writes the run of tool results that starts at `first`, and returns its length. */
static int32_t put_results(struct prompt *prompt, int32_t first) {
    const struct chat_message *results = prompt->conversation->messages + first;
    int32_t count = 1;
    while (first + count < prompt->conversation->message_count && results[count].role == ROLE_TOOL)
        count++;
    put_marker(prompt, "<|observation|>");
    int32_t calls = first > 0 ? results[-1].call_count : 0;
    const struct chat_message *answers[MAX_CALLS_PER_REPLY];
    if (count <= calls && calls <= MAX_CALLS_PER_REPLY &&
        match_results(&results[-1], results, count, answers)) {
        for (int32_t c = 0; c < calls; c++)
            if (answers[c] != NULL)
                put_result(prompt, answers[c]);
    } else {
        for (int32_t r = 0; r < count; r++)
            put_result(prompt, &results[r]);
    }
    return count;
}

static void put_messages(struct prompt *prompt, int32_t first, int32_t end) {
    const struct conversation *conversation = prompt->conversation;
    int32_t last_user = conversation->message_count - 1;
    while (last_user >= 0 && conversation->messages[last_user].role != ROLE_USER)
        last_user--;
    for (int32_t i = first; i < end; i++) {
        const struct chat_message *message = &conversation->messages[i];
        if (message->role == ROLE_ASSISTANT) {
            put_assistant(prompt, message, !conversation->clear_thinking || i > last_user);
        } else if (message->role == ROLE_TOOL) {
            i += put_results(prompt, i) - 1;
        } else {
            put_marker(prompt, message->role == ROLE_USER ? "<|user|>" : "<|system|>");
            put_content(prompt, message);
        }
    }
}

/* The template has no way to skip the reasoning, so that is closed for the model. Sent back, such a
 * reply still extends this prompt. */
static void put_reply_opening(struct prompt *prompt) {
    put_marker(prompt, "<|assistant|>");
    put_marker(prompt, "<think>");
    if (prompt->conversation->effort == EFFORT_NONE)
        put_marker(prompt, "</think>");
}

struct status encode_conversation(const struct tokenizer *tokenizer,
                                  const struct conversation *conversation,
                                  struct token_list *tokens, struct prompt_images *images,
                                  int32_t *preamble_tokens) {
    /* After a higher effort, the model is reported to garble tables if it may not reason. */
    static const char *const efforts[] = {
        [EFFORT_MAX] = "Max", [EFFORT_HIGH] = "High", [EFFORT_LOW] = "Low", [EFFORT_NONE] = "Low"};
    struct prompt prompt = {
        .tokenizer = tokenizer, .conversation = conversation, .tokens = tokens, .images = images};
    put_marker(&prompt, "[gMASK]");
    put_marker(&prompt, "<sop>");
    put_marker(&prompt, "<|system|>");
    put_text(&prompt, "Reasoning Effort: ");
    put_text(&prompt, efforts[conversation->effort]);
    if (offers_tools(conversation))
        put_tools(&prompt);
    int32_t systems = 0;
    while (systems < conversation->message_count &&
           conversation->messages[systems].role == ROLE_SYSTEM)
        systems++;
    put_messages(&prompt, 0, systems);
    end_text(&prompt);
    *preamble_tokens = tokens->count;

    put_messages(&prompt, systems, conversation->message_count);
    if (conversation->ending == ENDING_NEW_TURN)
        put_reply_opening(&prompt);
    end_text(&prompt);
    buffer_free(&prompt.text);
    return prompt.status;
}

const char PLAIN_CHAT_TEMPLATE[] =
    "[gMASK]<sop><|system|>Reasoning Effort: Max"
    "{% for message in messages %}"
    "{% if message.role == 'assistant' %}<|assistant|><think></think>{{ message.content | trim }}"
    "{% elif message.role == 'user' %}<|user|>{{ message.content }}"
    "{% else %}<|system|>{{ message.content }}{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|><think>{% endif %}";

bool is_role_marker(struct token token) {
    const struct buffer *text = &(struct buffer){(char *)token.bytes, token.length, 0};
    return buffer_is(text, "<|system|>") || buffer_is(text, "<|user|>") ||
           buffer_is(text, "<|assistant|>") || buffer_is(text, "<|observation|>");
}

bool has_chat_markers(const struct tokenizer *tokenizer) {
    static const char *const markers[] = {"[gMASK]",       "<sop>",   "<|system|>", "<|user|>",
                                          "<|assistant|>", "<think>", "</think>"};
    for (size_t i = 0; i < sizeof markers / sizeof *markers; i++)
        if (tokenizer_find(tokenizer, markers[i]) == TOKEN_NONE)
            return false;
    return true;
}

bool is_known_template(const char *text, size_t length) {
    /* GLM-5.3-Flash's of 2026-08-27, and that of revision 690b7052. */
    static const uint64_t known[] = {UINT64_C(0x09E3074E7ECB4A59), UINT64_C(0x07A2DF9295945CDC)};
    /* Jinja reads either kind of line ending alike, and drops a last one. */
    struct buffer plain = {0};
    for (size_t i = 0; i < length; i++)
        buffer_append(&plain, text + i, text[i] != '\r');
    plain.length -= plain.length > 0 && plain.bytes[plain.length - 1] == '\n';
    uint64_t hash = XXH3_64bits(plain.bytes, plain.length);
    buffer_free(&plain);
    return hash == known[0] || hash == known[1];
}
