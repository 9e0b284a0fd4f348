#include "coordinator/text/tokenizer/tokenizer.h"

#include <jansson.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "coordinator/text/tokenizer/splitter.h"

/* A byte's id is its value. No merge makes XYZ. */
enum { AA = 256, BC, AB, SPACE_A, XYZ, USER, USER_LONG, THINK, TOKEN_COUNT };

static json_t *byte_vocab(void) {
    json_t *vocab = json_object();
    for (int byte = 0, hidden = 0; byte < 256; byte++) {
        bool visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
        int code = visible ? byte : 256 + hidden++;
        char one[] = {(char)code, 0},
             two[] = {(char)(0xC0 | code >> 6), (char)(0x80 | (code & 63)), 0};
        json_object_set_new(vocab, code < 0x80 ? one : two, json_integer(byte));
    }
    return vocab;
}

/* Reads JSON that is written with single quotes. */
static json_t *parse(const char *quoted) {
    char text[1024] = {0};
    assert_true(strlen(quoted) < sizeof text);
    for (size_t i = 0; quoted[i] != '\0'; i++)
        text[i] = (char)(quoted[i] == '\'' ? '"' : quoted[i]);
    json_t *value = json_loads(text, JSON_DECODE_ANY, NULL);
    assert_non_null(value);
    return value;
}

/* Sets the value at a path such as "added_tokens/0/id", or with NULL removes it. */
static void put(json_t *root, const char *path, json_t *value) {
    char key[64] = {0};
    size_t length = strcspn(path, "/");
    memcpy(key, path, length);
    size_t index = strtoul(key, NULL, 10);
    if (path[length] == '/')
        put(json_is_array(root) ? json_array_get(root, index) : json_object_get(root, key),
            path + length + 1, value);
    else if (json_is_array(root))
        assert_int_equal(json_array_set_new(root, index, value), 0);
    else
        assert_int_equal(value ? json_object_set_new(root, key, value) : json_object_del(root, key),
                         0);
}

static json_t *small_tokenizer(void) {
    json_t *root =
        parse("{'model': {'type': 'BPE', 'ignore_merges': true,"
              "  'vocab': {'aa': 256, 'bc': 257, 'ab': 258, '\u0120a': 259, 'xyz': 260},"
              "  'merges': ['a a', ['b', 'c'], 'a b', '\u0120 a']},"
              " 'added_tokens': [{'id': 261, 'content': '<u>', 'special': true},"
              "  {'id': 262, 'content': '<u>!', 'special': true}, {'id': 263, 'content': '<t>'}],"
              " 'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': ["
              "  {'type': 'Split', 'pattern': {}, 'behavior': 'Isolated'},"
              "  {'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false}]}}");
    put(root, "pre_tokenizer/pretokenizers/0/pattern/Regex", json_string(GLM_PATTERN));
    json_t *bytes = byte_vocab();
    json_object_update(json_object_get(json_object_get(root, "model"), "vocab"), bytes);
    json_decref(bytes);
    return root;
}

/* Loads the small tokenizer with one value changed. */
static struct status load_with(const char *path, const char *value, struct tokenizer **tokenizer) {
    json_t *root = small_tokenizer();
    put(root, path, value != NULL ? parse(value) : NULL);
    assert_int_equal(json_dump_file(root, "tokenizer.json", 0), 0);
    json_decref(root);
    struct status status = tokenizer_load(".", tokenizer);
    unlink("tokenizer.json");
    return status;
}

static int set_up(void **state) {
    const char *scratch = getenv("TEST_TMPDIR");
    if (scratch == NULL || chdir(scratch) != 0)
        return -1;
    return failed(load_with("normalizer", "null", (struct tokenizer **)state)) ? -1 : 0;
}

static int tear_down(void **state) {
    tokenizer_free(*state);
    return 0;
}

static void expect_ids(const struct tokenizer *tokenizer, enum added_tokens added, const char *text,
                       size_t length, const int32_t *ids, size_t ids_bytes) {
    struct token_list tokens = {0};
    assert_int_equal(tokenizer_encode(tokenizer, text, length, added, &tokens).code, STATUS_OK);
    assert_int_equal(tokens.count, ids_bytes / sizeof *ids);
    assert_memory_equal(tokens.ids, ids, ids_bytes);
    free(tokens.ids);
}

#define EXPECT_IDS(tokenizer, added, text, ...)                                                    \
    expect_ids(tokenizer, ADDED_TOKENS_##added, text, sizeof(text) - 1, (int32_t[]){__VA_ARGS__},  \
               sizeof((int32_t[]){__VA_ARGS__}))

