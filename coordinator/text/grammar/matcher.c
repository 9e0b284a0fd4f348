#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/text/grammar/state.h"

/* The event loop waits for every call of a step, so the calls share a budget that is well within
 * the group's SILENCE_MS. Once that is spent, a call still gets more than a usual grammar needs. */
enum { STEP_BUDGET_MS = 500, LEAST_CALL_BUDGET_MS = 20 };

bool ends_reply(const struct grammar_compiler *compiler, int32_t token) {
    for (int32_t i = 0; i < compiler->stop_count; i++)
        if (compiler->stop_tokens[i] == (uint32_t)token)
            return true;
    return false;
}

static int32_t mask_words_of(const struct grammar_compiler *compiler) {
    return (tokenizer_count(compiler->tokenizer) + MASK_WORD_BITS - 1) / MASK_WORD_BITS;
}

int32_t matcher_mask_words(const struct matcher *matcher) {
    return mask_words_of(matcher->compiler);
}

struct library_state *library_state_create(const struct grammar_compiler *compiler,
                                           struct llg_matcher *matcher) {
    struct library_state *state = allocate(1, sizeof *state);
    state->library = compiler->library;
    state->matcher = matcher;
    state->mask_bytes = (size_t)mask_words_of(compiler) * sizeof *state->mask;
    state->mask = allocate(1, state->mask_bytes);
    return state;
}

void library_state_free(void *context) {
    struct library_state *state = context;
    if (state == NULL)
        return;
    state->library.free_matcher(state->matcher);
    free(state->mask);
    free(state);
}

struct matcher *matcher_create(const struct grammar *grammar) {
    const struct library_state *start = grammar->start.state;
    struct matcher *matcher = duplicate(&grammar->start, 1, sizeof *matcher);
    matcher->state =
        library_state_create(matcher->compiler, start->library.clone_matcher(start->matcher));
    matcher->state->at_end = start->at_end;
    return matcher;
}

void matcher_free(struct matcher *matcher) {
    if (matcher != NULL)
        library_state_free(matcher->state);
    free(matcher);
}

void grammar_compiler_begin_step(struct grammar_compiler *compiler) {
    compiler->step_spent_us = 0;
}

/* Once a grammar has overrun, the other choices of its request get no time to do the same. */
static bool run_call(struct matcher *matcher, void (*work)(void *state)) {
    struct grammar_compiler *compiler = matcher->compiler;
    int64_t given_us =
        matcher->grammar_number == compiler->too_slow_grammar
            ? 0
            : MAX(STEP_BUDGET_MS * 1000L - compiler->step_spent_us, LEAST_CALL_BUDGET_MS * 1000L);
    int64_t left_us = given_us;
    bool finished =
        run_bounded(&compiler->matching,
                    (struct bounded_call){work, library_state_free, matcher->state}, &left_us);
    compiler->step_spent_us += given_us - left_us;
    if (finished)
        return true;
    compiler->too_slow_grammar = matcher->grammar_number;
    matcher->state = NULL;
    matcher->stuck = true;
    return false;
}

/* A token is tried before it is fed, because the library's errors are permanent. */
static void take_token(void *context) {
    struct library_state *state = context;
    uint32_t id = (uint32_t)state->token;
    if (state->library.matcher_validate_tokens(state->matcher, &id, 1) == 1 &&
        state->library.matcher_consume_token(state->matcher, id) == 0)
        state->at_end = state->library.matcher_is_accepting(state->matcher);
    else
        state->token = TOKEN_NONE;
}

static bool may_stop(const struct matcher *matcher) {
    return !matcher->in_reasoning && matcher->state->at_end;
}

/* The library is never fed a stop token: after a complete grammar it takes that for an error. */
bool matcher_advance(struct matcher *matcher, int32_t token) {
    if (matcher->stuck)
        return false;
    if (ends_reply(matcher->compiler, token))
        return may_stop(matcher);
    if (matcher->in_reasoning) {
        matcher->in_reasoning = token != matcher->compiler->reasoning_end;
        return true;
    }
    matcher->state->token = token;
    return run_call(matcher, take_token) && matcher->state->token == token;
}

void compute_mask(void *context) {
    struct library_state *state = context;
    if (state->library.matcher_compute_mask_into(state->matcher, state->mask, state->mask_bytes) !=
        0)
        memset(state->mask, 0, state->mask_bytes);
    state->at_end = state->library.matcher_is_accepting(state->matcher);
}

void finish_mask(struct matcher *matcher, uint32_t *mask) {
    const struct grammar_compiler *compiler = matcher->compiler;
    for (int32_t i = 0; i < compiler->stop_count; i++) {
        uint32_t *word = &mask[compiler->stop_tokens[i] / MASK_WORD_BITS];
        uint32_t bit = UINT32_C(1) << compiler->stop_tokens[i] % MASK_WORD_BITS;
        *word = may_stop(matcher) ? *word | bit : *word & ~bit;
    }
    uint32_t any = 0;
    for (int32_t i = 0, words = mask_words_of(compiler); i < words; i++)
        any |= mask[i];
    matcher->stuck = any == 0;
}

void matcher_fill_mask(struct matcher *matcher, uint32_t *mask) {
    size_t bytes = (size_t)matcher_mask_words(matcher) * sizeof *mask;
    if (matcher->in_reasoning)
        memset(mask, 0xFF, bytes);
    else if (!matcher->stuck && run_call(matcher, compute_mask))
        memcpy(mask, matcher->state->mask, bytes);
    if (!matcher->stuck)
        finish_mask(matcher, mask);
    if (matcher->stuck)
        memset(mask, 0xFF, bytes);
}

struct status matcher_failure(const struct matcher *matcher) {
    if (matcher->state == NULL)
        return status_error(STATUS_EXHAUSTED,
                            "the constraint is too complex to follow: a step took over %d ms",
                            STEP_BUDGET_MS);
    const char *error = matcher->state->library.matcher_get_error(matcher->state->matcher);
    if (error != NULL && strstr(error, "NoExtension") == NULL)
        return status_error(STATUS_EXHAUSTED, "the constraint is too complex to follow: %s", error);
    return status_error(STATUS_INVALID, "the constraint allows no token at this point");
}
