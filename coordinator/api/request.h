/* A request is what a client sent to a generating route. Its body becomes one sequence for each
 * choice, and the engine's events become the bytes of the reply. This code does no I/O. What
 * differs between the routes is their dialect. */
#ifndef COORDINATOR_API_REQUEST_H
#define COORDINATOR_API_REQUEST_H

#include "coordinator/api/api_error.h"
#include "coordinator/api/fields.h"
#include "coordinator/engine/request.h"
#include "coordinator/text/chat/reply_parser.h"
#include "coordinator/text/grammar/output_format.h"

enum { MAX_CHOICES = 128, MAX_MODEL_NAME_BYTES = 256 };

struct choice {
    struct sequence_params params; /* its lists are the request's */
    struct reply_parser parser;
    struct utf8_decoder echo;
    int32_t echoed_tokens, cached_tokens, tokens, reasoning_tokens;
    enum finish_reason finish;
    /* What has not been written yet. All but `text` are lists made with next_item(). */
    struct buffer text, token_ids, token_texts, offsets, logprobs, alternatives, part_logprobs;
    struct buffer prompt_logprobs; /* each entry follows a comma */
};

struct api_request {
    const struct dialect *dialect;
    const struct model *model;
    uint64_t id;
    int64_t created_s;

    char model_name[MAX_MODEL_NAME_BYTES + 1]; /* as the client spelt it */
    struct sequence_params params;             /* what its sequences share */
    struct token_list prompts[MAX_CHOICES];
    int32_t prompt_count, choices_per_prompt;
    int32_t prompt_tokens;            /* of all the prompts, each counted once */
    struct conversation conversation; /* without its messages, once they are the prompt */
    struct stop_strings text_stops;   /* a chat's, which the engine must not apply to reasoning */
    struct output_format format;      /* that the reply's text must have; it owns the source */
    const char *format_field;         /* the field of the body that asked for the format */
    struct grammar *grammar;          /* NULL unless compile_grammar() has made it */
    bool stream, include_usage, echo, logprobs, prompt_logprobs, token_ids;
    int32_t top_logprobs, prompt_alternatives;
    struct buffer settings; /* fields that the reply repeats, each followed by a comma */

    struct choice *choices; /* those of the first prompt, then those of the second, and so on */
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
    struct status (*read)(struct fields *body, struct api_request *request);
    void (*begin)(struct api_request *request); /* may be NULL */
    /* Takes any event but an error. The choice has its `finish` by its last. */
    void (*take)(struct api_request *request, struct choice *choice,
                 const struct reply_event *event);
    void (*end)(struct api_request *request); /* after the last event of the last choice */
    /* Only streams use these two. */
    void (*keep_alive)(struct api_request *request);
    void (*fail)(struct api_request *request, const struct api_error *error);
};

extern const struct dialect COMPLETIONS_DIALECT, CHAT_DIALECT, MESSAGES_DIALECT, RESPONSES_DIALECT;

/* The caller sets the first four fields and zeroes the rest, and frees it whatever the outcome.
 * A prompt that the body's `token_limit` has cut must not be run. */
struct status api_request_read(struct api_request *request, struct fields *body);

/* This comes before any event. A stream may get an opening that holds no token. */
void api_request_begin(struct api_request *request);

/* The event is not an error. A choice may finish before its sequence ends; later events are
 * ignored. The reply is complete when no choice is open. */
void api_request_take(struct api_request *request, int32_t index, const struct reply_event *event);

int32_t api_request_generated_tokens(const struct api_request *request);

/* These estimate the memory that the request has held since it was read, and that of the reply so
 * far. They count what a client can make large. */
size_t api_request_bytes(const struct api_request *request);
size_t api_reply_bytes(const struct api_request *request);

void api_request_free(struct api_request *request);

#endif
