/* The settings that change an answer's bits, and the flags that name them. Every program that
 * takes one of those flags takes them all from here. */
#ifndef PROTO_PRECISION_H
#define PROTO_PRECISION_H

#include "base/options.h"

/* The loader turns unquantised projections into this format. */
enum dense_format { DENSE_STORED, DENSE_FP8, DENSE_NVFP4 };

/* The trunk's MLA latents are cached in this format. On a CPU, the first means float32. */
enum kv_cache_format { KV_CACHE_BF16, KV_CACHE_FP8 };

/* FP8, MXFP8 and NVFP4 matrices take inputs of this format. On a CPU, the first means float32. */
enum activation_format { ACTIVATIONS_BF16, ACTIVATIONS_8BIT };

enum precision_setting { SETTING_DENSE, SETTING_KV_CACHE, SETTING_ACTIVATIONS, PRECISION_SETTINGS };

/* These settings change an answer's bits, so all ranks have the same. */
struct precision {
    union {
        int32_t settings[PRECISION_SETTINGS]; /* This is the same fields, by their numbers. */
        struct {
            enum dense_format dense;
            enum kv_cache_format kv_cache;
            enum activation_format activations;
        };
    };
};

enum precision_preset { PRECISION_STORED, PRECISION_BALANCED, PRECISION_FAST, PRECISION_PRESETS };

/* The list ends with NULL. */
extern const char *const PRESET_NAMES[];

/* Each setting has a flag, whose words name its values and end with NULL. */
struct precision_flag {
    const char *name, *const *words, *help;
};
extern const struct precision_flag PRECISION_FLAGS[PRECISION_SETTINGS];

/* This is what a command line says. What it does not name is NOT_NAMED. */
struct named_precision {
    int32_t preset, settings[PRECISION_SETTINGS];
};
enum { NOT_NAMED = -1, PRECISION_OPTIONS = 1 + PRECISION_SETTINGS };

/* Makes `named` name nothing, and fills in the entries of a table of flags that write to it. */
void precision_options(struct named_precision *named, struct option_spec table[PRECISION_OPTIONS]);

/* Returns one setting's own flag, or else the preset's value, or else NOT_NAMED. */
int32_t named_setting(const struct named_precision *named, enum precision_setting setting);

/* What is not named is as in PRECISION_STORED. */
struct precision precision_from(const struct named_precision *named);

struct precision preset_precision(enum precision_preset preset);
bool same_precision(const struct precision *a, const struct precision *b);

#endif
