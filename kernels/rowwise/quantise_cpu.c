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
        for (size_t octet = 0; octet < RUN_OCTETS; octet++)
            nvfp4_decode_octet((const struct nvfp4_run *)from + i, (int32_t)octet,
                               values + octet * OCTET_VALUES);
    }
}

static void encode_nvfp4_run(const float *values, struct nvfp4_run *run) {
    int32_t number = nvfp4_factor_number(largest_magnitude(values, RUN_VALUES, 0));
    float rest[RUN_VALUES];
    memcpy(rest, values, sizeof rest);
    nvfp4_divide_by_factor(rest, RUN_VALUES, number);
    for (int32_t term = 0; term < NVFP4_TERMS; term++) {
        for (int32_t first = 0, group = 0; first < RUN_VALUES; first += NVFP4_GROUP, group++) {
            uint8_t scale = nvfp4_scale(largest_magnitude(rest + first, NVFP4_GROUP, 0));
            run->scales[term][group] = nvfp4_scale_byte(scale, number, term, group);
            for (int32_t at = first; at < first + NVFP4_GROUP; at += OCTET_VALUES)
                run->codes[term][at / OCTET_VALUES] = nvfp4_take_term(rest + at, scale);
        }
    }
}

void runs_encode(enum dtype type, const float *values, int32_t runs, void *to) {
    for (int32_t i = 0; i < runs; i++, values += RUN_VALUES) {
        if (type == DTYPE_NVFP4_PAIR) {
            encode_nvfp4_run(values, (struct nvfp4_run *)to + i);
            continue;
        }
        struct mxfp8_run *run = (struct mxfp8_run *)to + i;
        memset(run->zeros, 0, sizeof run->zeros);
        mxfp8_encode(values, RUN_VALUES, run->codes, run->scales);
    }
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
            runs_encode(args->output_type, values, 1,
                        (char *)args->output + (row * args->runs + run) * RUN_BYTES);
        }
    }
}
