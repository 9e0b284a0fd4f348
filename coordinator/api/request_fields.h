/* This file declares the readers of the routes' bodies, and the pieces that they share. */
#ifndef COORDINATOR_API_REQUEST_FIELDS_H
#define COORDINATOR_API_REQUEST_FIELDS_H

#include "coordinator/api/request.h"

struct status read_completions_request(struct fields *body, struct api_request *request);
struct status read_chat_request(struct fields *body, struct api_request *request);
struct status read_messages_request(struct fields *body, struct api_request *request);
struct status read_responses_request(struct fields *body, struct api_request *request);

/* What every route spells alike, and the two fields whose names differ. */
struct status read_sampling(struct fields *body, const char *limit_name, const char *stop_name,
                            struct api_request *request);

/* How many of the likeliest tokens to report. Any at all implies log-probabilities. */
struct status read_alternatives(struct fields *body, const char *name, struct api_request *request);

/* What completions and chat completions share: `n`, `stream_options` and `return_token_ids`. */
struct status read_choices_form(struct fields *body, struct api_request *request);

/* Every client's way to set the effort or to turn reasoning off, on any route. */
struct status read_effort(struct fields *body, struct conversation *conversation);

/* Appends a string, or an array of parts, to the message. */
struct status read_content(struct fields *fields, const char *name, struct chat_message *message);
struct status read_part(struct fields *part, struct chat_message *message);

/* A message by its `role`, which is not "tool". */
struct status read_role(struct fields *fields, enum role *role);

/* Adds a call to the message. `*call` is good until the next. */
struct status begin_call(struct chat_message *message, struct tool_call **call);

/* An object, or a string that holds one. */
struct status read_arguments(struct fields *fields, const char *name, struct tool_call *call);

/* Adds the tool that `definition` describes as the prompt will: by `name`, `parameters` and
 * whatever else. */
struct status define_tool(struct fields *definition, struct conversation *conversation);

/* The same from its pieces. The last two may be NULL. */
struct status compose_tool(const struct buffer *name, const json_t *description,
                           const json_t *parameters, struct conversation *conversation);

/* Both come after the tools. `name` is NULL if any tool will do. */
struct status require_call(struct conversation *conversation, const struct buffer *name);
/* OpenAI's `tool_choice` and `parallel_tool_calls`. `read_name` appends a chosen tool's name to the
 * buffer that it is given. */
struct status read_tool_choice(struct fields *body, object_reader *read_name,
                               struct conversation *conversation);

#endif
