/* What the server asks of a grammar's process, which is where llguidance runs. Both ends are the
 * same program, so the structs are sent as they are. Each call has one answer. */
#ifndef COORDINATOR_TEXT_GRAMMAR_LIBRARY_CALLS_H
#define COORDINATOR_TEXT_GRAMMAR_LIBRARY_CALLS_H

#include "coordinator/text/grammar/llguidance.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "proto/model/limits.h"

/* The first is for all the checks and the compilation of one process together. */
enum { COMPILE_SECONDS = 5, TOKEN_CALL_MS = 500 };

/* The library and the model's tokens are loaded once, and every process inherits them. */
struct grammar_library {
    const struct tokenizer *tokenizer;
    uint32_t stop_tokens[MAX_STOP_TOKENS];
    int32_t stop_count;
    struct llguidance llguidance;
    struct llg_tokenizer *vocabulary; /* NULL until it is loaded */
    struct llg_matcher_init settings;
};

enum call_kind {
    CALL_CHECK_LARK, /* Each of these three is followed by its source. */
    CALL_CHECK_SCHEMA,
    CALL_COMPILE,
    CALL_ADVANCE,
    CALL_MASK, /* The answer is followed by the mask. */
};

struct library_call {
    enum call_kind kind;
    uint32_t source_bytes;
    /* This address means nothing outside the process. NULL asks for a new matcher. */
    struct llg_matcher *matcher;
    int32_t allowed_token; /* was in the last mask, and is taken first; or TOKEN_NONE */
    int32_t token;         /* that CALL_ADVANCE tries */
};

struct library_answer {
    struct status status; /* After a failure, the matcher takes no more tokens. */
    struct llg_matcher *matcher;
    bool taken;
    size_t grown_bytes; /* is how much memory the process has gained by the end of CALL_COMPILE */
};

/* Does nothing if the library is loaded already. */
struct status grammar_library_load(struct grammar_library *library);
void grammar_library_free(struct grammar_library *library);

bool ends_reply(const struct grammar_library *library, int32_t token);
size_t mask_bytes(const struct grammar_library *library);
void set_stop_bits(const struct grammar_library *library, uint32_t *mask, bool allowed);

/* Answers calls until the socket is closed. The context is a loaded struct grammar_library. */
void serve_library_calls(const void *context, int socket);

#endif