static void merges_the_lowest_rank_then_the_leftmost(void **state) {
    EXPECT_IDS(*state, RECOGNISED, "abc", 'a', BC);
    EXPECT_IDS(*state, RECOGNISED, "aaa", AA, 'a');
    EXPECT_IDS(*state, RECOGNISED, "ab a\0\xC3\xA9", AB, SPACE_A, 0, 0xC3, 0xA9);
}

static void ignore_merges_emits_whole_pieces(void **state) {
    EXPECT_IDS(*state, RECOGNISED, "xyz", XYZ);
    EXPECT_IDS(*state, RECOGNISED, "xyzz", 'x', 'y', 'z', 'z');
    struct tokenizer *merging = NULL;
    assert_int_equal(load_with("model/ignore_merges", NULL, &merging).code, STATUS_OK);
    EXPECT_IDS(merging, RECOGNISED, "xyz", 'x', 'y', 'z');
    tokenizer_free(merging);
}

static void added_tokens_are_cut_out_or_left(void **state) {
    EXPECT_IDS(*state, RECOGNISED, "a<u>a<u>!<t><u", 'a', USER, 'a', USER_LONG, THINK, '<', 'u');
    EXPECT_IDS(*state, AS_TEXT, "<u><t>", '<', 'u', '>', '<', 't', '>');
}

static void tokens_are_found_by_id_and_by_text(void **state) {
    assert_int_equal(tokenizer_count(*state), TOKEN_COUNT);
    struct token token = tokenizer_token(*state, SPACE_A);
    assert_int_equal(token.length, 2);
    assert_memory_equal(token.bytes, " a", 2);
    assert_false(token.special);
    assert_true(tokenizer_token(*state, USER).special);
    assert_false(tokenizer_token(*state, THINK).special);
    assert_int_equal(tokenizer_find(*state, " a"), SPACE_A);
    assert_int_equal(tokenizer_find(*state, "<u>"), USER);
    assert_int_equal(tokenizer_find(*state, "<u>?"), TOKEN_NONE);
    assert_int_equal(tokenizer_find(*state, ""), TOKEN_NONE);
}

static void invalid_utf8_is_refused_and_appends_nothing(void **state) {
    static const char *const texts[] = {
        "ab\x80",
        "ab\xC3",
        "ab\xC3(",
        "ab\xC0\xAF",
        "ab\xE0\x9F\xBF",
        "ab\xED\xA0\x80",
        "ab\xF4\x90\x80\x80",
        "ab\xF8\x90\x80\x80",
    };
    struct token_list tokens = {0};
    assert_false(failed(tokenizer_encode(*state, "a", 1, ADDED_TOKENS_AS_TEXT, &tokens)));
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        struct status status =
            tokenizer_encode(*state, texts[i], strlen(texts[i]), ADDED_TOKENS_AS_TEXT, &tokens);
        assert_int_equal(status.code, STATUS_INVALID);
        assert_non_null(strstr(status.message, "UTF-8 at byte 2"));
    }
    assert_false(failed(tokenizer_encode(*state, "b", 1, ADDED_TOKENS_AS_TEXT, &tokens)));
    assert_int_equal(tokens.count, 2);
    assert_memory_equal(tokens.ids, ((int32_t[]){'a', 'b'}), 2 * sizeof(int32_t));
    free(tokens.ids);
}

static void text_over_the_limit_is_refused(void **state) {
    char *text = allocate(MAX_TEXT_BYTES + 1, 1);
    struct token_list tokens = {0};
    struct status status =
        tokenizer_encode(*state, text, MAX_TEXT_BYTES + 1, ADDED_TOKENS_AS_TEXT, &tokens);
    assert_int_equal(status.code, STATUS_EXHAUSTED);
    free(text);
}

struct long_word {
    const struct tokenizer *tokenizer;
    size_t length;
    struct token_list tokens;
};

static void *encode_long_word(void *argument) {
    struct long_word *word = argument;
    char *text = memset(allocate(word->length, 1), 'a', word->length);
    tokenizer_encode(word->tokenizer, text, word->length, ADDED_TOKENS_RECOGNISED, &word->tokens);
    free(text);
    return NULL;
}

