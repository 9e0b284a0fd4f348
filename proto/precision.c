#include "proto/precision.h"

#include <string.h>

const char *const PRESET_NAMES[] = {"stored", "balanced", "fast", NULL};

static const struct precision PRESETS[PRECISION_PRESETS] = {
    [PRECISION_STORED] = {.dense = DENSE_STORED,
                          .kv_cache = KV_CACHE_BF16,
                          .activations = ACTIVATIONS_BF16},
    [PRECISION_BALANCED] = {.dense = DENSE_FP8,
                            .kv_cache = KV_CACHE_FP8,
                            .activations = ACTIVATIONS_BF16},
    [PRECISION_FAST] = {.dense = DENSE_FP8,
                        .kv_cache = KV_CACHE_FP8,
                        .activations = ACTIVATIONS_8BIT},
};

const struct precision_flag PRECISION_FLAGS[PRECISION_SETTINGS] = {
    [SETTING_DENSE] = {"dense", (const char *const[]){"stored", "fp8", "nvfp4", NULL},
                       "quantise the unquantised projections at load (default: the preset's)"},
    [SETTING_KV_CACHE] = {"kv-cache", (const char *const[]){"bf16", "fp8", NULL},
                          "how the KV cache holds MLA latents (default: the preset's)"},
    [SETTING_ACTIVATIONS] = {"activations", (const char *const[]){"bf16", "8bit", NULL},
                             "the inputs of 8-bit and 4-bit matrices (default: the preset's)"},
};

void precision_options(struct named_precision *named, struct option_spec table[PRECISION_OPTIONS]) {
    named->preset = NOT_NAMED;
    table[0] = (struct option_spec){"precision", OPTION_CHOICE, &named->preset,
                                    .help = "a preset of the next flags (default: stored)",
                                    .choices = PRESET_NAMES};
    for (int32_t i = 0; i < PRECISION_SETTINGS; i++) {
        const struct precision_flag *flag = &PRECISION_FLAGS[i];
        named->settings[i] = NOT_NAMED;
        table[1 + i] = (struct option_spec){flag->name, OPTION_CHOICE, &named->settings[i],
                                            .help = flag->help, .choices = flag->words};
    }
}

int32_t named_setting(const struct named_precision *named, enum precision_setting setting) {
    if (named->settings[setting] != NOT_NAMED || named->preset == NOT_NAMED)
        return named->settings[setting];
    return PRESETS[named->preset].settings[setting];
}

struct precision precision_from(const struct named_precision *named) {
    struct precision precision = PRESETS[PRECISION_STORED];
    for (enum precision_setting setting = 0; setting < PRECISION_SETTINGS; setting++)
        if (named_setting(named, setting) != NOT_NAMED)
            precision.settings[setting] = named_setting(named, setting);
    return precision;
}

struct precision preset_precision(enum precision_preset preset) {
    return PRESETS[preset];
}

bool same_precision(const struct precision *a, const struct precision *b) {
    return memcmp(a->settings, b->settings, sizeof a->settings) == 0;
}
