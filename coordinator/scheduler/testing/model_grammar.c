#include "coordinator/scheduler/testing/model_grammar.h"

#include "base/alloc.h"
#include "coordinator/scheduler/testing/model_worker.h"

struct matcher {
    struct grammar grammar;
    uint32_t hash;
};

struct matcher *matcher_create(struct grammar *grammar) {
    return duplicate(&(struct matcher){.grammar = *grammar}, 1, sizeof(struct matcher));
}

void matcher_free(struct matcher *matcher) {
    free(matcher);
}

/* The forbidden tokens are evenly spaced, which makes a mask quick to fill. */
static int32_t first_forbidden(const struct matcher *matcher) {
    return (int32_t)(matcher->hash % (uint32_t)matcher->grammar.forbidden_odds);
}

bool matcher_advance(struct matcher *matcher, int32_t token) {
    if (token % matcher->grammar.forbidden_odds == first_forbidden(matcher))
        return false;
    matcher->hash = model_hash(matcher->hash, token);
    return true;
}

int32_t matcher_mask_words(const struct matcher *matcher) {
    return matcher->grammar.mask_words;
}

void matcher_prefetch_mask(struct matcher *matcher) {
    (void)matcher;
}

bool matcher_has_quick_mask(struct matcher *matcher) {
    return matcher->hash % 3 != 0;
}

void matcher_fill_mask(struct matcher *matcher, uint32_t *mask) {
    int32_t odds = matcher->grammar.forbidden_odds;
    memset(mask, 0xFF, (size_t)matcher->grammar.mask_words * sizeof *mask);
    for (int32_t token = first_forbidden(matcher); odds > 1 && token < MODEL_VOCABULARY;
         token += odds)
        mask[token / MASK_WORD_BITS] &= ~(UINT32_C(1) << token % MASK_WORD_BITS);
}
