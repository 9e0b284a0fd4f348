#include "worker/weights/random_source.h"

#include "base/alloc.h"
#include "worker/weights/loader.h"

/* A piece is copied from a random place in the first half of a pool. */
enum { POOL_BYTES = 2 * LOADER_STAGING_BYTES };

static struct {
    uint16_t *normals; /* of deviation 1/64, which keeps the size of 4,096 inputs */
    uint64_t *codes;
} pools;

static struct status find(struct weight_source *source, struct stored_matrix *matrix) {
    (void)source;
    bool is_expert = strstr(matrix->name, ".experts.");
    matrix->format = is_expert || matrix->may_be_rounded ? FORMAT_NVFP4 : FORMAT_BF16;
    return status_ok();
}

/* A function of the piece alone, since several threads may be reading. */
static const void *somewhere_in(const void *pool, const char *name, int32_t first_row) {
    uint64_t key = 0;
    for (; *name; name++)
        key = counted_bits(key, *name);
    return (const char *)pool + counted_bits(key, first_row) % (LOADER_STAGING_BYTES / 16) * 16;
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
        memcpy(values, somewhere_in(pools.codes, matrix->name, rows.first), bytes);
        const uint64_t *bits = somewhere_in(pools.codes, matrix->name, rows.first + 1);
        for (size_t i = 0; i < format_scale_bytes(FORMAT_NVFP4, rows.count, matrix->inputs) / 8;
             i++)
            ((uint64_t *)scales)[i] =
                E4M3_ONE * 0x0101010101010101 | (bits[i] & 0x0707070707070707);
        *global_scale /= 256;
    } else if (strstr(matrix->name, "norm") && strstr(matrix->name, ".weight")) {
        for (size_t i = 0; i < bytes / 2; i++)
            ((uint16_t *)values)[i] = bf16_round(1);
    } else {
        memcpy(values, somewhere_in(pools.normals, matrix->name, rows.first), bytes);
    }
    return status_ok();
}

struct weight_source *random_source(void) {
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
