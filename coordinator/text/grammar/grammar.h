/* Compiles grammars over a model's tokens. Each is compiled and followed in a process of its own.
 */
#ifndef COORDINATOR_TEXT_GRAMMAR_GRAMMAR_H
#define COORDINATOR_TEXT_GRAMMAR_GRAMMAR_H

#include "base/buffer.h"
#include "coordinator/text/grammar/matcher.h"
#include "coordinator/text/tokenizer/tokenizer.h"

/* This limits one schema or grammar of a client's. */
enum { MAX_SOURCE_BYTES = 256 << 10 };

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

/* Checks, and the compilation that follows them, share one process and its limits. This ends that
 * process unless a grammar has taken it over, so that the next check starts afresh. */
void grammar_compiler_reset(struct grammar_compiler *compiler);

/* Renews the time for which the matchers together may keep their thread waiting. That thread calls
 * it once for each step of the model. Until it first does, they may take any time. One grammar may
 * take this time only once in its life, and a little more for each token. */
void grammar_compiler_begin_step(struct grammar_compiler *compiler, int32_t patience_ms);

enum grammar_syntax { SYNTAX_LARK, SYNTAX_JSON_SCHEMA };

/* Says why the source would not compile, in the library's words. STATUS_IO means that the server
 * is at fault. */
struct status grammar_check(struct grammar_compiler *compiler, enum grammar_syntax syntax,
                            const struct buffer *source);

/* With `after_reasoning`, the Lark grammar applies from </think> on, and the reply is free until
 * then, except that it cannot stop. The caller owns `*grammar`. */
struct status grammar_compile(struct grammar_compiler *compiler, const struct buffer *lark,
                              bool after_reasoning, struct grammar **grammar);

/* Gives the memory that the grammar's process took to compile it, or 0 for NULL. */
size_t grammar_bytes(const struct grammar *grammar);

/* Accepts NULL. Matchers may outlive their grammar. */
void grammar_free(struct grammar *grammar);

#endif
