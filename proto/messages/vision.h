/* How an image reaches the model. The coordinator sends its pixels, plans the vision tower's work
 * on them in pieces, and then plans rows that take the tower's embeddings in place of a token's.
 *
 * A worker has one canvas of pixels, one image under way in the tower, and one buffer of
 * embeddings, whose rows the coordinator owns. An epoch begins with none of their contents. */
#ifndef PROTO_MESSAGES_VISION_H
#define PROTO_MESSAGES_VISION_H

#include <float.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/messages/tags.h"
#include "proto/model/limits.h"

enum {
    MAX_PIXELS_PART = 2 << 20,
    MAX_CANVAS_BYTES = MAX_IMAGE_TOKENS * TOKEN_PIXEL_BYTES,
    FIRST_IMAGE_TOKEN = 1 << 30,
};

/* A row of an image has such a value for its token, which the coordinator derives from the pixels.
 * So the caches tell images apart as they do texts. */
static inline bool is_image_token(int32_t token) {
    return token >= FIRST_IMAGE_TOKEN;
}

WIRE_MESSAGE(VisionSettings, struct vision_settings);
struct vision_settings {
    /* No image will have more tokens than this. With 0, the tower is left out. */
    int32_t image_tokens WIRE(1, int32, RANGE(0, MAX_IMAGE_TOKENS));
    int32_t embedding_rows WIRE(2, int32, RANGE(0, MAX_EMBEDDING_ROWS));
    /* Unless this is 0, it replaces the config's epsilon in the norms of the residual stream. */
    float norm_eps WIRE(3, float, RANGE(0, FLT_MAX));
    /* The tower sees (byte / 255 - mean) / deviation. */
    float mean[PIXEL_CHANNELS] WIRE(4, repeated float, RANGE(-FLT_MAX, FLT_MAX));
    float deviation[PIXEL_CHANNELS] WIRE(5, repeated float, RANGE(0, FLT_MAX));
};

/* This is a part of the canvas: RGB bytes, row by row, for a whole number of tokens each way. Parts
 * come between plans and in order, and an offset of 0 begins another image. Only an image's first
 * piece of tower work reads the canvas. */
WIRE_MESSAGE(Pixels, struct pixels);
struct pixels {
    int32_t offset WIRE(1, int32, RANGE(0, MAX_CANVAS_BYTES));
    int32_t length;
    uint8_t *bytes WIRE(2, bytes, COUNT(length), LENGTH(1, MAX_PIXELS_PART));
};

/* These are consecutive pieces of the tower, as vision_pieces() counts them, or none. Piece 0
 * begins the image on the canvas, and any other must follow the last one that ran. The image's last
 * piece writes its embeddings to the buffer, from `embedding_row` on. */
WIRE_MESSAGE(TowerWork, struct tower_work);
struct tower_work {
    int32_t token_rows WIRE(1, int32, RANGE(0, MAX_IMAGE_TOKENS));
    int32_t token_columns WIRE(2, int32, RANGE(0, MAX_IMAGE_TOKENS));
    int32_t first_piece WIRE(3, int32, RANGE(0, MAX_VISION_DEPTH));
    int32_t pieces WIRE(4, int32, RANGE(0, MAX_VISION_DEPTH + 1));
    int32_t embedding_row WIRE(5, int32, RANGE(0, MAX_EMBEDDING_ROWS));
};

static inline int32_t tower_tokens(const struct tower_work *work) {
    return work->token_rows * work->token_columns;
}

#endif
