/* The part of llguidance's C API that Lockstep calls. The wheel has no header, so the layouts here
 * follow the library's ABI at version 1.9. */
#ifndef COORDINATOR_TEXT_GRAMMAR_LLGUIDANCE_H
#define COORDINATOR_TEXT_GRAMMAR_LLGUIDANCE_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

struct llg_tokenizer;
struct llg_matcher;

/* A token whose bytes begin with this one matches no text. A grammar has to name it by its id. */
#define LLG_MARKER_PREFIX "\xFF"

struct llg_tokenizer_init {
    size_t struct_bytes;
    uint32_t token_count, first_stop_token;
    const uint32_t *token_lengths;
    const char *token_bytes, *tokenizer_json;
    bool tokenizes_strings;
    void (*tokenize)(void);
    bool tokenizes_greedily;
    const void *tokenize_context;
    const char *const *slices;
    const uint32_t *more_stop_tokens;
    uint32_t more_stop_token_count;
};

struct llg_matcher_init {
    const struct llg_tokenizer *tokenizer;
    uint32_t buffer_log_level, stderr_log_level;
    bool fast_forwards, backtracks;
    struct {
        size_t items_in_row;
        uint64_t initial_lexer_fuel, step_lexer_fuel;
        size_t step_items, lexer_states, grammar_symbols;
        bool precomputes_large_lexemes, verbose_errors;
    } limits;
};

/* Each member is the library's function of that name, less its `llg_`. */
struct llguidance {
    struct llg_tokenizer *(*new_tokenizer_v2)(const struct llg_tokenizer_init *init, char *error,
                                              size_t error_bytes);
    void (*free_tokenizer)(struct llg_tokenizer *tokenizer);
    void (*constraint_init_set_defaults)(struct llg_matcher_init *init,
                                         const struct llg_tokenizer *tokenizer);
    int32_t (*validate_grammar)(const struct llg_matcher_init *init, const char *syntax,
                                const char *source, char *error, size_t error_bytes);
    struct llg_matcher *(*new_matcher)(const struct llg_matcher_init *init, const char *syntax,
                                       const char *source);
    struct llg_matcher *(*clone_matcher)(const struct llg_matcher *matcher);
    const char *(*matcher_get_error)(struct llg_matcher *matcher);
    bool (*matcher_is_accepting)(struct llg_matcher *matcher);
    int32_t (*matcher_validate_tokens)(struct llg_matcher *matcher, const uint32_t *tokens,
                                       size_t count);
    int32_t (*matcher_consume_token)(struct llg_matcher *matcher, uint32_t token);
    int32_t (*matcher_compute_mask_into)(struct llg_matcher *matcher, uint32_t *mask,
                                         size_t mask_bytes);
};

/* Loads the file that $LOCKSTEP_LLGUIDANCE names, or else the package's libllguidance.so. The
 * library stays loaded until the process ends. */
struct status llguidance_load(struct llguidance *library);

#endif
