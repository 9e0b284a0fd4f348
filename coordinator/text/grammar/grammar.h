/* Compiles grammars over a model's tokens. */
#ifndef COORDINATOR_TEXT_GRAMMAR_GRAMMAR_H
#define COORDINATOR_TEXT_GRAMMAR_GRAMMAR_H

#include "base/buffer.h"
#include "coordinator/text/grammar/matcher.h"
#include "coordinator/text/tokenizer/tokenizer.h"

/* These limit one schema or grammar of a client's, and the processor time of one request. */
enum { MAX_SOURCE_BYTES = 256 << 10, COMPILE_SECONDS = 5 };

/* The compiler loads the library and the vocabulary when it is first used, which takes half a
 * second for GLM's. One thread may compile with it, and one may use its matchers. */
struct grammar_compiler;

/* The tokenizer is borrowed. A stop token is allowed wherever a grammar may end, and nowhere else.
 */
struct grammar_compiler *grammar_compiler_create(const struct tokenizer *tokenizer,
                                                 const int32_t *stop_tokens, int32_t stop_count);

/* Every grammar and matcher must have been freed. Accepts NULL. */
void grammar_compiler_free(struct grammar_compiler *compiler);

const struct tokenizer *grammar_compiler_tokenizer(const struct grammar_compiler *compiler);

/* Fails while too many calls that ran out of time are still running, for each holds a thread and
 * its memory. A server asks before it compiles for a request, and the client may try again. */
struct status grammar_check_room(void);

/* Gives the checks and compilations that follow COMPILE_SECONDS in all. */
void grammar_compiler_begin(struct grammar_compiler *compiler);

/* The matchers share a limit on their processor time, which this renews. The thread that moves them
 * calls it once for each step of the model. */
void grammar_compiler_begin_step(struct grammar_compiler *compiler);

enum grammar_syntax { SYNTAX_LARK, SYNTAX_JSON_SCHEMA };

/* Says why the source would not compile, in the library's words. STATUS_IO means that the server
 * is at fault. */
struct status grammar_check(struct grammar_compiler *compiler, enum grammar_syntax syntax,
                            const struct buffer *source);

/* With `after_reasoning`, the Lark grammar applies from </think> on, and the reply is free until
 * then, except that it cannot stop. The caller owns `*grammar`. */
struct status grammar_compile(struct grammar_compiler *compiler, const struct buffer *lark,
                              bool after_reasoning, struct grammar **grammar);

/* Accepts NULL. Matchers may outlive their grammar. */
void grammar_free(struct grammar *grammar);

#endif
