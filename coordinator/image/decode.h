#ifndef COORDINATOR_IMAGE_DECODE_H
#define COORDINATOR_IMAGE_DECODE_H

#include "base/buffer.h"
#include "coordinator/image/bitmap.h"

/* Decodes a PNG, JPEG, WebP or GIF file, whichever its first bytes say that it is. An animation
 * gives its first frame. Colour profiles and gamma are ignored, as the reference processor ignores
 * them. The caller frees the bitmap whatever the outcome. */
struct status decode_image(const struct buffer *file, struct bitmap *bitmap);

#endif
