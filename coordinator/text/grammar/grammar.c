#include "coordinator/text/grammar/grammar.h"

#include <stdio.h>

#include "base/alloc.h"
#include "coordinator/text/grammar/state.h"

enum { MAX_CALLS_LEFT_BEHIND = 4 };

struct grammar_compiler *grammar_compiler_create(const struct tokenizer *tokenizer,
                                                 const int32_t *stop_tokens, int32_t stop_count) {
    INVARIANT(stop_count <= MAX_STOP_TOKENS);
    struct grammar_compiler *compiler = allocate(1, sizeof *compiler);
    compiler->tokenizer = tokenizer;
    compiler->reasoning_end = tokenizer_find(tokenizer, "</think>");
    for (int32_t i = 0; i < stop_count; i++)
        if (stop_tokens[i] < tokenizer_count(tokenizer))
            compiler->stop_tokens[compiler->stop_count++] = (uint32_t)stop_tokens[i];
    return compiler;
}

void grammar_compiler_free(struct grammar_compiler *compiler) {
    if (compiler == NULL)
        return;
    bounded_thread_free(compiler->compiling);
    bounded_thread_free(compiler->matching);
    if (compiler->vocabulary != NULL && !compiler->lent_vocabulary)
        compiler->library.free_tokenizer(compiler->vocabulary);
    free(compiler);
}

const struct tokenizer *grammar_compiler_tokenizer(const struct grammar_compiler *compiler) {
    return compiler->tokenizer;
}

/* The library is given no tokenizer of ours. With one it would allow only the usual spelling of
 * fixed text in its masks, while still accepting any other, and the two must agree. */
static struct status load_vocabulary(struct grammar_compiler *compiler) {
    int32_t count = tokenizer_count(compiler->tokenizer);
    uint32_t *lengths = allocate((size_t)count, sizeof *lengths);
    struct buffer bytes = {0};
    for (int32_t id = 0; id < count; id++) {
        struct token token = tokenizer_token(compiler->tokenizer, id);
        size_t start = bytes.length;
        if (token.added || token.length == 0 || ends_reply(compiler, id))
            buffer_append_text(&bytes, LLG_MARKER_PREFIX);
        buffer_append(&bytes, token.bytes, token.length);
        lengths[id] = (uint32_t)(bytes.length - start);
    }
    struct llg_tokenizer_init init = {.struct_bytes = sizeof init,
                                      .token_count = (uint32_t)count,
                                      .token_lengths = lengths,
                                      .token_bytes = bytes.bytes,
                                      .tokenizes_greedily = true,
                                      .first_stop_token = compiler->stop_tokens[0],
                                      .more_stop_tokens = compiler->stop_tokens + 1,
                                      .more_stop_token_count = (uint32_t)compiler->stop_count - 1};
    char error[STATUS_MESSAGE_BYTES] = "";
    compiler->vocabulary = compiler->library.new_tokenizer_v2(&init, error, sizeof error);
    free(lengths);
    buffer_free(&bytes);
    if (compiler->vocabulary == NULL)
        return status_error(STATUS_IO, "llguidance does not take the model's tokens: %s", error);
    return status_ok();
}

static struct status get_ready(struct grammar_compiler *compiler) {
    if (compiler->vocabulary != NULL)
        return status_ok();
    if (compiler->stop_count == 0)
        return status_error(STATUS_IO, "the model has no stop token to end a constrained reply");
    TRY(llguidance_load(&compiler->library));
    TRY(load_vocabulary(compiler));
    compiler->library.constraint_init_set_defaults(&compiler->settings, compiler->vocabulary);
    /* The library's logs and long errors quote the client's text, which stays out of our log. */
    compiler->settings.buffer_log_level = compiler->settings.stderr_log_level = 0;
    compiler->settings.limits.verbose_errors = false;
    return status_ok();
}

struct status grammar_check_room(void) {
    int32_t running = count_calls_left_behind();
    if (running >= MAX_CALLS_LEFT_BEHIND)
        return status_error(STATUS_EXHAUSTED,
                            "%d earlier grammars ran out of time and are still running, so no new "
                            "one is compiled; try again later",
                            running);
    return status_ok();
}

