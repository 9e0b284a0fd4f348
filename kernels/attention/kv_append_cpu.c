#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

static void layer_norm(float *out, const float *x, const struct kv_append_weights *weights) {
    float sum = 0;
    for (int c = 0; c < INDEX_DIM; c++)
        sum += x[c];
    for (int c = 0; c < INDEX_DIM; c++)
        out[c] = x[c] - sum / INDEX_DIM;
    rms_norm(out, out, weights->key_norm, INDEX_DIM, INDEX_NORM_EPS);
    add_scaled(out, 1, weights->key_bias, INDEX_DIM);
}

static void write_pool(const struct kv_append_args *args, const struct span *span, int32_t pool) {
    float keys[POOL_TOKENS][INDEX_DIM], shares[INDEX_DIM][POOL_TOKENS];
    for (int t = 0; t < POOL_TOKENS; t++) {
        const float *input = pool_input_at(args, span, pool * POOL_TOKENS + t, sizeof(float));
        layer_norm(keys[t], input, &args->weights);
        for (int c = 0; c < INDEX_DIM; c++)
            shares[c][t] = input[INDEX_DIM + c] + args->weights.position_bias[t * INDEX_DIM + c];
    }
    float *out = (float *)args->index_key_cache +
                 (size_t)paged_pool(&args->batch, span->slot, pool) * INDEX_DIM;
    for (int c = 0; c < INDEX_DIM; c++) {
        softmax(shares[c], POOL_TOKENS);
        out[c] = 0;
        for (int t = 0; t < POOL_TOKENS; t++)
            out[c] += shares[c][t] * keys[t][c];
    }
}

static void write_latent(const struct kv_append_args *args, size_t token, const float *input) {
    float latent[LATENT_DIM];
    rms_norm(latent, input, args->weights.latent_norm, LATENT_DIM, args->norm_eps);
    if (args->latent_format == LATENTS_FP8) {
        struct fp8_latent *to = (struct fp8_latent *)args->latent_cache + token;
        mxfp8_encode(latent, LATENT_DIM, to->codes, to->scales);
    } else {
        memcpy((float *)args->latent_cache + token * LATENT_DIM, latent, sizeof latent);
    }
}

static void append_span(const struct kv_append_args *args, const struct span *span) {
    for (int32_t position = span->position; position < span_end(span); position++) {
        size_t row = span->first_row + position - span->position;
        write_latent(args, paged_token(&args->batch, span->slot, position),
                     (const float *)args->latents + row * args->input_stride);
        if (position % POOL_TOKENS == POOL_TOKENS - 1)
            write_pool(args, span, position / POOL_TOKENS);
    }
    for (int32_t position = max_i32(span->position, span->state_to); position < span_end(span);
         position++)
        memcpy(pool_tail_row(args, span->slot, position, sizeof(float)),
               pool_input_at(args, span, position, sizeof(float)), sizeof(float[POOL_INPUT_WIDTH]));
}

void kv_append_cpu(struct device *device, const struct kv_append_args *args) {
    (void)device;
    for (size_t row = 0; row < (size_t)args->query_rows; row++) {
        float *query = (float *)args->low_queries + row * args->q_rank;
        rms_norm(query, query, args->weights.query_norm, args->q_rank, args->norm_eps);
    }
    for (int32_t s = 0; s < args->batch.span_count; s++)
        append_span(args, &args->batch.spans[s]);
}
