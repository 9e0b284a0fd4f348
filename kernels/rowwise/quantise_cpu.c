#include "kernels/device/device.h"

_Static_assert(sizeof(struct mxfp8_run) == RUN_BYTES && sizeof(struct nvfp4_run) == RUN_BYTES,
               "both kinds of run have one size");

void runs_decode(enum dtype type, const void *from, int32_t runs, float *values) {
    for (int32_t i = 0; i < runs; i++, values += RUN_VALUES) {
        if (type == DTYPE_MXFP8) {
            const struct mxfp8_run *run = (const struct mxfp8_run *)from + i;
            mxfp8_decode(run->codes, run->scales, RUN_VALUES, values);
            continue;
        }
        for (size_t group = 0; group < NVFP4_RUN_GROUPS; group++)
            nvfp4_decode_group((const struct nvfp4_run *)from + i, (int32_t)group,
                               values + group * NVFP4_GROUP);
    }
}

static void encode_run(enum dtype type, const float *values, void *to) {
    if (type == DTYPE_MXFP8) {
        struct mxfp8_run *run = to;
        memset(run->zeros, 0, sizeof run->zeros);
        mxfp8_encode(values, RUN_VALUES, run->codes, run->scales);
        return;
    }
    int32_t number = nvfp4_factor_number(largest_magnitude(values, RUN_VALUES, 0));
    for (size_t group = 0; group < NVFP4_RUN_GROUPS; group++)
        nvfp4_encode_group(values + group * NVFP4_GROUP, number, (int32_t)group, to);
}

void quantise_cpu(struct device *device, const struct quantise_args *args) {
    (void)device;
    for (size_t row = 0; row < (size_t)args->rows; row++) {
        size_t first = (args->row_map ? (size_t)args->row_map[row] : row) * args->input_stride;
        for (size_t run = 0; run < (size_t)args->runs; run++) {
            float values[RUN_VALUES];
            if (dtype_has_runs(args->input_type))
                runs_decode(args->input_type, (const char *)args->input + first + run * RUN_BYTES,
                            1, values);
            else
                memcpy(values, (const float *)args->input + first + run * RUN_VALUES,
                       sizeof values);
            encode_run(args->output_type, values,
                       (char *)args->output + (row * args->runs + run) * RUN_BYTES);
        }
    }
}
