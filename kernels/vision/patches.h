/* Cuts an image into the vision tower's input rows, one for each patch.
 *
 * Tokens go row by row, and so do the four patches of a token. A patch's row is [frame][y][x]
 * [channel], with the image in both frames, and then zeros up to PATCH_INPUTS. A value is
 * (byte / 255 - mean) / deviation. */
#ifndef KERNELS_VISION_PATCHES_H
#define KERNELS_VISION_PATCHES_H

#include "kernels/device/operation.h"
#include "proto/model/limits.h"

enum { PATCH_INPUTS = (PATCH_VALUES + 127) / 128 * 128 }; /* This suits a GEMM's K. */

/* These are consecutive patches of an image that is `token_columns` tokens wide. */
struct patch_range {
    int32_t first, count, token_columns;
};

struct patches_args {
    const uint8_t *pixels; /* the whole image, as [y][x][channel] */
    void *output;          /* [patches.count][PATCH_INPUTS] */
    struct patch_range patches;
    float mean[PIXEL_CHANNELS], deviation[PIXEL_CHANNELS];
};

/* Both count patches from the image's top left corner. */
struct patch_place {
    int32_t row, column;
};

PORTABLE struct patch_place place_of_patch(struct patch_range patches, int32_t index) {
    int32_t patch = patches.first + index, token = patch / TOKEN_PATCHES;
    struct patch_place place = {token / patches.token_columns * 2 + patch / 2 % 2,
                                token % patches.token_columns * 2 + patch % 2};
    return place;
}

PORTABLE float patch_value(const struct patches_args *args, struct patch_place place,
                           int32_t input) {
    enum { LINE_BYTES = PATCH_PIXELS * PIXEL_CHANNELS };
    if (input >= PATCH_VALUES)
        return 0;
    size_t y = place.row * PATCH_PIXELS + input / LINE_BYTES % PATCH_PIXELS;
    size_t across = place.column * LINE_BYTES + input % LINE_BYTES;
    uint8_t byte = args->pixels[y * args->patches.token_columns * 2 * LINE_BYTES + across];
    int32_t channel = input % PIXEL_CHANNELS;
    return ((float)byte / 255 - args->mean[channel]) / args->deviation[channel];
}

#endif
