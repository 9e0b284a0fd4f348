/* What every command and route asks of the engine, and the events that come back. */
#ifndef COORDINATOR_ENGINE_REQUEST_H
#define COORDINATOR_ENGINE_REQUEST_H

#include "coordinator/reply/reply_text.h"
#include "coordinator/text/tokenizer.h"

enum { TOKENS_UNSET = -1, MAX_TEMPERATURE = 100 };

struct request {
    struct token_list prompt; /* not empty; ids below the vocabulary */
    int32_t max_tokens;       /* or TOKENS_UNSET. It is cut to what the context leaves. */
    double temperature, top_p;
    bool has_seed;
    uint64_t seed;
    bool ignore_eos, score_prompt;
    struct stop_strings stops;
};

/* A reply is any scores, then any tokens, then one REPLY_END or REPLY_ERROR. */
enum reply_kind {
    REPLY_SCORE, /* of each prompt token but the first */
    REPLY_TOKEN,
    REPLY_END,
    REPLY_ERROR,
};

enum finish_reason { FINISH_NONE, FINISH_STOP, FINISH_LENGTH };

/* Its pointers are good only during the call that delivers it. */
struct reply_event {
    enum reply_kind kind;
    int32_t token;
    float logprob;
    /* The valid UTF-8 that this token lets out, which may be none. Special tokens, the stop token
     * and a stop string are left out. */
    const struct buffer *text;
    int64_t text_offset;        /* characters that the tokens before this one have completed */
    enum finish_reason finish;  /* in the last token too */
    const struct status *cause; /* STATUS_ABORTED if the fault is not the request's own */
};

struct reply_listener {
    void (*notify)(void *context, const struct reply_event *event); /* may not cancel */
    void *context;
};

#endif
