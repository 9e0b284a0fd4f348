/* This holds a warp's accumulators, STRIPS strips by OCTETS times 8 rows, and their epilogue. */
#ifndef KERNELS_GEMM_TILE_SUMS_CUH
#define KERNELS_GEMM_TILE_SUMS_CUH

#include "kernels/gemm/tiling.cuh"

template <int STRIPS, int OCTETS>
class tile_sums {
    static_assert(PANEL_STRIPS % STRIPS == 0);

  protected:
    const packed_job &job;
    float sums[STRIPS][OCTETS][4];
    float2 scales;

    __device__ explicit tile_sums(const packed_job &job) : job(job) {
    }

    __device__ void clear() {
#pragma unroll
        for (int i = 0; i < STRIPS * OCTETS * 4; i++)
            sums[i / 4 / OCTETS][i / 4 % OCTETS][i % 4] = 0;
    }

    /* Unlike fminf and fmaxf, the comparisons let a NaN through. */
    __device__ float swiglu(float gate, float up) const {
        float limit = job.swiglu_limit;
        gate = gate > limit ? limit : gate;
        return gate * sigmoid(gate) * (fabsf(up) > limit ? copysignf(limit, up) : up);
    }

    /* Calls emit(a row's first output, the lane's 2 * STRIPS values) for each of the lane's rows.
     */
    template <class Output, class Emit>
    __device__ void each_row(const packed_problem &problem, const expert_tile &rows, int column,
                             Emit emit) {
        if (rows.count <= 0 || column >= problem.n)
            return;
        size_t stride = problem.output_stride;
        Output *to =
            static_cast<Output *>(problem.output) + (rows.first + 2 * lane_t()) * stride + column;
#pragma unroll
        for (int i = 0; i < 2 * OCTETS; i++) {
            int r = i / 2 * 8 + i % 2;
            float values[2 * STRIPS];
#pragma unroll
            for (int j = 0; j < 2 * STRIPS; j++)
                values[j] = sums[j / 2][i / 2][j % 2 * 2 + i % 2] * (j % 2 ? scales.y : scales.x);
            if (r + 2 * lane_t() < rows.count)
                emit(to + r * stride, values);
        }
    }

    __device__ void write(const panel_place &place, int first_strip, const expert_tile &rows) {
        const packed_problem &problem = place.problem;
        int column = (8 * place.panel + lane_g()) * PANEL_STRIPS + first_strip;
        if (problem.float_output)
            each_row<float>(problem, rows, 2 * column, [&](float *to, const auto &v) {
                if constexpr (STRIPS == PANEL_STRIPS)
                    if (problem.whole_octets)
                        return store_octet(to, {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]});
#pragma unroll
                for (int j = 0; j < 2 * STRIPS; j++)
                    if (2 * column + j < problem.n)
                        to[j] = v[j];
            });
        else if (problem.gated)
            each_row<bf16>(problem, rows, column, [&](bf16 *to, const auto &v) {
                if constexpr (STRIPS == 1)
                    *to = to_bf16(swiglu(v[0], v[1]));
                else if constexpr (STRIPS == 2)
                    *reinterpret_cast<uint32_t *>(to) =
                        pack_pair(swiglu(v[0], v[1]), swiglu(v[2], v[3]));
                else
                    *reinterpret_cast<uint2 *>(to) = {
                        pack_pair(swiglu(v[0], v[1]), swiglu(v[2], v[3])),
                        pack_pair(swiglu(v[4], v[5]), swiglu(v[6], v[7]))};
            });
        else
            each_row<bf16>(problem, rows, 2 * column, [&](bf16 *to, const auto &v) {
                if constexpr (STRIPS == 1)
                    *reinterpret_cast<uint32_t *>(to) = pack_pair(v[0], v[1]);
                else if constexpr (STRIPS == 2)
                    store8(to, {pack_pair(v[0], v[1]), pack_pair(v[2], v[3])},
                           l2_policy(job.streams_outputs));
                else
                    store16(to,
                            {pack_pair(v[0], v[1]), pack_pair(v[2], v[3]), pack_pair(v[4], v[5]),
                             pack_pair(v[6], v[7])},
                            l2_policy(job.streams_outputs));
            });
    }
};

#endif
