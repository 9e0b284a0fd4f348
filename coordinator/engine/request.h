/* What commands and routes ask of the engine, and the events that come back. A request is what a
 * client sent. Each of its choices is one sequence, and the engine knows only sequences. */
#ifndef COORDINATOR_ENGINE_REQUEST_H
#define COORDINATOR_ENGINE_REQUEST_H

#include "coordinator/image/image.h"
#include "coordinator/text/grammar/grammar.h"
#include "coordinator/text/reply_text.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "proto/message.h"

enum {
    TOKENS_UNSET = -1,
    MAX_TEMPERATURE = 100,
    MAX_CACHE_MARKS = 4,
    MAX_BIAS = 100,
    MAX_BIASED_TOKENS = 512,
    MAX_OWN_STOP_TOKENS = 32,
    MAX_PENALTY = 2
};

struct sequence_params {
    struct token_list prompt; /* at least one id, all below the vocabulary but for the images' */
    struct prompt_images images;
    int32_t max_tokens; /* or TOKENS_UNSET; cut to what the context leaves */
    int32_t min_tokens; /* No stop token or stop string is among the first this many. */
    double temperature, top_p;
    /* Zero is neutral for all of these. kernels/sample/sample.h gives the arithmetic. */
    int32_t top_k;
    double min_p;                               /* up to 1 */
    double presence_penalty, frequency_penalty; /* within MAX_PENALTY of 0 */
    double repetition_penalty;                  /* up to MAX_PENALTY; 1 is neutral too */
    struct token_value
        biases[MAX_BIASED_TOKENS]; /* ids below the vocabulary; within MAX_BIAS of 0 */
    int32_t bias_count;
    int32_t top_logprobs; /* alternatives for each score and token, up to MAX_ALTERNATIVES */
    bool has_seed;
    uint64_t seed;
    int32_t choice; /* from 0; sequences that differ only in this sample independently */
    /* A mark is the length of a prefix that other prompts are likely to share, such as the system
     * prompt and tools. Marks come in any order, and 0 is no mark. The ends of the prompt and the
     * reply need none. */
    int32_t cache_marks[MAX_CACHE_MARKS];
    bool bypass_cache; /* The prefix cache is neither read nor filled, as with score_prompt. */
    bool ignore_eos, score_prompt;
    bool bans_roles; /* The sequence is a chat's reply, and may not begin another turn. */
    /* These end the reply as the model's own stop tokens do, but even with ignore_eos. */
    int32_t stop_tokens[MAX_OWN_STOP_TOKENS], stop_token_count;
    struct stop_strings stops;
    struct grammar *grammar; /* that the reply must follow, or NULL */
};

/* A reply is any scores, then any tokens, then one REPLY_END or REPLY_ERROR. */
enum reply_kind {
    REPLY_SCORE, /* the log-probability of each prompt token but the first */
    REPLY_TOKEN,
    REPLY_END,
    REPLY_ERROR,
};

enum finish_reason { FINISH_NONE, FINISH_STOP, FINISH_LENGTH };

/* An event's pointers are good only during the call that delivers it. */
struct reply_event {
    enum reply_kind kind;
    int32_t token;
    float logprob;
    const struct token_value *alternatives; /* the sequence's top_logprobs, likeliest first */
    /* The valid UTF-8 that this token lets out, which may be none. Special tokens, the stop token
     * and a stop string are left out. */
    const struct buffer *text;
    int64_t text_offset;       /* characters that the tokens before this one have completed */
    enum finish_reason finish; /* in the last token too */
    int32_t cached_tokens;     /* prompt tokens that needed no prefill */
    bool too_long; /* The error is that a held prompt does not fit the context of the new group. */
    bool stuck;    /* The error is that the grammar has come to a dead end or a limit. */
    const struct status *cause; /* STATUS_ABORTED if the fault is not the sequence's own */
};

/* `notify` may not call engine_cancel(). */
struct reply_listener {
    void (*notify)(void *context, const struct reply_event *event);
    void *context;
};

#endif
