/* One request to any of the generating routes: a body in, requests for the engine out; then the
 * engine's events in, the bytes of the reply out. It does no I/O. What differs between the routes
 * is their dialect. */
#ifndef COORDINATOR_API_INFERENCE_H
#define COORDINATOR_API_INFERENCE_H

#include "coordinator/api/api_error.h"
#include "coordinator/api/fields.h"
#include "coordinator/engine/request.h"
#include "coordinator/text/chat/reply_parser.h"

enum { MAX_CHOICES = 128 };

struct choice {
    struct request request; /* its lists are the inference's */
    struct reply_parser parser;
    struct utf8_decoder echo;
    int32_t echoed_tokens, tokens, reasoning_tokens;
    enum finish_reason finish;
    /* What has not been written yet. All but `text` are lists made with next_item(). */
    struct buffer text, token_ids, token_texts, offsets, logprobs, alternatives, part_logprobs;
};

struct inference {
    const struct dialect *dialect;
    const struct model *model;
    uint64_t id;
    int64_t created_s;

    struct request request;
    struct conversation conversation; /* without its messages, once they are the prompt */
    struct stop_strings text_stops;   /* a chat's, which the engine must not apply to reasoning */
    bool stream, include_usage, echo, logprobs, token_ids;
    struct buffer settings; /* fields that the reply repeats, each followed by a comma */

    struct choice *choices;
    int32_t choice_count, open_choices, cached_tokens;
    struct buffer items; /* the parts that have been closed, as a list */
    int32_t events;      /* of a stream, so far */
    struct buffer out;   /* the owner sends this and empties it */
};

/* Plain and streamed replies are made by the same calls, so that they cannot differ. */
struct dialect {
    bool is_chat; /* its reader fills the conversation, and not the prompt */
    const char *prompt_field;
    bool refuses_overflow_in_stream;
    struct status (*read)(struct fields *body, struct inference *inference);
    void (*begin)(struct inference *inference); /* may be NULL */
    /* Takes any event but an error. The choice has its `finish` by its last. */
    void (*take)(struct inference *inference, struct choice *choice,
                 const struct reply_event *event);
    void (*end)(struct inference *inference); /* after the last event of the last choice */
    /* For streams alone. */
    void (*keep_alive)(struct inference *inference);
    void (*fail)(struct inference *inference, const struct api_error *error);
};

extern const struct dialect COMPLETIONS_DIALECT, CHAT_DIALECT, MESSAGES_DIALECT, RESPONSES_DIALECT;

/* The caller sets the first four fields and zeroes the rest, and frees it whatever the outcome. */
struct status inference_read(struct inference *inference, struct fields *body);

/* Before any event. For a stream, it may write an opening that holds no token. */
void inference_begin(struct inference *inference);

/* Any event but an error. A choice may finish before the engine ends it; what follows is ignored.
 * The reply is complete when no choice is open. */
void inference_take(struct inference *inference, int32_t index, const struct reply_event *event);

int32_t inference_generated_tokens(const struct inference *inference);

void inference_free(struct inference *inference);

#endif
