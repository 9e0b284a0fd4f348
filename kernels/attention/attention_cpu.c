#include "base/alloc.h"
#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

enum { MAX_SEEN = MAX_INDEX_TOPK + POOL_TOKENS };

static void attend(float *query, const float *const *latents, int32_t count) {
    float shares[MAX_SEEN];
    for (int32_t i = 0; i < count; i++)
        shares[i] = dot(query, latents[i], LATENT_DIM) * ATTENTION_SCALE;
    softmax(shares, count);
    memset(query, 0, LATENT_DIM * sizeof(float));
    for (int32_t i = 0; i < count; i++)
        add_scaled(query, shares[i], latents[i], LATENT_DIM);
}

/* `room` holds the latent if it has to be decoded. */
static const float *latent_of(const struct attention_args *args, size_t token, float *room) {
    if (args->latent_format == LATENTS_PLAIN)
        return (const float *)args->latent_cache + token * LATENT_DIM;
    const struct fp8_latent *latent = (const struct fp8_latent *)args->latent_cache + token;
    mxfp8_decode(latent->codes, latent->scales, LATENT_DIM, room);
    return room;
}

void attention_cpu(struct device *device, const struct attention_args *args) {
    (void)device;
    size_t most_seen = ((size_t)args->k + 1) * POOL_TOKENS;
    float(*decoded)[LATENT_DIM] = reallocate(NULL, most_seen, sizeof *decoded);
    for (size_t row = 0; row < (size_t)args->batch.rows; row++) {
        struct row_place place = args->batch.places[row];
        int32_t count = seen_tokens(place.position, args->k);
        const float *latents[MAX_SEEN];
        for (int32_t i = 0; i < count; i++) {
            int32_t pool = seen_pool(args, row, place.position, i / POOL_TOKENS);
            size_t token =
                paged_token(&args->batch, place.slot, pool * POOL_TOKENS + i % POOL_TOKENS);
            latents[i] = latent_of(args, token, decoded[i]);
        }
        for (int32_t head = 0; head < args->heads; head++)
            attend((float *)args->queries + (row * args->heads + head) * LATENT_DIM, latents,
                   count);
    }
    free(decoded);
}
