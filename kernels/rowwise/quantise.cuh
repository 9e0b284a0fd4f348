/* Every kernel that makes runs writes them with these functions, so all give the same bytes. */
#ifndef KERNELS_ROWWISE_QUANTISE_CUH
#define KERNELS_ROWWISE_QUANTISE_CUH

#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/small_floats.cuh"
#include "kernels/device/cuda/vectors.cuh"
#include "kernels/rowwise/quantise.h"

constexpr int RUN_LANES = RUN_OCTETS;

/* Returns the largest magnitude among LANES neighbouring lanes' values. */
template <int LANES>
__device__ inline float largest_among(const octet &values) {
    return bits_float(warp_reduce<LANES>(
        float_bits(largest_magnitude(values.values, OCTET_VALUES, 0)), by_max{}));
}

__device__ inline void store_mxfp8_run(mxfp8_run *run, const octet &values, bool real) {
    constexpr int GROUP_LANES = MXFP8_GROUP / OCTET_VALUES;
    int part = lane_index() % RUN_LANES, group = part / GROUP_LANES;
    uint8_t scale = mxfp8_scale(largest_among<GROUP_LANES>(values));
    if (!real)
        return;
    reinterpret_cast<uint2 *>(run->codes)[part] = mxfp8_codes(values.values, scale);
    if (part % GROUP_LANES == 0)
        run->scales[group] = scale;
    if (part < int(sizeof run->zeros))
        run->zeros[part] = 0;
}

__device__ inline void store_nvfp4_run(nvfp4_run *run, octet rest, bool real) {
    constexpr int GROUP_LANES = NVFP4_GROUP / OCTET_VALUES;
    int part = lane_index() % RUN_LANES, group = part / GROUP_LANES;
    int number = nvfp4_factor_number(largest_among<RUN_LANES>(rest));
    nvfp4_divide_by_factor(rest.values, OCTET_VALUES, number);
#pragma unroll
    for (int term = 0; term < NVFP4_TERMS; term++) {
        uint8_t scale = nvfp4_scale(largest_among<GROUP_LANES>(rest));
        uint32_t codes = nvfp4_take_term(rest.values, scale);
        if (real)
            run->codes[term][part] = codes;
        if (real && part % GROUP_LANES == 0)
            run->scales[term][group] = nvfp4_scale_byte(scale, number, term, group);
    }
}

/* Half a warp writes a run, and each lane gives its next eight values. Whole warps must call this.
 * A half that has no run says that it is not `real`, and stores nothing. */
__device__ inline void store_run(dtype type, void *run, const octet &values, bool real) {
    if (type == DTYPE_MXFP8)
        store_mxfp8_run(static_cast<mxfp8_run *>(run), values, real);
    else
        store_nvfp4_run(static_cast<nvfp4_run *>(run), values, real);
}

#endif
