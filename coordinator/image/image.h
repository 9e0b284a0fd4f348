/* An image stays the file that the client sent, which is small. Its pixels are drawn once to learn
 * its identity, and again only if the vision tower has to run. */
#ifndef COORDINATOR_IMAGE_IMAGE_H
#define COORDINATOR_IMAGE_IMAGE_H

#include "base/buffer.h"
#include "proto/cache/cache_key.h"
#include "proto/messages/vision.h"

enum { MAX_IMAGE_FILE_BYTES = 24 << 20 };

struct image {
    struct buffer file;
    struct cache_key identity; /* This is a hash of its canvas, and of the tower's settings. */
    int32_t token_rows, token_columns;
    int32_t source_pixels; /* as in `struct canvas` */
};

static inline int32_t image_tokens(const struct image *image) {
    return image->token_rows * image->token_columns;
}

/* Returns what stands for one of the image's tokens in a prompt. It holds 30 bits of the identity,
 * so this many tokens are needed to hold it all. */
enum { IDENTIFYING_TOKENS = 5 };
static inline int32_t image_token(const struct image *image, int32_t index) {
    uint64_t bits = key_extend(image->identity, &index, 1).low;
    return FIRST_IMAGE_TOKEN + (int32_t)(bits % FIRST_IMAGE_TOKEN);
}

struct prompt_image {
    const struct image *image;
    int32_t position; /* of its first token */
};

/* These are a prompt's images, in order. The list starts zeroed, and its owner frees `items`. */
struct prompt_images {
    struct prompt_image *items;
    int32_t count;
};

#endif
