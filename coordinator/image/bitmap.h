/* A bitmap is a decoded image. All threads share one allowance of memory for bitmaps, which
 * bounds what any number of small files can claim. */
#ifndef COORDINATOR_IMAGE_BITMAP_H
#define COORDINATOR_IMAGE_BITMAP_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"
#include "proto/model/limits.h"

enum {
    MAX_IMAGE_SIDE = 65535,
    MAX_IMAGE_PIXELS = 8192 * 8192,
    MAX_DECODING_BYTES = 448 << 20,
    RGBA_CHANNELS = 4,
};

/* This is the one failure of decoding that is the server's, and not the file's. It alone has the
 * code STATUS_IO. */
static inline struct status no_memory_to_decode(void) {
    return status_error(STATUS_IO,
                        "the server has no memory left to decode an image; try again later");
}

/* The struct starts zeroed. */
struct bitmap {
    uint8_t *pixels; /* These go row by row as the file stores them, and are RGB once decoded. */
    int32_t width, height;
    int32_t orientation; /* This is EXIF's, from 1 to 8, or 0 if the file gives none. */
    size_t reserved_bytes;
};

/* A view reads RGB pixels in any of the eight orientations, without copying them. */
struct view {
    const uint8_t *origin;
    int32_t width, height;
    ptrdiff_t column_step, row_step; /* in bytes */
};

/* A decoder calls this with what the header claims, before it decodes anything. Its library will
 * itself take `library_bytes` for each pixel. This refuses an image that is too large, waits until
 * the allowance has room for any other, and gives it zeroed pixels of `channels` bytes. */
struct status bitmap_reserve(struct bitmap *bitmap, int64_t width, int64_t height, int32_t channels,
                             double library_bytes);

/* Turns RGBA pixels into RGB ones, by blending them onto white. */
void bitmap_blend_onto_white(struct bitmap *bitmap);

struct view bitmap_upright(const struct bitmap *bitmap);

void bitmap_free(struct bitmap *bitmap);

/* Returns how much of the allowance is taken now. */
size_t bitmaps_reserved_bytes(void);

#endif
