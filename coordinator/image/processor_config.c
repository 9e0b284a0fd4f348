#include "coordinator/image/processor_config.h"

#include <float.h>
#include <math.h>

#include "base/json_file.h"

enum { BICUBIC = 3 }; /* This is Pillow's number for the filter. */

static const struct processor_config DEFAULTS = {
    .tokens = {.least = 16, .most = 8000},
    .mean = {0.48145466F, 0.4578275F, 0.40821073F},
    .deviation = {0.26862954F, 0.26130258F, 0.27577711F},
};

/* Each of these has the one value that Lockstep implements. A switch that is on counts as 1. */
static const struct {
    const char *name;
    double value;
} FIXED[] = {
    {"patch_size", PATCH_PIXELS},
    {"merge_size", (double)TOKEN_PIXELS / PATCH_PIXELS},
    {"temporal_patch_size", PATCH_FRAMES},
    {"patch_expand_factor", 1},
    {"resample", BICUBIC},
    {"rescale_factor", 1.0 / UINT8_MAX},
    {"do_resize", true},
    {"do_rescale", true},
    {"do_normalize", true},
};

static const json_t *setting(const json_t *object, const char *name) {
    const json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

static struct status check_fixed(const json_t *object) {
    for (size_t i = 0; i < sizeof FIXED / sizeof *FIXED; i++) {
        const json_t *value = setting(object, FIXED[i].name);
        double given = json_is_true(value) ? 1 : json_number_value(value);
        if (value != NULL && fabs(given - FIXED[i].value) > FLT_EPSILON)
            return status_error(STATUS_UNSUPPORTED, "%s must be %g", FIXED[i].name, FIXED[i].value);
    }
    return status_ok();
}

static struct status read_tokens(const json_t *object, const char *name, int32_t *tokens) {
    const json_t *value = setting(object, name);
    if (value == NULL)
        return status_ok();
    if (json_integer_value(value) < 1 || json_integer_value(value) > MAX_IMAGE_TOKENS)
        return status_error(STATUS_UNSUPPORTED, "%s must be a whole number from 1 to %d", name,
                            MAX_IMAGE_TOKENS);
    *tokens = (int32_t)json_integer_value(value);
    return status_ok();
}

/* One number stands for all the channels. */
static struct status read_channels(const json_t *object, const char *name, double least,
                                   float channels[PIXEL_CHANNELS]) {
    const json_t *given = setting(object, name);
    for (size_t i = 0; given != NULL && i < PIXEL_CHANNELS; i++) {
        const json_t *value =
            json_array_size(given) == PIXEL_CHANNELS ? json_array_get(given, i) : given;
        double number = json_number_value(value);
        if (!json_is_number(value) || number < least || number > 1)
            return status_error(STATUS_INVALID, "%s must be %d numbers from %g to 1", name,
                                PIXEL_CHANNELS, least);
        channels[i] = (float)number;
    }
    return status_ok();
}

static struct status read_settings(const json_t *object, struct processor_config *config) {
    TRY(check_fixed(object));
    TRY(read_tokens(object, "min_image_tokens", &config->tokens.least));
    TRY(read_tokens(object, "max_image_tokens", &config->tokens.most));
    TRY(read_channels(object, "image_mean", 0, config->mean));
    return read_channels(object, "image_std", 1.0 / UINT8_MAX, config->deviation);
}

/* `member` is the field that holds the settings, or NULL if the whole file does. */
static struct status read_file(const char *dir, const char *name, const char *member,
                               struct processor_config *config) {
    if (!file_exists(dir, name))
        return status_ok();
    json_t *file;
    TRY(json_file_read(dir, name, &file));
    struct status status = read_settings(member != NULL ? setting(file, member) : file, config);
    json_decref(file);
    return status_within(status, "%s/%s", dir, name);
}

struct status processor_config_read(const char *model_dir, struct processor_config *config) {
    *config = DEFAULTS;
    TRY(read_file(model_dir, "preprocessor_config.json", NULL, config));
    return read_file(model_dir, "processor_config.json", "image_processor", config);
}
