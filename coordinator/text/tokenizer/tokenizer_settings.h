/* The parts of tokenizer.json that say how to encode, as opposed to its tables. */
#ifndef COORDINATOR_TEXT_TOKENIZER_TOKENIZER_SETTINGS_H
#define COORDINATOR_TEXT_TOKENIZER_TOKENIZER_SETTINGS_H

#include <jansson.h>

#include "base/status.h"

struct tokenizer_settings {
    const char *split_pattern; /* lives as long as the JSON */
    bool ignore_merges;
};

/* Refuses, by name, every setting that would make `tokenizers` give other ids or bytes. */
struct status tokenizer_settings_read(const json_t *root, struct tokenizer_settings *settings);

#endif
