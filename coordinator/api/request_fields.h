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

/* vLLM's `prompt_logprobs` is read after `stream`. */
struct status read_prompt_logprobs(struct fields *body, struct api_request *request);

/* Reads each item of the history with `read`, whose context is the conversation. Only the last can
 * be refused: a failure in another becomes a line in the prompt, after what was read of it. */
struct status read_history(struct fields *body, const char *name, object_reader *read,
                           struct conversation *conversation);

/* A role that is not known is read as the user's. Neither function knows the role "tool". */
enum role role_of(struct fields *message);
struct status check_message(struct fields *message);

struct status check_system_prompt(struct fields *body, const char *name);

/* These append to the message whatever they are given: a string, a part, an array of parts, any
 * other value, or NULL. A part that is not text waits for read_attachments(). */
void read_content(const json_t *content, struct chat_message *message);
void read_part(const json_t *value, struct chat_message *message);

#define READS_ONLY_TEXT "this model reads only text"

/* Both append the line that says that something was left out. */
void put_omission(struct buffer *text, const char *what, const char *why);
void note_omission(struct chat_message *message, const char *what, const char *why);

/* Appends a string's own text, any other value's JSON, or nothing for NULL. */
void append_value(struct buffer *text, const json_t *value);

/* `given` should be an object, or a string that holds one. It may be anything. */
void read_arguments(const json_t *given, struct tool_call *call);
void add_text_argument(struct tool_call *call, const char *key, const json_t *value);

/* A custom tool has this one argument. */
#define CUSTOM_INPUT_KEY "input"

/* The model knows a tool of a namespace by both names, joined. `group` may be "". */
void append_full_name(struct buffer *name, const char *group, const json_t *own_name);

/* Adds the tool that `definition` describes as the prompt will: by `name`, `parameters` and
 * whatever else. A failure adds nothing. */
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
