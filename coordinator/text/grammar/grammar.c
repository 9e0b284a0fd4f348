#include "coordinator/text/grammar/grammar.h"

#include <unistd.h>

#include "base/alloc.h"
#include "coordinator/text/grammar/state.h"

struct grammar_compiler *grammar_compiler_create(const struct tokenizer *tokenizer,
                                                 const int32_t *stop_tokens, int32_t stop_count) {
    INVARIANT(stop_count <= MAX_STOP_TOKENS);
    struct grammar_compiler *compiler = allocate(1, sizeof *compiler);
    struct grammar_library *library = &compiler->library;
    *compiler =
        (struct grammar_compiler){.library.tokenizer = tokenizer,
                                  .reasoning_end = tokenizer_find(tokenizer, "</think>"),
                                  .launcher = {.serve = serve_library_calls, .context = library},
                                  .socket = NO_PROCESS,
                                  .patience_us = NO_DEADLINE / 2};
    for (int32_t i = 0; i < stop_count; i++)
        if (stop_tokens[i] < tokenizer_count(tokenizer))
            library->stop_tokens[library->stop_count++] = (uint32_t)stop_tokens[i];
    return compiler;
}

void grammar_compiler_free(struct grammar_compiler *compiler) {
    if (compiler == NULL)
        return;
    grammar_compiler_reset(compiler);
    launcher_close(&compiler->launcher);
    grammar_library_free(&compiler->library);
    free(compiler);
}

const struct tokenizer *grammar_compiler_tokenizer(const struct grammar_compiler *compiler) {
    return compiler->library.tokenizer;
}

void grammar_compiler_reset(struct grammar_compiler *compiler) {
    if (compiler->socket != NO_PROCESS)
        close(compiler->socket);
    compiler->socket = NO_PROCESS;
}

/* Once the process has met a limit, every call fails until the compiler is reset. */
static struct status call_with_source(struct grammar_compiler *compiler, enum call_kind kind,
                                      const struct buffer *source, struct library_answer *answer) {
    TRY(grammar_library_load(&compiler->library));
    if (source->length > 0 && memchr(source->bytes, '\0', source->length) != NULL)
        return status_error(STATUS_INVALID, "the grammar holds a NUL; write it as \\u0000");
    if (compiler->socket == NO_PROCESS)
        TRY(launch_process(&compiler->launcher, &compiler->socket));
    struct library_call call = {.kind = kind, .source_bytes = (uint32_t)source->length};
    if (send_all(compiler->socket, &call, sizeof call) &&
        send_all(compiler->socket, source->bytes, source->length) &&
        receive_all(compiler->socket, answer, sizeof *answer, NO_DEADLINE))
        return answer->status;
    return status_error(STATUS_EXHAUSTED, "compiling takes over %d seconds or %d MiB",
                        COMPILE_SECONDS, PROCESS_MEMORY_MIB);
}

struct status grammar_check(struct grammar_compiler *compiler, enum grammar_syntax syntax,
                            const struct buffer *source) {
    return call_with_source(compiler, syntax == SYNTAX_LARK ? CALL_CHECK_LARK : CALL_CHECK_SCHEMA,
                            source, &(struct library_answer){0});
}

struct status grammar_compile(struct grammar_compiler *compiler, const struct buffer *lark,
                              bool after_reasoning, struct grammar **grammar) {
    struct library_answer answer = {0};
    TRY(call_with_source(compiler, CALL_COMPILE, lark, &answer));
    *grammar = allocate(1, sizeof **grammar);
    **grammar = (struct grammar){.compiler = compiler,
                                 .socket = compiler->socket,
                                 .process_bytes = answer.grown_bytes,
                                 .after_reasoning = after_reasoning,
                                 .users = 1};
    compiler->socket = NO_PROCESS;
    return status_ok();
}

size_t grammar_bytes(const struct grammar *grammar) {
    return grammar != NULL ? grammar->process_bytes : 0;
}
