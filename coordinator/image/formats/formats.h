/* Each decoder drives its format's usual library, and fills a zeroed bitmap. A damaged file gives
 * STATUS_INVALID, with the library's own words. */
#ifndef COORDINATOR_IMAGE_FORMATS_FORMATS_H
#define COORDINATOR_IMAGE_FORMATS_FORMATS_H

#include "coordinator/image/bitmap.h"

#define ENDS_EARLY "the file ends early"

struct status decode_png(const uint8_t *file, size_t length, struct bitmap *bitmap);
struct status decode_jpeg(const uint8_t *file, size_t length, struct bitmap *bitmap);
struct status decode_webp(const uint8_t *file, size_t length, struct bitmap *bitmap);
struct status decode_gif(const uint8_t *file, size_t length, struct bitmap *bitmap);

#endif
