/* What a checkpoint says about preparing its images. */
#ifndef COORDINATOR_IMAGE_PROCESSOR_CONFIG_H
#define COORDINATOR_IMAGE_PROCESSOR_CONFIG_H

#include "coordinator/image/canvas.h"

struct processor_config {
    struct token_range tokens;
    float mean[PIXEL_CHANNELS], deviation[PIXEL_CHANNELS];
};

/* Reads the older preprocessor_config.json, and then processor_config.json. Whatever they leave out
 * is as GLM-5.3-Flash has it. A setting that Lockstep does not follow is refused by its name. */
struct status processor_config_read(const char *model_dir, struct processor_config *config);

#endif
