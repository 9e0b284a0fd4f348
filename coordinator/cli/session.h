/* What `generate` and `chat` share: an engine of their own, whose replies go to the terminal one at
 * a time. Each call runs the event loop until it is done, a signal comes or the engine fails. */
#ifndef COORDINATOR_CLI_SESSION_H
#define COORDINATOR_CLI_SESSION_H

#include "coordinator/cli/printer.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/ops/own_engine.h"
#include "coordinator/text/chat/reply_parser.h"

enum { SESSION_FLAGS = 5 };

struct session {
    double temperature, top_p; /* these five are its flags */
    int64_t seed;
    int32_t effort;
    const char *system;

    struct runtime runtime;
    struct own_engine own;
    struct conversation conversation;
    struct printer reasoning, answer;
    struct status failure; /* of the engine or the output: no more replies can follow */
};

/* Starts a session, and fills the first SESSION_FLAGS entries of a command's table. */
void session_list_flags(struct session *session, struct option_spec *table);

/* Reads the model's files. The session must be closed whatever the outcome. */
struct status session_open(struct session *session, const struct settings *settings);

/* Starts the engine if need be, and waits until it is ready. */
struct status session_start(struct session *session);

/* Adds a message of these image files and `text` to the conversation, prints the reply, and adds
 * that. A failure adds neither. Decoding holds up the event loop, so only the first message may
 * have images. */
struct status session_chat(struct session *session, const char *const *image_paths,
                           int32_t image_count, const struct buffer *text);

/* Prints what follows `text`, with no chat format. */
struct status session_continue(struct session *session, const struct buffer *text);

/* Forgets all but the system prompt. */
void session_clear(struct session *session);

/* Logs `outcome` if it is a failure, and returns the exit code. */
int session_close(struct session *session, struct status outcome);

#endif
