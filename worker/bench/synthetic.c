#include "worker/bench/synthetic.h"

#include "proto/alloc.h"
#include "worker/bench/fixtures.h"
#include "worker/model/loader.h"

/* A piece is copied from a random place in the first half of a pool. */
enum { POOL_BYTES = 2 * LOADER_STAGING_BYTES };

static struct {
    uint16_t *normals; /* of deviation 1/64, which keeps the size of 4,096 inputs */
    uint64_t *codes;
    uint64_t reads;
} pools;

static struct status find(struct weight_source *source, struct stored_matrix *matrix) {
    (void)source;
    matrix->format = strstr(matrix->name, ".experts.") ? FORMAT_NVFP4 : FORMAT_BF16;
    return status_ok();
}

static const void *somewhere_in(const void *pool) {
    return (const char *)pool + counted_bits(0, pools.reads++) % (LOADER_STAGING_BYTES / 16) * 16;
}

static float gain(const char *name) {
    if (strstr(name, "embed_tokens"))
        return 64;
    if (strstr(name, "conv1d"))
        return 32;
    if (strstr(name, "correction_bias"))
        return 0;
    return strstr(name, "o_proj") || strstr(name, "down_proj") ? 1.0F / 32 : 1;
}

static struct status read_rows(struct weight_source *source, const struct stored_matrix *matrix,
                               struct slice rows, void *values, void *scales, float *global_scale) {
    (void)source;
    enum { E4M3_ONE = 0x38 };
    size_t bytes = format_value_bytes(matrix->format, rows.count, matrix->inputs);
    *global_scale = gain(matrix->name);
    if (matrix->format == FORMAT_NVFP4) {
        /* A layer's experts differ only in their scales, which saves most of the loading time. */
        if (strstr(matrix->name, ".experts.0."))
            memcpy(values, somewhere_in(pools.codes), bytes);
        const uint64_t *bits = somewhere_in(pools.codes);
        for (size_t i = 0; i < format_scale_bytes(FORMAT_NVFP4, rows.count, matrix->inputs) / 8;
             i++)
            ((uint64_t *)scales)[i] =
                E4M3_ONE * 0x0101010101010101 | (bits[i] & 0x0707070707070707);
        *global_scale /= 256;
    } else if (strstr(matrix->name, "norm.weight")) {
        for (size_t i = 0; i < bytes / 2; i++)
            ((uint16_t *)values)[i] = bf16_round(1);
    } else {
        memcpy(values, somewhere_in(pools.normals), bytes);
    }
    return status_ok();
}

struct weight_source *synthetic_source(void) {
    static struct weight_source source = {.find = find, .read = read_rows};
    if (pools.normals)
        return &source;
    pools.normals = allocate(POOL_BYTES, 1);
    pools.codes = allocate(POOL_BYTES, 1);
    for (size_t i = 0; i < POOL_BYTES / sizeof *pools.normals; i++)
        pools.normals[i] = bf16_round(counted_normal(1, i) / 64);
    for (size_t i = 0; i < POOL_BYTES / sizeof *pools.codes; i++)
        pools.codes[i] = counted_bits(2, i);
    return &source;
}
