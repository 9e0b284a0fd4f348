#ifndef COORDINATOR_CLI_IMAGE_FILE_H
#define COORDINATOR_CLI_IMAGE_FILE_H

#include "coordinator/engine/model.h"

/* Reads and identifies the image at `path`, which may be a pipe. After a success, the caller owns
 * the image's file. */
struct status read_image_file(const struct model *model, const char *path, struct image *image);

#endif
