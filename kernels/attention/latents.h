/* The KV cache holds MLA latents in one of two formats. */
#ifndef KERNELS_ATTENTION_LATENTS_H
#define KERNELS_ATTENTION_LATENTS_H

#include "kernels/device/small_floats.h"
#include "proto/model/limits.h"

enum latent_format {
    LATENTS_PLAIN, /* A token has LATENT_DIM elements of the device's activation type. */
    LATENTS_FP8,   /* A token has a struct fp8_latent. */
};

/* This is the plain latent in MXFP8. Its values are exact in bf16, so attention over it gives the
 * bits of attention over a plain cache that holds those values. */
struct fp8_latent {
    uint8_t codes[LATENT_DIM];
    uint8_t scales[LATENT_DIM / MXFP8_GROUP];
};

#endif
