/* Builds a tokenizer's tables from tokenizer.json. */
#include <string.h>

#include "base/alloc.h"
#include "base/json_file.h"
#include "coordinator/text/tokenizer/tokenizer_settings.h"
#include "coordinator/text/tokenizer/tokenizer_tables.h"
#include "coordinator/text/tokenizer/unicode.h"
#include "proto/model/limits.h"

enum { MAX_SPELLING_BYTES = 8192, MAX_ADDED_TOKENS = 16384 };

/* The file spells bytes in GPT-2's alphabet: a visible Latin-1 character is itself, and the other
 * 68 bytes follow in order from U+0100. Returns -1 for a character outside it. */
static int32_t byte_spelt_as(uint32_t character) {
    if (character >= 0x100 && character <= 0x120)
        return (int32_t)character - 0x100;
    if (character >= 0x121 && character <= 0x142)
        return (int32_t)character - 0x121 + 0x7F;
    if (character == 0x143)
        return 0xAD;
    bool visible = (character > 0x20 && character < 0x7F) ||
                   (character > 0xA0 && character <= 0xFF && character != 0xAD);
    return visible ? (int32_t)character : -1;
}

struct spelt_bytes {
    char bytes[MAX_SPELLING_BYTES];
    size_t length;
};

/* Appends what `spelling` stands for. False if it leaves the alphabet or does not fit. */
static bool append_spelt(struct spelt_bytes *spelt, const char *spelling, size_t length) {
    for (size_t at = 0; at < length;) {
        uint32_t character;
        size_t used = utf8_decode(spelling + at, length - at, &character);
        int32_t byte = used > 0 ? byte_spelt_as(character) : -1;
        if (byte < 0 || spelt->length == sizeof spelt->bytes)
            return false;
        spelt->bytes[spelt->length++] = (char)byte;
        at += used;
    }
    return true;
}

static struct status read_token(struct vocabulary *vocabulary, const char *spelling, int32_t id) {
    size_t length = strlen(spelling);
    if (length > MAX_SPELLING_BYTES)
        return status_error(STATUS_UNSUPPORTED, "model.vocab: token %d is over %d bytes long", id,
                            MAX_SPELLING_BYTES);
    if (vocabulary->tokens[id].bytes != NULL)
        return status_error(STATUS_INVALID, "model.vocab: two tokens have id %d", id);
    struct spelt_bytes spelt;
    spelt.length = 0;
    if (append_spelt(&spelt, spelling, length)) {
        vocabulary_set(vocabulary, id, spelt.bytes, spelt.length);
        vocabulary_index(vocabulary, id);
    } else {
        /* No piece can spell it, so it serves only as an added token. */
        vocabulary_set(vocabulary, id, spelling, length);
    }
    return status_ok();
}

static struct status read_vocabulary(struct vocabulary *vocabulary, json_t *vocab) {
    json_int_t count = (json_int_t)json_object_size(vocab);
    const char *spelling;
    json_t *value;
    json_object_foreach(vocab, spelling, value) {
        json_int_t id = json_integer_value(value);
        if (!json_is_integer(value) || id < 0 || id >= count)
            return status_error(
                STATUS_INVALID,
                "model.vocab: ids must be whole numbers from 0 to %lld, unlike that of \"%s\"",
                count - 1, spelling);
        TRY(read_token(vocabulary, spelling, (int32_t)id));
    }
    return status_ok();
}

/* With a token for every byte, unk_token, fuse_unk and byte_fallback never come into play. */
static struct status find_byte_tokens(struct tokenizer *tokenizer) {
    for (int byte = 0; byte < 256; byte++) {
        char text = (char)byte;
        tokenizer->bpe.byte_tokens[byte] = vocabulary_find(&tokenizer->vocabulary, &text, 1);
        if (tokenizer->bpe.byte_tokens[byte] == TOKEN_NONE)
            return status_error(STATUS_UNSUPPORTED, "model.vocab has no token for byte 0x%02X",
                                byte);
    }
    return status_ok();
}

/* A merge is written "left right" or ["left", "right"]. */
static bool spell_merge(const json_t *merge, struct spelt_bytes *both, size_t *left_bytes) {
    const char *left = json_string_value(merge), *right = NULL;
    size_t left_length = 0;
    if (left != NULL) {
        left_length = strcspn(left, " ");
        right = left[left_length] == ' ' ? left + left_length + 1 : NULL;
    } else if (json_array_size(merge) == 2) {
        left = json_string_value(json_array_get(merge, 0));
        left_length = json_string_length(json_array_get(merge, 0));
        right = json_string_value(json_array_get(merge, 1));
    }
    both->length = 0;
    if (left == NULL || right == NULL || !append_spelt(both, left, left_length))
        return false;
    *left_bytes = both->length;
    return append_spelt(both, right, strlen(right));
}

