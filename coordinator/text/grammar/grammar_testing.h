/* Helpers for the tests of grammars, over the demo model's tokenizer. */
#ifndef COORDINATOR_TEXT_GRAMMAR_GRAMMAR_TESTING_H
#define COORDINATOR_TEXT_GRAMMAR_GRAMMAR_TESTING_H

#include "base/testing.h"
#include "coordinator/text/grammar/constraint.h"

/* These two are a group's set-up and tear-down. */
int open_compiler(void **state);
int close_compiler(void **state);

/* Parses JSON that is written with single quotes. The caller owns the value. */
json_t *quoted_json(const char *text);

/* `*grammar` is NULL after a failure. */
struct status try_compile(struct constraint constraint, struct grammar **grammar);

/* Whether the text, followed by a stop token, is a whole reply. The letters of a marker stand for
 * its token. */
bool accepts(struct grammar *grammar, const char *text);

/* This one takes any bytes, and reads a marker's letters as it is told. */
bool accepts_bytes(struct grammar *grammar, const char *bytes, size_t length,
                   enum added_tokens added);

/* Each takes strings up to a NULL. */
void assert_accepts(struct grammar *grammar, ...) __attribute__((sentinel));
void assert_rejects(struct grammar *grammar, ...) __attribute__((sentinel));

/* Makes random replies of up to `tokens` under masks. At every position, the matcher must refuse
 * the markers and a sample of the tokens outside the mask, and take the chosen one: a reply is the
 * same with and without masks only if that holds. */
void assert_masks_agree(struct grammar *grammar, int32_t replies, int32_t tokens);

#endif
