#include "coordinator/ops/eval/needle.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "coordinator/ops/eval/filler.h"
#include "coordinator/text/chat/chat_format.h"

static const char OPENING[] = "Read these notes, and then answer a question about them.\n\nNotes:";
static const char QUESTION[] =
    "\n\nWhat is the code of the lighthouse door? Answer with the number alone.";

static struct status encode_prompt(const struct tokenizer *tokenizer, int32_t sentences,
                                   struct needle *needle) {
    struct conversation conversation = {.effort = EFFORT_NONE};
    struct buffer *text = &add_message(&conversation, ROLE_USER)->content;
    int32_t before = (int32_t)((int64_t)sentences * needle->depth / 100);
    buffer_append_text(text, OPENING);
    for (int32_t number = 0; number < before; number++)
        append_filler_sentence(text, (uint64_t)number);
    buffer_printf(text, " The code of the lighthouse door is %s.", needle->code);
    for (int32_t number = before; number < sentences; number++)
        append_filler_sentence(text, (uint64_t)number);
    buffer_append_text(text, QUESTION);

    struct prompt_images no_images = {0};
    int32_t preamble_tokens;
    needle->prompt.count = 0;
    struct status status = encode_conversation(tokenizer, &conversation, &needle->prompt,
                                               &no_images, &preamble_tokens);
    conversation_free(&conversation);
    return status;
}

/* Returns how many sentences of filler fit in `room` tokens. */
static int32_t count_sentences(const struct tokenizer *tokenizer, int32_t room) {
    struct buffer sentence = {0};
    struct token_list tokens = {0};
    int32_t count = 0;
    for (;; count++) {
        sentence.length = 0;
        append_filler_sentence(&sentence, (uint64_t)count);
        INVARIANT(!failed(tokenizer_encode(tokenizer, sentence.bytes, sentence.length,
                                           ADDED_TOKENS_AS_TEXT, &tokens)));
        if (tokens.count > room)
            break;
    }
    buffer_free(&sentence);
    free(tokens.ids);
    return count;
}

struct status needle_create(const struct tokenizer *tokenizer, int32_t length, int32_t depth,
                            struct needle *needle) {
    *needle = (struct needle){.length = length, .depth = depth};
    const int32_t place[] = {length, depth};
    snprintf(needle->code, sizeof needle->code, "%u",
             100000 + (unsigned)(XXH3_64bits(place, sizeof place) % 900000));
    int32_t most = length - NEEDLE_REPLY_TOKENS;
    TRY(encode_prompt(tokenizer, 0, needle));
    if (needle->prompt.count > most)
        return status_error(STATUS_INVALID, "the question and its reply alone take %d tokens",
                            needle->prompt.count + NEEDLE_REPLY_TOKENS);
    /* One turn is enough unless some token spans two sentences. */
    int32_t room = most - needle->prompt.count;
    do {
        TRY(encode_prompt(tokenizer, count_sentences(tokenizer, room), needle));
        room -= needle->prompt.count - most;
    } while (needle->prompt.count > most);
    return status_ok();
}

bool needle_was_found(const struct needle *needle) {
    const struct buffer *reply = &needle->reply;
    for (size_t at = 0, digits = 0; at <= reply->length; at++) {
        bool is_digit = at < reply->length && isdigit((unsigned char)reply->bytes[at]);
        if (!is_digit && digits == CODE_DIGITS &&
            memcmp(reply->bytes + at - digits, needle->code, digits) == 0)
            return true;
        digits = is_digit ? digits + 1 : 0;
    }
    return false;
}

void needle_free(struct needle *needle) {
    free(needle->prompt.ids);
    buffer_free(&needle->reply);
}
