#include "coordinator/text/tokenizer/tokenizer_settings.h"

#include <string.h>

#include "coordinator/text/tokenizer/splitter.h"

static bool is_unset(const json_t *value) {
    return value == NULL || json_is_null(value);
}

static bool has_text(const json_t *object, const char *key, const char *text) {
    const char *value = json_string_value(json_object_get(object, key));
    return value != NULL && strcmp(value, text) == 0;
}

static bool has_type(const json_t *object, const char *type) {
    return has_text(object, "type", type);
}

static struct status refuse(const char *field, const char *remedy) {
    return status_error(STATUS_UNSUPPORTED, "%s is not supported: %s", field, remedy);
}

static struct status read_model(const json_t *model, struct tokenizer_settings *settings) {
    if (!json_is_object(model))
        return status_error(STATUS_INVALID, "model is missing");
    /* Early files, GPT-2's among them, give no type. */
    if (!is_unset(json_object_get(model, "type")) && !has_type(model, "BPE"))
        return refuse("this model.type", "it must be BPE");
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return refuse("model.dropout", "it must be null");
    if (json_string_length(json_object_get(model, "continuing_subword_prefix")) > 0)
        return refuse("model.continuing_subword_prefix", "it must be empty");
    if (json_string_length(json_object_get(model, "end_of_word_suffix")) > 0)
        return refuse("model.end_of_word_suffix", "it must be empty");
    settings->ignore_merges = json_is_true(json_object_get(model, "ignore_merges"));
    return status_ok();
}

static struct status read_split(const json_t *split, const char **pattern) {
    if (!is_unset(json_object_get(split, "behavior")) && !has_text(split, "behavior", "Isolated"))
        return refuse("this pre_tokenizer behavior", "it must be Isolated");
    if (json_is_true(json_object_get(split, "invert")))
        return refuse("pre_tokenizer invert", "it must be false");
    /* Format 2.0 names a syntax beside the pattern. Those that we accept mean the same in each. */
    const json_t *regex = json_object_get(json_object_get(split, "pattern"), "Regex");
    *pattern = json_string_value(json_is_object(regex) ? json_object_get(regex, "pattern") : regex);
    if (*pattern == NULL)
        return refuse("this pre_tokenizer pattern", "it must be a Regex");
    return status_ok();
}

static struct status read_pre_tokenizer(const json_t *pre_tokenizer, const char **pattern) {
    const json_t *split = NULL, *byte_level = pre_tokenizer;
    if (has_type(pre_tokenizer, "Sequence")) {
        const json_t *steps = json_object_get(pre_tokenizer, "pretokenizers");
        size_t count = json_array_size(steps);
        split = count == 2 ? json_array_get(steps, 0) : NULL;
        byte_level = count == 1 || count == 2 ? json_array_get(steps, count - 1) : NULL;
    }
    if (!has_type(byte_level, "ByteLevel") || (split != NULL && !has_type(split, "Split")))
        return refuse("this pre_tokenizer", "it must be ByteLevel, or Split and then ByteLevel");
    if (!json_is_false(json_object_get(byte_level, "add_prefix_space")))
        return refuse("pre_tokenizer add_prefix_space", "it must be false");
    bool splits_itself = !json_is_false(json_object_get(byte_level, "use_regex"));
    if (splits_itself == (split != NULL))
        return refuse("this pre_tokenizer use_regex", "it must be false after a Split, else true");
    *pattern = GPT2_PATTERN;
    return split != NULL ? read_split(split, pattern) : status_ok();
}

/* In format 2.0, the model turns bytes into its alphabet, and the pre-tokenizer only splits. */
static struct status read_bare_split(const json_t *root, const char **pattern) {
    if (!json_is_true(json_object_get(json_object_get(root, "model"), "byte_level")))
        return refuse("this model.byte_level", "it must be true");
    if (!is_unset(json_object_get(root, "piece_normalizer")))
        return refuse("a piece_normalizer", "it must be null");
    const json_t *split = json_object_get(root, "pre_tokenizer");
    const json_t *steps = json_object_get(split, "pretokenizers");
    if (has_type(split, "Sequence") && json_array_size(steps) == 1)
        split = json_array_get(steps, 0);
    if (!has_type(split, "Split"))
        return refuse("this pre_tokenizer", "it must be one Split");
    return read_split(split, pattern);
}

static bool step_adds_no_tokens(const json_t *step) {
    if (!has_type(step, "TemplateProcessing"))
        return is_unset(step) || has_type(step, "ByteLevel");
    const json_t *parts = json_object_get(step, "single");
    const json_t *first = json_array_get(parts, 0);
    return json_array_size(parts) == 1 &&
           (json_object_get(first, "Sequence") != NULL || has_text(first, "seq", "A"));
}

static bool adds_no_tokens(const json_t *post_processor) {
    if (!has_type(post_processor, "Sequence"))
        return step_adds_no_tokens(post_processor);
    const json_t *steps = json_object_get(post_processor, "processors");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (!step_adds_no_tokens(json_array_get(steps, i)))
            return false;
    return true;
}

static bool normalises_nothing(const json_t *normalizer) {
    return is_unset(normalizer) ||
           (has_type(normalizer, "Sequence") &&
            json_array_size(json_object_get(normalizer, "normalizers")) == 0);
}

static struct status check_format(const json_t *root) {
    const char *version = json_string_value(json_object_get(root, "version"));
    if (version == NULL || has_text(root, "version", "1.0") || has_text(root, "version", "2.0"))
        return status_ok();
    return status_error(STATUS_UNSUPPORTED,
                        "format version %.20s is not supported, only 1.0 and 2.0; use the file "
                        "that the model was published with",
                        version);
}

/* Calibration tools leave `truncation` and `padding` in the file. They are ignored, as transformers
 * ignores them unless its caller asks for either. */
struct status tokenizer_settings_read(const json_t *root, struct tokenizer_settings *settings) {
    TRY(check_format(root));
    TRY(read_model(json_object_get(root, "model"), settings));
    if (!normalises_nothing(json_object_get(root, "normalizer")))
        return refuse("a normalizer", "it must be null");
    if (!adds_no_tokens(json_object_get(root, "post_processor")))
        return refuse("this post_processor", "it must add no tokens");
    const json_t *decoder = json_object_get(root, "decoder");
    if (!is_unset(decoder) && !has_type(decoder, "ByteLevel"))
        return refuse("this decoder", "it must be ByteLevel");
    if (has_text(root, "version", "2.0"))
        return read_bare_split(root, &settings->split_pattern);
    return read_pre_tokenizer(json_object_get(root, "pre_tokenizer"), &settings->split_pattern);
}
