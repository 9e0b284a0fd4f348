/* Lets tests/test_tokenizer.py compare the tokenizer with Hugging Face's. Standard input is a JSON
 * array of texts, and standard output a JSON array with a result for each.
 *
 *     tokenizer_probe encode MODEL_DIR         ids; the time taken goes to standard error
 *     tokenizer_probe encode-plain MODEL_DIR   the same, with added tokens left as text
 *     tokenizer_probe split PATTERN            pieces
 *     tokenizer_probe tokens MODEL_DIR         no input; every token as [bytes, special] */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "coordinator/text/tokenizer/splitter.h"
#include "coordinator/text/tokenizer/tokenizer.h"

static struct status encode(const struct tokenizer *tokenizer, const json_t *text,
                            enum added_tokens added, json_t *results) {
    struct token_list tokens = {0};
    size_t length = json_string_length(text);
    int64_t start_us = monotonic_us();
    TRY(tokenizer_encode(tokenizer, json_string_value(text), length, added, &tokens));
    log_line("%zu bytes, %d tokens, %.1f ms", length, tokens.count,
             (double)(monotonic_us() - start_us) / 1000);
    json_t *ids = json_array();
    for (int32_t i = 0; i < tokens.count; i++)
        json_array_append_new(ids, json_integer(tokens.ids[i]));
    json_array_append_new(results, ids);
    free(tokens.ids);
    return status_ok();
}

static void list_tokens(const struct tokenizer *tokenizer, json_t *results) {
    for (int32_t id = 0; id < tokenizer_count(tokenizer); id++) {
        struct token token = tokenizer_token(tokenizer, id);
        json_t *bytes = json_array();
        for (size_t i = 0; i < token.length; i++)
            json_array_append_new(bytes, json_integer((uint8_t)token.bytes[i]));
        json_array_append_new(results, json_pack("[ob]", bytes, token.special));
    }
}

static struct status run_tokenizer(const char *command, const char *model_dir, const json_t *texts,
                                   json_t *results) {
    struct tokenizer *tokenizer;
    TRY(tokenizer_load(model_dir, &tokenizer));
    if (strcmp(command, "tokens") == 0)
        list_tokens(tokenizer, results);
    enum added_tokens added =
        strcmp(command, "encode-plain") == 0 ? ADDED_TOKENS_AS_TEXT : ADDED_TOKENS_RECOGNISED;
    struct status status = status_ok();
    for (size_t i = 0; i < json_array_size(texts) && !failed(status); i++)
        status = encode(tokenizer, json_array_get(texts, i), added, results);
    tokenizer_free(tokenizer);
    return status;
}

static void keep_piece(void *pieces, const char *piece, size_t length) {
    json_array_append_new(pieces, json_stringn(piece, length));
}

static struct status run_splitter(const char *pattern, const json_t *texts, json_t *results) {
    struct splitter *splitter;
    TRY(splitter_create(pattern, &splitter));
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const json_t *text = json_array_get(texts, i);
        json_t *pieces = json_array();
        splitter_split(splitter, json_string_value(text), json_string_length(text), keep_piece,
                       pieces);
        json_array_append_new(results, pieces);
    }
    splitter_free(splitter);
    return status_ok();
}

int main(int argc, char **argv) {
    if (argc != 3) {
        log_line("usage: encode|encode-plain|tokens MODEL_DIR, or split PATTERN");
        return 2;
    }
    json_t *texts =
        strcmp(argv[1], "tokens") == 0 ? json_array() : json_loadf(stdin, JSON_ALLOW_NUL, NULL);
    json_t *results = json_array();
    struct status status;
    if (!json_is_array(texts))
        status = status_error(STATUS_INVALID, "standard input must be a JSON array of texts");
    else if (strcmp(argv[1], "split") == 0)
        status = run_splitter(argv[2], texts, results);
    else
        status = run_tokenizer(argv[1], argv[2], texts, results);
    if (failed(status))
        log_line("%s", status.message);
    else
        json_dumpf(results, stdout, JSON_COMPACT);
    json_decref(texts);
    json_decref(results);
    return failed(status);
}
