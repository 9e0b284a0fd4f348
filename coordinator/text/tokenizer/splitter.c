/* PCRE2 never sees the text itself, but one Latin-1 stand-in a character, of the same class by
 * our own tables. Its Unicode version differs from machine to machine, and its \s takes in U+180E;
 * on the stand-ins every version agrees, and there is no UTF-8 to validate at each match. */
#include "coordinator/text/tokenizer/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "base/alloc.h"
#include "coordinator/text/tokenizer/unicode.h"

/* Both match at every position. Both backtrack only within a run of spaces, which they use up in
 * at most three matches. */
const char GLM_PATTERN[] = "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}"
                           "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";
const char GPT2_PATTERN[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+"
                            "| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

struct splitter {
    pcre2_code *code;
    pcre2_match_context *limits;
};

struct status splitter_create(const char *pattern, struct splitter **splitter) {
    if (strcmp(pattern, GLM_PATTERN) != 0 && strcmp(pattern, GPT2_PATTERN) != 0)
        return status_error(STATUS_UNSUPPORTED, "only GLM's and GPT-2's are supported, not %s",
                            pattern);
    int error;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     PCRE2_UCP | PCRE2_ANCHORED, &error, &offset, NULL);
    if (code == NULL)
        return status_error(STATUS_UNSUPPORTED,
                            "PCRE2 gave error %d; it must be built with Unicode support", error);
    /* Without a JIT, matching is slower and gives the same pieces. */
    (void)pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);

    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    INVARIANT(limits != NULL);
    /* Backtracking counts a step a space, so the default limit would fail on a long run. */
    pcre2_set_match_limit(limits, UINT32_MAX);

    *splitter = allocate(1, sizeof **splitter);
    **splitter = (struct splitter){code, limits};
    return status_ok();
}

void splitter_free(struct splitter *splitter) {
    if (splitter == NULL)
        return;
    pcre2_code_free(splitter->code);
    pcre2_match_context_free(splitter->limits);
    free(splitter);
}

static uint8_t stand_in(uint32_t code_point) {
    enum { LONG_S = 0x17F };
    static const uint8_t of_class[] = {
        [CHARACTER_LETTER] = 0xE9, /* e with an acute accent */
        [CHARACTER_NUMBER] = 0xB2, /* superscript two */
        [CHARACTER_SPACE] = 0xA0,  /* no-break space */
        [CHARACTER_OTHER] = 0xA9,  /* copyright sign */
    };
    if (code_point < 0x80)
        return (uint8_t)code_point;
    /* Like a capital S, a long s matches 's only where case is ignored. */
    return code_point == LONG_S ? 'S' : of_class[unicode_class(code_point)];
}

static size_t write_stand_ins(const char *text, size_t length, uint8_t *stand_ins) {
    size_t count = 0;
    for (size_t at = 0; at < length;) {
        uint32_t code_point;
        size_t used = utf8_decode(text + at, length - at, &code_point);
        INVARIANT(used > 0);
        stand_ins[count++] = stand_in(code_point);
        at += used;
    }
    return count;
}

static size_t bytes_of_characters(const char *text, size_t characters) {
    size_t length = 0;
    for (size_t i = 0; i < characters; i++) {
        uint8_t lead = (uint8_t)text[length];
        length += 1U + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
    }
    return length;
}

void splitter_split(const struct splitter *splitter, const char *text, size_t length,
                    piece_visitor *visit, void *context) {
    uint8_t *stand_ins = allocate(length, 1);
    size_t count = write_stand_ins(text, length, stand_ins);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    INVARIANT(match != NULL);
    for (size_t at = 0; at < count;) {
        int found = pcre2_match(splitter->code, stand_ins, count, at, 0, match, splitter->limits);
        INVARIANT(found == 1);
        size_t end = pcre2_get_ovector_pointer(match)[1];
        size_t piece_bytes = bytes_of_characters(text, end - at);
        visit(context, text, piece_bytes);
        text += piece_bytes;
        at = end;
    }
    pcre2_match_data_free(match);
    free(stand_ins);
}
