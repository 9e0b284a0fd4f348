#include "coordinator/text/grammar/grammar_testing.h"

#include "base/alloc.h"
#include "coordinator/text/json/json_parse.h"
#include "proto/model/limits.h"

enum { MARKERS = 36 }; /* They are the last tokens. */

static struct tokenizer *tokenizer;
static struct grammar_compiler *compiler;
static int32_t stop_tokens[2];

int open_compiler(void **state) {
    (void)state;
    assert_ok(tokenizer_load("deploy/demo", &tokenizer));
    stop_tokens[0] = tokenizer_find(tokenizer, "<|user|>");
    stop_tokens[1] = tokenizer_find(tokenizer, "<|observation|>");
    compiler = grammar_compiler_create(tokenizer, stop_tokens, COUNT_OF(stop_tokens));
    return 0;
}

int close_compiler(void **state) {
    (void)state;
    grammar_compiler_free(compiler);
    tokenizer_free(tokenizer);
    return 0;
}

json_t *quoted_json(const char *text) {
    char *copy = duplicate(text, strlen(text) + 1, 1);
    for (char *quote = copy; (quote = strchr(quote, '\'')) != NULL;)
        *quote = '"';
    json_t *value;
    assert_ok(json_parse(copy, strlen(copy), &value));
    free(copy);
    return value;
}

struct status try_compile(struct constraint constraint, struct grammar **grammar) {
    static const struct conversation no_tools;
    bool tools_at_fault;
    constraint.conversation = constraint.conversation != NULL ? constraint.conversation : &no_tools;
    *grammar = NULL;
    assert_true(constraint_applies(&constraint));
    return constraint_compile(compiler, &constraint, grammar, &tools_at_fault);
}

bool accepts_bytes(struct grammar *grammar, const char *bytes, size_t length,
                   enum added_tokens added) {
    struct token_list tokens = {0};
    assert_ok(tokenizer_encode(tokenizer, bytes, length, added, &tokens));
    token_list_append(&tokens, stop_tokens[1]);
    struct matcher *matcher = matcher_create(grammar);
    bool taken = true;
    for (int32_t i = 0; taken && i < tokens.count; i++)
        taken = matcher_advance(matcher, tokens.ids[i]);
    matcher_free(matcher);
    free(tokens.ids);
    return taken;
}

bool accepts(struct grammar *grammar, const char *text) {
    return accepts_bytes(grammar, text, strlen(text), ADDED_TOKENS_RECOGNISED);
}

static void assert_each(struct grammar *grammar, bool expected, va_list texts) {
    for (const char *text; (text = va_arg(texts, const char *)) != NULL;)
        if (accepts(grammar, text) != expected)
            fail_msg("the grammar %s %s", expected ? "rejects" : "accepts", text);
}

void assert_accepts(struct grammar *grammar, ...) {
    va_list texts;
    va_start(texts, grammar);
    assert_each(grammar, true, texts);
    va_end(texts);
}

void assert_rejects(struct grammar *grammar, ...) {
    va_list texts;
    va_start(texts, grammar);
    assert_each(grammar, false, texts);
    va_end(texts);
}

static bool allows(const uint32_t *mask, int32_t token) {
    return mask[token / MASK_WORD_BITS] >> token % MASK_WORD_BITS & 1;
}

/* Starting among the markers, which come last, half the time lets a walk get out of free text. */
static int32_t random_allowed(const uint32_t *mask, uint64_t *seed) {
    int32_t count = tokenizer_count(tokenizer);
    int32_t token = count - 1 - random_below(seed, random_below(seed, 2) == 0 ? 16 : count);
    while (!allows(mask, token))
        token = (token + 1) % count;
    return token;
}

void assert_masks_agree(struct grammar *grammar, int32_t replies, int32_t tokens) {
    for (uint64_t reply = 0, seed = 0; reply < (uint64_t)replies; reply++) {
        struct matcher *masked = matcher_create(grammar), *unmasked = matcher_create(grammar);
        uint32_t *mask = allocate((size_t)matcher_mask_words(masked), sizeof *mask);
        for (int32_t position = 0; position < tokens; position++) {
            if (position % 2 == 0)
                matcher_has_quick_mask(masked); /* This leaves a call open, as a rule. */
            matcher_fill_mask(masked, mask);
            for (int32_t count = tokenizer_count(tokenizer), token = count - 1; token >= 0;
                 token -= token > count - MARKERS ? 1 : 1 + random_below(&seed, 60))
                if (!allows(mask, token) && matcher_advance(unmasked, token))
                    fail_msg("token %d is taken at %d, but is not in the mask", token, position);
            int32_t token = random_allowed(mask, &seed);
            if (!matcher_advance(masked, token) || !matcher_advance(unmasked, token))
                fail_msg("token %d is in the mask at %d, but is not taken", token, position);
        }
        free(mask);
        matcher_free(masked);
        matcher_free(unmasked);
    }
}