static struct status read_merges(struct tokenizer *tokenizer, const json_t *merges) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    bpe_init(&tokenizer->bpe, json_array_size(merges));
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        struct spelt_bytes both;
        size_t cut;
        if (!spell_merge(json_array_get(merges, rank), &both, &cut))
            return status_error(STATUS_INVALID, "model.merges[%zu] is not a pair of tokens", rank);
        struct bpe_merge merge = {
            .left = vocabulary_find(vocabulary, both.bytes, cut),
            .right = vocabulary_find(vocabulary, both.bytes + cut, both.length - cut),
            .merged = vocabulary_find(vocabulary, both.bytes, both.length),
            .rank = (int32_t)rank,
        };
        if (merge.left == TOKEN_NONE || merge.right == TOKEN_NONE || merge.merged == TOKEN_NONE)
            return status_error(STATUS_INVALID,
                                "model.merges[%zu] needs a token that model.vocab lacks", rank);
        bpe_add(&tokenizer->bpe, merge);
    }
    return status_ok();
}

static struct status read_added_token(struct tokenizer *tokenizer, const json_t *entry,
                                      const json_t *vocab) {
    static const char *const refused[] = {"lstrip", "rstrip", "single_word"};
    const json_t *content = json_object_get(entry, "content");
    const char *text = json_string_value(content);
    if (text == NULL || text[0] == '\0' || strlen(text) != json_string_length(content))
        return status_error(STATUS_INVALID, "content must be text, not empty and without NULs");
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++)
        if (json_is_true(json_object_get(entry, refused[i])))
            return status_error(STATUS_UNSUPPORTED, "%s is not supported: it must be false",
                                refused[i]);
    if (added_set_find(&tokenizer->added, text) != TOKEN_NONE ||
        added_set_find(&tokenizer->added_normalized, text) != TOKEN_NONE)
        return status_error(STATUS_INVALID, "\"%s\" is listed twice", text);

    /* `tokenizers` numbers added tokens by this rule, whatever ids the file states. */
    const json_t *known = json_object_get(vocab, text), *stated = json_object_get(entry, "id");
    int32_t id = known != NULL ? (int32_t)json_integer_value(known) : tokenizer->vocabulary.count;
    if (!json_is_integer(stated) || json_integer_value(stated) != id)
        return status_error(STATUS_INVALID, "id must be %d for \"%s\"", id, text);

    if (known == NULL)
        vocabulary_set(&tokenizer->vocabulary, id, text, strlen(text));
    tokenizer->vocabulary.tokens[id].added = true;
    tokenizer->vocabulary.tokens[id].special = json_is_true(json_object_get(entry, "special"));
    bool normalized = json_is_true(json_object_get(entry, "normalized"));
    added_set_add(normalized ? &tokenizer->added_normalized : &tokenizer->added, text, id);
    return status_ok();
}

static struct status read_tables(struct tokenizer *tokenizer, const json_t *root) {
    const json_t *model = json_object_get(root, "model");
    const json_t *merges = json_object_get(model, "merges");
    const json_t *added = json_object_get(root, "added_tokens");
    json_t *vocab = json_object_get(model, "vocab");
    if (!json_is_object(vocab))
        return status_error(STATUS_INVALID, "model.vocab must be an object");
    if (!json_is_array(merges))
        return status_error(STATUS_INVALID, "model.merges must be an array");
    if (added != NULL && !json_is_array(added))
        return status_error(STATUS_INVALID, "added_tokens must be an array");
    if (json_object_size(vocab) > MAX_VOCABULARY || json_array_size(added) > MAX_ADDED_TOKENS)
        return status_error(STATUS_UNSUPPORTED,
                            "the limit is %d tokens in model.vocab and %d in added_tokens",
                            MAX_VOCABULARY, MAX_ADDED_TOKENS);

    vocabulary_init(&tokenizer->vocabulary, json_object_size(vocab) + json_array_size(added));
    TRY(read_vocabulary(&tokenizer->vocabulary, vocab));
    TRY(find_byte_tokens(tokenizer));
    TRY(read_merges(tokenizer, merges));
    for (size_t i = 0; i < json_array_size(added); i++)
        TRY(status_within(read_added_token(tokenizer, json_array_get(added, i), vocab),
                          "added_tokens[%zu]", i));
    return status_ok();
}

static struct status read_tokenizer(struct tokenizer *tokenizer, const json_t *root) {
    struct tokenizer_settings settings;
    TRY(tokenizer_settings_read(root, &settings));
    tokenizer->ignore_merges = settings.ignore_merges;
    TRY(status_within(splitter_create(settings.split_pattern, &tokenizer->splitter),
                      "pre_tokenizer pattern"));
    return read_tables(tokenizer, root);
}

struct status tokenizer_load(const char *model_dir, struct tokenizer **tokenizer) {
    *tokenizer = NULL;
    json_t *root;
    TRY(json_file_read(model_dir, "tokenizer.json", &root));
    struct tokenizer *loaded = allocate(1, sizeof *loaded);
    struct status status = read_tokenizer(loaded, root);
    json_decref(root);
    if (failed(status)) {
        tokenizer_free(loaded);
        return status_within(status, "%s/tokenizer.json", model_dir);
    }
    *tokenizer = loaded;
    return status_ok();
}

void tokenizer_free(struct tokenizer *tokenizer) {
    if (tokenizer == NULL)
        return;
    added_set_free(&tokenizer->added);
    added_set_free(&tokenizer->added_normalized);
    splitter_free(tokenizer->splitter);
    vocabulary_free(&tokenizer->vocabulary);
    bpe_free(&tokenizer->bpe);
    free(tokenizer);
}