/* Quadratic merging would run into the test's time-out. */
static void threads_encode_megabyte_words_at_once(void **state) {
    enum { THREADS = 3 };
    pthread_t threads[THREADS];
    struct long_word words[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        words[i] = (struct long_word){.tokenizer = *state, .length = 1000000 + 2 * i};
        assert_int_equal(pthread_create(&threads[i], NULL, encode_long_word, &words[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(words[i].tokens.count, words[i].length / 2);
        for (int32_t at = 0; at < words[i].tokens.count; at++)
            assert_int_equal(words[i].tokens.ids[at], AA);
        free(words[i].tokens.ids);
    }
}

static const struct {
    const char *path, *value, *named;
} BAD_FILES[] = {
    {"model", NULL, "model is missing"},
    {"model/type", "'Unigram'", "model.type"},
    {"model/dropout", "0.1", "dropout"},
    {"model/continuing_subword_prefix", "'##'", "continuing_subword_prefix"},
    {"model/end_of_word_suffix", "'</w>'", "end_of_word_suffix"},
    {"model/vocab", "[]", "model.vocab must"},
    {"model/vocab", "{'a': 0}", "byte 0x00"},
    {"model/vocab/aa", "257", "two tokens have id 257"},
    {"model/vocab/aa", "261", "\"aa\""},
    {"model/vocab/aa", "-1", "\"aa\""},
    {"model/vocab/aa", "'1'", "\"aa\""},
    {"model/merges", NULL, "model.merges must"},
    {"model/merges/1", "'bc'", "merges[1] is not"},
    {"model/merges/1", "'a b c'", "merges[1] is not"},
    {"model/merges/1", "['b', 3]", "merges[1] is not"},
    {"model/merges/1", "'c b'", "merges[1] needs"},
    {"normalizer", "{'type': 'NFC'}", "normalizer"},
    {"version", "'3.0'", "format version 3.0"},
    {"version", "'2.0'", "byte_level"},
    {"decoder", "{'type': 'Metaspace'}", "decoder"},
    {"post_processor", "{'type': 'Sequence', 'processors': [{'type': 'BertProcessing'}]}",
     "post_processor"},
    {"post_processor",
     "{'type': 'TemplateProcessing', 'single': [{'SpecialToken': {}}, {'Sequence': {}}]}",
     "post_processor"},
    {"pre_tokenizer", NULL, "pre_tokenizer"},
    {"pre_tokenizer/pretokenizers/0/type", "'Digits'", "pre_tokenizer"},
    {"pre_tokenizer/pretokenizers/0/behavior", "'Removed'", "behavior"},
    {"pre_tokenizer/pretokenizers/0/invert", "true", "invert"},
    {"pre_tokenizer/pretokenizers/0/pattern", "{'String': ' '}", "pattern"},
    {"pre_tokenizer/pretokenizers/0/pattern/Regex", "'(a+)+b'", "(a+)+b"},
    {"pre_tokenizer/pretokenizers/1/add_prefix_space", "true", "add_prefix_space"},
    {"pre_tokenizer/pretokenizers/1/use_regex", "true", "use_regex"},
    {"added_tokens", "{}", "added_tokens must"},
    {"added_tokens/1/lstrip", "true", "added_tokens[1]: lstrip"},
    {"added_tokens/1/rstrip", "true", "rstrip"},
    {"added_tokens/1/single_word", "true", "single_word"},
    {"added_tokens/1/content", "''", "content"},
    {"added_tokens/1/content", "'<u>'", "twice"},
    {"added_tokens/1/id", "300", "id must be 262"},
};

static void bad_files_are_refused_by_name(void **state) {
    (void)state;
    struct tokenizer *tokenizer = NULL;
    for (size_t i = 0; i < sizeof BAD_FILES / sizeof *BAD_FILES; i++) {
        struct status status = load_with(BAD_FILES[i].path, BAD_FILES[i].value, &tokenizer);
        if (!strstr(status.message, "tokenizer.json") ||
            !strstr(status.message, BAD_FILES[i].named))
            fail_msg("changing %s gave \"%s\"", BAD_FILES[i].path, status.message);
        assert_null(tokenizer);
    }
    assert_int_equal(tokenizer_load(".", &tokenizer).code, STATUS_IO);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_the_lowest_rank_then_the_leftmost),
        cmocka_unit_test(ignore_merges_emits_whole_pieces),
        cmocka_unit_test(added_tokens_are_cut_out_or_left),
        cmocka_unit_test(tokens_are_found_by_id_and_by_text),
        cmocka_unit_test(invalid_utf8_is_refused_and_appends_nothing),
        cmocka_unit_test(text_over_the_limit_is_refused),
        cmocka_unit_test(threads_encode_megabyte_words_at_once),
        cmocka_unit_test(bad_files_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
