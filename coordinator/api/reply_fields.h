/* The routes' replies share these pieces. */
#ifndef COORDINATOR_API_REPLY_FIELDS_H
#define COORDINATOR_API_REPLY_FIELDS_H

#include "coordinator/api/request.h"
#include "coordinator/text/json/json_text.h"

/* A JSON string that no other reply has, nor another `item` of this one. */
void put_id(struct buffer *out, const struct api_request *request, const char *prefix,
            int32_t item);

/* OpenAI's record of a generated token: its text, bytes and log-probability, and its rivals'. */
void put_token_logprob(struct buffer *out, const struct api_request *request,
                       const struct reply_event *event);

/* Keeps a prompt token's score as vLLM's `prompt_logprobs` lists it, if that was asked for. */
void add_prompt_logprob(const struct api_request *request, struct choice *choice,
                        const struct reply_event *score);

/* A named server-sent event, whose object has that `type`. Its fields come between the two. In a
 * plain reply, what was written is taken back. */
void open_event(struct api_request *request, const char *type);
void close_event(struct api_request *request);

/* Completions and chat completions: objects that hold `choices`, and streams of them. */
struct choices_style {
    const char *id_prefix, *object, *chunk_object;
    /* Writes the fields that are the route's own, each after a comma. */
    void (*put_fields)(struct api_request *request, struct choice *choice);
    const char *(*finish_reason)(const struct choice *choice);
};

const char *plain_finish_reason(const struct choice *choice);
void put_choice_chunk(struct api_request *request, const struct choices_style *style,
                      struct choice *choice);
void end_choices(struct api_request *request, const struct choices_style *style);
void keep_choices_alive(struct api_request *request);
void fail_choices(struct api_request *request, const struct api_error *error);

#endif