void grammar_compiler_begin(struct grammar_compiler *compiler) {
    compiler->budget_us = (int64_t)COMPILE_SECONDS * 1000 * 1000;
}

/* A compilation owns all that it touches, so that it can be left behind. */
struct compilation {
    struct llg_matcher_init settings;
    enum grammar_syntax syntax;
    struct buffer source; /* with a closing NUL */
    struct library_state *start;
    char error[STATUS_MESSAGE_BYTES]; /* empty after a success */
};

static void compilation_free(void *context) {
    struct compilation *compilation = context;
    library_state_free(compilation->start);
    buffer_free(&compilation->source);
    free(compilation);
}

static void validate(void *context) {
    struct compilation *compilation = context;
    int32_t outcome = compilation->start->library.validate_grammar(
        &compilation->settings, compilation->syntax == SYNTAX_LARK ? "lark" : "json_schema",
        compilation->source.bytes, compilation->error, sizeof compilation->error);
    if (outcome >= 0) /* The message is a warning at most. */
        compilation->error[0] = '\0';
}

/* The first mask shows whether the grammar allows anything, and warms the lexer that matchers copy.
 */
static void build(void *context) {
    struct compilation *compilation = context;
    struct library_state *start = compilation->start;
    start->matcher =
        start->library.new_matcher(&compilation->settings, "lark", compilation->source.bytes);
    const char *error = start->library.matcher_get_error(start->matcher);
    if (error != NULL)
        snprintf(compilation->error, sizeof compilation->error, "%s", error);
    else
        compute_mask(start);
}

/* After a success the caller owns `*start`, which has a matcher if the work has made one. */
static struct status run_compilation(struct grammar_compiler *compiler, void (*work)(void *),
                                     enum grammar_syntax syntax, const struct buffer *source,
                                     struct library_state **start) {
    TRY(get_ready(compiler));
    if (source->length > 0 && memchr(source->bytes, '\0', source->length) != NULL)
        return status_error(STATUS_INVALID, "the grammar holds a NUL; write it as \\u0000");
    struct compilation *compilation = allocate(1, sizeof *compilation);
    compilation->settings = compiler->settings;
    compilation->syntax = syntax;
    compilation->start = library_state_create(compiler, NULL);
    buffer_append_buffer(&compilation->source, source);
    buffer_append(&compilation->source, "", 1);
    if (!run_bounded(&compiler->compiling,
                     (struct bounded_call){work, compilation_free, compilation},
                     &compiler->budget_us)) {
        compiler->lent_vocabulary = true;
        return status_error(STATUS_EXHAUSTED, "compiling takes over %d seconds", COMPILE_SECONDS);
    }
    struct status status = status_ok();
    if (compilation->error[0] != '\0') {
        status = status_error(STATUS_UNSUPPORTED, "%s", compilation->error);
    } else {
        *start = compilation->start;
        compilation->start = NULL;
    }
    compilation_free(compilation);
    return status;
}

struct status grammar_check(struct grammar_compiler *compiler, enum grammar_syntax syntax,
                            const struct buffer *source) {
    struct library_state *unused;
    TRY(run_compilation(compiler, validate, syntax, source, &unused));
    library_state_free(unused);
    return status_ok();
}

struct status grammar_compile(struct grammar_compiler *compiler, const struct buffer *lark,
                              bool after_reasoning, struct grammar **grammar) {
    struct matcher start = {.compiler = compiler, .grammar_number = ++compiler->grammars};
    TRY(run_compilation(compiler, build, SYNTAX_LARK, lark, &start.state));
    finish_mask(&start, start.state->mask);
    if (start.stuck) {
        struct status status = matcher_failure(&start);
        library_state_free(start.state);
        return status;
    }
    start.in_reasoning = after_reasoning;
    *grammar = duplicate(&(struct grammar){start}, 1, sizeof **grammar);
    return status_ok();
}

void grammar_free(struct grammar *grammar) {
    if (grammar != NULL)
        library_state_free(grammar->start.state);
    free(grammar);
}
