#include "proto/model/pack_check.h"

#include <dirent.h>
#include <linux/limits.h>
#include <string.h>

#include "base/json_file.h"
#include "proto/model/config_fields.h"

#define MODELOPT_FILE "hf_quant_config.json"

static const struct setting FP8_SETTINGS[] = {
    {"fmt", "\"e4m3\"", false},
    {"weight_block_size", "[128,128]", true},
    {0},
};

/* NZ5's tensors look like plain NVFP4's, but one code has another value. */
static const struct setting RECIPE_SETTINGS[] = {
    {"code_map", "\"e2m1\"", false},
    {"weight_scale_encoding", "\"csf_32x2_v1\"", false},
    {0},
};

/* `words` ends with NULL. */
static struct status check_choice(const json_t *object, const char *name,
                                  const char *const *words) {
    const json_t *value = json_object_get(object, name);
    char wanted[256] = "";
    for (size_t i = 0, at = 0; words[i] != NULL; i++) {
        if (is_word(value, words[i]))
            return status_ok();
        const char *joint = i == 0 ? "" : (words[i + 1] != NULL ? ", " : " or ");
        at += snprintf(wanted + at, sizeof wanted - at, "%s\"%s\"", joint, words[i]);
    }
    return refuse_field(name, value, wanted);
}

static bool is_given(const json_t *value) {
    return value != NULL && !json_is_null(value) &&
           !(json_is_object(value) && json_object_size(value) == 0);
}

static struct status check_recipe(const json_t *recipe) {
    static const char *const ALGORITHMS[] = {"NVFP4",     "W4A16_NVFP4",     "MXFP8",
                                             "FP8_PB_WO", "MIXED_PRECISION", NULL};
    TRY(check_choice(recipe, "quant_algo", ALGORITHMS));
    return check_settings(recipe, RECIPE_SETTINGS);
}

static struct status check_modelopt(const json_t *block) {
    TRY(check_recipe(block));
    const char *module = NULL;
    json_t *recipe = NULL;
    json_object_foreach(json_object_get(block, "quantized_layers"), module, recipe) {
        TRY(status_within(check_recipe(recipe), "quantized_layers: %s", module));
    }
    return status_ok();
}

static struct status check_scheme(const json_t *scheme) {
    static const char *const FORMATS[] = {"nvfp4-pack-quantized",
                                          "mxfp8-quantized",
                                          "float-quantized",
                                          "naive-quantized",
                                          "mixed-precision",
                                          "dense",
                                          NULL};
    if (is_given(json_object_get(scheme, "format")))
        TRY(check_choice(scheme, "format", FORMATS));
    const json_t *weights = json_object_get(scheme, "weights");
    if (!is_given(json_object_get(weights, "type")))
        return status_ok();
    return status_within(check_choice(weights, "type", (const char *const[]){"float", NULL}),
                         "weights");
}

static struct status check_compressed_tensors(const json_t *block) {
    TRY(check_scheme(block));
    /* A transform may rotate activations at run time, and leaves no trace beside the weights. */
    const json_t *transforms = json_object_get(block, "transform_config");
    if (is_given(json_object_get(transforms, "config_groups")))
        return refuse_field("transform_config", transforms, "empty");
    const char *group = NULL;
    json_t *scheme = NULL;
    json_object_foreach(json_object_get(block, "config_groups"), group, scheme) {
        TRY(status_within(check_scheme(scheme), "config_groups: %s", group));
    }
    return status_ok();
}

static struct status check_block(const json_t *block) {
    static const char *const METHODS[] = {"fp8", "modelopt", "compressed-tensors", "exl3", NULL};
    static const char *const CODEBOOKS[] = {"3inst", "mcg", "mul1", NULL};
    TRY(check_choice(block, "quant_method", METHODS));
    const json_t *method = json_object_get(block, "quant_method");
    if (is_word(method, "fp8"))
        return check_settings(block, FP8_SETTINGS);
    if (is_word(method, "modelopt"))
        return check_modelopt(block);
    if (is_word(method, "compressed-tensors"))
        return check_compressed_tensors(block);
    if (is_given(json_object_get(block, "codebook")))
        return check_choice(block, "codebook", CODEBOOKS);
    return status_ok();
}

static bool is_mlx(const json_t *block) {
    return json_object_get(block, "bits") != NULL && json_object_get(block, "group_size") != NULL &&
           json_object_get(block, "quant_method") == NULL;
}

struct status pack_check_config(const json_t *config) {
    const json_t *block = json_object_get(config, "quantization_config");
    if (is_mlx(block) || is_mlx(json_object_get(config, "quantization")))
        return status_error(STATUS_UNSUPPORTED, "its quantization is MLX's, which Lockstep does "
                                                "not read; download an NVFP4, EXL3 or FP8 pack");
    return is_given(block) ? status_within(check_block(block), "quantization_config") : status_ok();
}

/* GGUF repositories keep each width in a folder of its own. */
static bool holds_gguf(const char *path, int depth) {
    const char *dot = strrchr(path, '.');
    DIR *folder = opendir(path);
    if (folder == NULL)
        return dot != NULL && strcmp(dot, ".gguf") == 0;
    bool found = false;
    for (const struct dirent *entry; depth > 0 && !found && (entry = readdir(folder)) != NULL;) {
        char inner[PATH_MAX];
        found = entry->d_name[0] != '.' &&
                snprintf(inner, sizeof inner, "%s/%s", path, entry->d_name) < PATH_MAX &&
                holds_gguf(inner, depth - 1);
    }
    closedir(folder);
    return found;
}

struct status pack_check_folder(const char *model_dir) {
    if (!file_exists(model_dir, "model.safetensors.index.json") &&
        !file_exists(model_dir, "model.safetensors") && holds_gguf(model_dir, 2))
        return status_error(STATUS_UNSUPPORTED,
                            "%s is GGUF, which Lockstep does not read; download an NVFP4, EXL3 or "
                            "FP8 pack",
                            model_dir);
    if (!file_exists(model_dir, MODELOPT_FILE))
        return status_ok();
    json_t *file = NULL;
    TRY(json_file_read(model_dir, MODELOPT_FILE, &file));
    const json_t *block = json_object_get(file, "quantization");
    block = block != NULL ? block : file;
    struct status status =
        is_given(json_object_get(block, "quant_algo")) ? check_modelopt(block) : status_ok();
    json_decref(file);
    return status_within(status, "%s/" MODELOPT_FILE, model_dir);
}
