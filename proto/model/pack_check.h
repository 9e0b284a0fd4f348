/* Each matrix's format is read from its tensors. These checks refuse, by name, the packs whose
 * tensors would be mistaken for another's or would not be found at all. */
#ifndef PROTO_MODEL_PACK_CHECK_H
#define PROTO_MODEL_PACK_CHECK_H

#include <jansson.h>

#include "base/status.h"

/* Refuses GGUF, and what ModelOpt's hf_quant_config.json rules out. */
struct status pack_check_folder(const char *model_dir);

/* Call this for config.json's top level, and for its text_config. */
struct status pack_check_config(const json_t *config);

#endif
