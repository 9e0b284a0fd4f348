#ifndef COORDINATOR_IMAGE_RESIZE_H
#define COORDINATOR_IMAGE_RESIZE_H

#include "coordinator/image/bitmap.h"

/* This is where RGB pixels are written, row by row. */
struct target {
    uint8_t *origin;
    int32_t width, height;
    size_t row_bytes;
};

/* Fills the target with the source, resampled by a bicubic filter. The bytes are exactly those of
 * Pillow 13's BICUBIC, which the reference processor uses. */
void resize(struct view source, struct target target);

#endif
