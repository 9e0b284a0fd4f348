/* What a checkpoint's config.json says about the vision tower, which turns an image's pixels into
 * the embeddings of its tokens. */
#ifndef PROTO_MODEL_VISION_H
#define PROTO_MODEL_VISION_H

#include <stdint.h>

#include "proto/model/limits.h"

/* It is all zeros if the config describes no tower that Lockstep can run. */
struct vision_shape {
    int32_t depth, heads, width, mlp_width;
    int32_t merger_width, output_width;
    float norm_eps, swiglu_limit;
    /* A prompt has an `image_token` for each token of an image, between the other two. */
    int32_t image_token, image_start_token, image_end_token;
};

/* The tower runs in pieces: one for each block, of which the first also embeds the patches, and
 * then one for the merger. */
static inline int32_t vision_pieces(const struct vision_shape *vision) {
    return vision->depth + 1;
}

/* Counts the work of all the ranks together on one piece, for an image of `tokens` tokens. */
static inline double vision_piece_flops(const struct vision_shape *vision, int32_t tokens,
                                        int32_t piece) {
    double patches = (double)TOKEN_PATCHES * tokens, width = vision->width;
    if (piece == vision->depth)
        return 2.0 * tokens * vision->output_width *
               (TOKEN_PATCHES * width + vision->output_width + 3.0 * vision->merger_width);
    return 2 * patches * width *
           ((piece == 0 ? PATCH_VALUES : 0) + 4 * width + 3.0 * vision->mlp_width + 2 * patches);
}

#endif
