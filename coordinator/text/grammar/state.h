/* grammar.c compiles a grammar into a matcher at its start, and matcher.c moves copies of that. */
#ifndef COORDINATOR_TEXT_GRAMMAR_STATE_H
#define COORDINATOR_TEXT_GRAMMAR_STATE_H

#include "coordinator/text/grammar/bounded_thread.h"
#include "coordinator/text/grammar/grammar.h"
#include "coordinator/text/grammar/llguidance.h"
#include "proto/model/limits.h"

struct grammar_compiler {
    const struct tokenizer *tokenizer;
    uint32_t stop_tokens[MAX_STOP_TOKENS];
    int32_t stop_count, reasoning_end;

    /* These belong to the thread that compiles. */
    struct llguidance library;
    struct llg_tokenizer *vocabulary; /* NULL until the first use */
    struct llg_matcher_init settings;
    struct bounded_thread *compiling;
    int64_t budget_us;
    uint64_t grammars;    /* how many have been compiled, which numbers them */
    bool lent_vocabulary; /* A call that was left behind may still read it. */

    /* These belong to the thread that moves matchers. */
    struct bounded_thread *matching;
    int64_t step_spent_us;
    uint64_t too_slow_grammar; /* the number of the last one that overran a step, or 0 */
};

/* This is all that a call into the library touches, so that the call can be left behind. */
struct library_state {
    struct llguidance library;
    struct llg_matcher *matcher;
    bool at_end;    /* The grammar may end here. */
    int32_t token;  /* that is to be taken; TOKEN_NONE afterwards if it is not allowed */
    uint32_t *mask; /* all zeros if the library has failed */
    size_t mask_bytes;
};

struct matcher {
    struct grammar_compiler *compiler;
    uint64_t grammar_number;
    struct library_state *state; /* NULL once a call has been left behind */
    bool in_reasoning;
    bool stuck; /* No token may come next. */
};

struct grammar {
    struct matcher start;
};

bool ends_reply(const struct grammar_compiler *compiler, int32_t token);

/* Takes over `matcher`. */
struct library_state *library_state_create(const struct grammar_compiler *compiler,
                                           struct llg_matcher *matcher);
void library_state_free(void *context);

/* Brings the `mask` and `at_end` of a library_state up to date. */
void compute_mask(void *context);

/* Sets the stop tokens' bits in a mask of the library's, and notes whether the matcher is stuck. */
void finish_mask(struct matcher *matcher, uint32_t *mask);

#endif
