/* A canvas is what the vision tower sees: a whole number of tokens each way, with the image at its
 * top left, scaled if need be, and black elsewhere. It equals that of transformers' processor. */
#ifndef COORDINATOR_IMAGE_CANVAS_H
#define COORDINATOR_IMAGE_CANVAS_H

#include <stdint.h>

#include "base/buffer.h"
#include "base/status.h"
#include "proto/model/limits.h"

/* An image is scaled up or down until its number of tokens lies in this range. */
struct token_range {
    int32_t least, most;
};

struct canvas_layout {
    int32_t token_rows, token_columns;
    int32_t content_height, content_width; /* in pixels */
};

struct canvas_layout lay_out_canvas(struct token_range range, int32_t height, int32_t width);

struct canvas {
    uint8_t *pixels; /* RGB, row by row; the owner frees them */
    int32_t token_rows, token_columns;
    int32_t source_pixels; /* that decoding began on, whether or not it succeeded */
};

static inline int32_t canvas_bytes(const struct canvas *canvas) {
    return canvas->token_rows * canvas->token_columns * TOKEN_PIXEL_BYTES;
}

/* Decodes the file and draws it upright. This takes up to seconds, so no event loop may call it. */
struct status draw_canvas(struct token_range range, const struct buffer *file,
                          struct canvas *canvas);

#endif
