#include "coordinator/engine/model.h"

#include "base/alloc.h"
#include "base/json_file.h"
#include "coordinator/engine/request.h"
#include "proto/model/model_folder.h"
#include "proto/model/real_shape.h"

static struct status read_stop_tokens(const json_t *object, struct model *model) {
    const json_t *value = json_object_get(object, "eos_token_id");
    if (value == NULL || json_is_null(value))
        return status_ok();
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    if (count > MAX_STOP_TOKENS)
        return status_error(STATUS_UNSUPPORTED, "eos_token_id has more than %d entries",
                            MAX_STOP_TOKENS);
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_is_array(value) ? json_array_get(value, i) : value;
        json_int_t id = json_is_integer(entry) ? json_integer_value(entry) : -1;
        if (id < 0 || id >= model->shape.vocabulary)
            return status_error(
                STATUS_INVALID,
                "eos_token_id must hold whole numbers below %d, without quotes or a decimal point",
                model->shape.vocabulary);
        model->stop_tokens[i] = (int32_t)id;
        model->stop_token_count = (int32_t)i + 1;
    }
    return status_ok();
}

static struct status read_number(const json_t *object, const char *name, double most,
                                 double *number) {
    const json_t *value = json_object_get(object, name);
    if (value == NULL || json_is_null(value))
        return status_ok();
    *number = json_number_value(value);
    if (!json_is_number(value) || *number < 0 || *number > most)
        return status_error(STATUS_INVALID, "%s must be a number from 0 to %g", name, most);
    return status_ok();
}

/* What `object` says replaces what was known. */
static struct status read_defaults(const json_t *object, struct model *model) {
    TRY(read_stop_tokens(object, model));
    TRY(read_number(object, "temperature", MAX_TEMPERATURE, &model->temperature));
    return read_number(object, "top_p", 1, &model->top_p);
}

static struct status read_defaults_file(const char *name, struct model *model) {
    if (!file_exists(model->dir, name))
        return status_ok();
    json_t *file;
    TRY(json_file_read(model->dir, name, &file));
    struct status status = read_defaults(file, model);
    if (!failed(status))
        status = read_defaults(json_object_get(file, "text_config"), model);
    json_decref(file);
    return status_within(status, "%s/%s", model->dir, name);
}

struct status model_read_defaults(struct model *model) {
    TRY(read_defaults_file("config.json", model));
    return read_defaults_file("generation_config.json", model);
}

/* Puts the markers that end a turn after the listed stop tokens. Without a list, they take its
 * place. */
static void add_turn_ends(struct model *model) {
    static const char *const texts[] = {"<|endoftext|>", "<|user|>", "<|observation|>"};
    int32_t count = model->stop_token_count;
    for (size_t i = 0; i < sizeof texts / sizeof *texts && count < MAX_STOP_TOKENS; i++) {
        int32_t id = tokenizer_find(model->tokenizer, texts[i]), at = 0;
        while (at < count && model->stop_tokens[at] != id)
            at++;
        if (id != TOKEN_NONE && at == count)
            model->stop_tokens[count++] = id;
    }
    model->turn_end_count = count;
    if (model->stop_token_count == 0)
        model->stop_token_count = count;
}

struct status model_read_text(struct model *model) {
    TRY(tokenizer_load(model->dir, &model->tokenizer));
    int32_t tokens = tokenizer_count(model->tokenizer);
    if (tokens > model->shape.vocabulary)
        return status_error(STATUS_INVALID,
                            "%s: tokenizer.json has %d tokens, but config.json's vocab_size is %d",
                            model->dir, tokens, model->shape.vocabulary);
    TRY(model_read_defaults(model));
    add_turn_ends(model);
    model->grammar_compiler =
        grammar_compiler_create(model->tokenizer, model->stop_tokens, model->turn_end_count);
    return status_ok();
}

struct status model_open_shape(const char *given, struct model *model) {
    *model = (struct model){.temperature = 1, .top_p = 1};
    model->blindness = status_error(STATUS_UNSUPPORTED, "it runs with --vision off");
    struct model_folder folder;
    TRY(model_folder_find(given, &folder));
    model->dir = duplicate(folder.dir, strlen(folder.dir) + 1, 1);
    model->name = duplicate(folder.name, strlen(folder.name) + 1, 1);
    struct status status = shape_read(model->dir, &model->shape);
    if (failed(status))
        model_close(model);
    return status;
}

struct status model_open_random(const char *given, int32_t layers, struct model *model) {
    if (given != NULL)
        TRY(model_open_shape(given, model));
    else
        *model = (struct model){.name = duplicate(REAL_MODEL_NAME, sizeof REAL_MODEL_NAME, 1),
                                .shape = real_shape(REAL_LAYERS, REAL_DENSE_LAYERS)};
    int32_t all_layers = model->shape.layers;
    if (layers > all_layers) {
        model_close(model);
        return status_error(STATUS_INVALID, "--layers %d is more than the model's %d", layers,
                            all_layers);
    }
    model->shape.layers = layers > 0 ? layers : all_layers;
    model->shape.vision = (struct vision_shape){0};
    model->blindness = status_error(STATUS_UNSUPPORTED, "its weights are random");
    model->has_random_weights = true;
    /* These are the real model's defaults, so that sampling costs what it would there. */
    model->temperature = 1;
    model->top_p = 0.95;
    return status_ok();
}

void model_open_vision(struct model *model, float norm_eps) {
    struct processor_config config;
    model->blindness = vision_read(model->dir, &(struct vision_shape){0});
    if (!failed(model->blindness))
        model->blindness = processor_config_read(model->dir, &config);
    if (!failed(model->blindness))
        model->image_processor = processor_create(&config, norm_eps);
}

void model_close(struct model *model) {
    processor_free(model->image_processor);
    grammar_compiler_free(model->grammar_compiler);
    tokenizer_free(model->tokenizer);
    free(model->dir);
    free(model->name);
}

struct token model_token(const struct model *model, int32_t id) {
    if (model->tokenizer == NULL || id >= tokenizer_count(model->tokenizer))
        return (struct token){.bytes = ""};
    return tokenizer_token(model->tokenizer, id);
}
