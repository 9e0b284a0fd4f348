/* A matcher follows one reply through a grammar, token by token. It only moves forward, because
 * llguidance's rollback can leave a stale mask behind. matcher.c implements it, and the scheduler's
 * simulation has a small one of its own. */
#ifndef COORDINATOR_TEXT_GRAMMAR_MATCHER_H
#define COORDINATOR_TEXT_GRAMMAR_MATCHER_H

#include <stdint.h>

#include "base/status.h"

struct grammar;
struct matcher;

struct matcher *matcher_create(struct grammar *grammar);

/* Accepts NULL. */
void matcher_free(struct matcher *matcher);

/* Takes the token if it may come next, and otherwise stays where it is and returns false. */
bool matcher_advance(struct matcher *matcher, int32_t token);

/* A mask has a bit for each of the tokenizer's tokens: token t is bit t % 32 of word t / 32. */
int32_t matcher_mask_words(const struct matcher *matcher);

/* Has the next mask computed in the background, for matcher_fill_mask() to collect. */
void matcher_prefetch_mask(struct matcher *matcher);

/* Waits a moment for the next mask, and says whether matcher_fill_mask() would now be quick. The
 * moment is shared by all the matchers of a step. */
bool matcher_has_quick_mask(struct matcher *matcher);

/* Sets the bits of exactly the tokens that matcher_advance() would take. If the grammar has come
 * to a dead end or a limit, the matcher takes no more tokens, and the mask has every bit set. */
void matcher_fill_mask(struct matcher *matcher, uint32_t *mask);

/* Explains why the matcher did not take a token that its mask allowed. STATUS_ABORTED means that
 * the grammar is not at fault, so the request may be sent again. */
struct status matcher_failure(const struct matcher *matcher);

#endif
