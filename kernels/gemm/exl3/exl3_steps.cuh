/* The two EXL3 GEMM kernels share these steps, and so share their bits. */
#ifndef KERNELS_GEMM_EXL3_EXL3_STEPS_CUH
#define KERNELS_GEMM_EXL3_EXL3_STEPS_CUH

#include "kernels/gemm/exl3/rotation.cuh"
#include "kernels/gemm/exl3/trellis.cuh"
#include "kernels/gemm/job.cuh"

__device__ inline const uint16_t *suh_of(const exl3_problem &problem, int member) {
    return problem.scales + size_t(member) * (problem.k + problem.stored_outputs);
}

/* Returns the calling lane's first codes for the strips from `strip` on, counted from `output`,
 * which begins a run. */
__device__ inline const uint4 *first_codes(const exl3_problem &problem, const exl3_member &member,
                                           int output, int strip) {
    output += problem.outputs_before + strip / RUN_TILES * EXL3_RUN;
    return reinterpret_cast<const uint4 *>(
               problem.trellises +
               trellis_bytes(member.bits_before, problem.stored_outputs, problem.k) +
               trellis_bytes(member.bits, output, problem.k) +
               trellis_bytes(member.bits, strip % RUN_TILES * EXL3_TILE, BLOCK_INPUTS)) +
           lane_index();
}

/* The compiler cannot move this load down past a branch, to where its latency would show. */
__device__ inline uint4 load_ahead(const uint4 *shared) {
    uint4 v;
    asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(shared_address(shared))
                 : "memory");
    return v;
}

/* Adds one block of inputs to a warp's sums, for the first `rows` rows, and for at least
 * SURE_OCTETS times 8. The rotated inputs' rows lie ROW_PIECES apart. */
template <int BITS, int ROW_PIECES, int SURE_OCTETS, int STRIPS, int OCTETS, class Codebook>
__device__ inline void multiply_block(float (&sums)[STRIPS][OCTETS][4], const Codebook &codebook,
                                      const uint4 *codes, const uint4 *inputs, int rows) {
    const uint32_t *words = reinterpret_cast<const uint32_t *>(codes);
#pragma unroll
    for (int pair = 0; pair < 2; pair++) {
        const uint4 *mine = inputs + lane_g() * ROW_PIECES + (pair ^ lane_g() % 2) * 4 + lane_t();
        uint4 a[STRIPS][2], next = OCTETS > 1 ? load_ahead(mine) : *mine;
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
            lane_codes<BITS> strip(words + s * lane_codes<BITS>::STRIP_WORDS);
            a[s][0] = strip.operand(codebook, pair, 0);
            a[s][1] = strip.operand(codebook, pair, 1);
        }
#pragma unroll
        for (int o = 0; o < OCTETS; o++) {
            if (o >= SURE_OCTETS && 8 * o >= rows)
                break;
            uint4 b = next;
            if (o + 1 < OCTETS)
                next = load_ahead(mine + 8 * (o + 1) * ROW_PIECES);
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                mma_halves(sums[s][o], a[s][0], b.x, b.y);
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                mma_halves(sums[s][o], a[s][1], b.z, b.w);
        }
    }
}

/* Writes a warp's sums for COUNT times 8 rows, from row 8 * `first_octet` on, to their strips'
 * columns of `rows`. */
template <int COUNT, int STRIPS, int OCTETS, int STRIDE>
__device__ inline void spread_sums(float (*rows)[STRIDE], const float (&sums)[STRIPS][OCTETS][4],
                                   int first_octet, int first_strip) {
#pragma unroll
    for (int i = 0; i < STRIPS * COUNT * 4; i++) {
        int s = i / 4 / COUNT, o = i / 4 % COUNT;
        if (first_octet + o < OCTETS)
            rows[8 * o + 2 * lane_t() + i % 2][(first_strip + s) * EXL3_TILE + i / 2 % 2 * 8 +
                                               lane_g()] = sums[s][first_octet + o][i % 4];
    }
}

/* Returns what eight rotated sums, from `output` on, are multiplied by. */
__device__ inline octet output_scales(const exl3_problem &problem, int member, int output) {
    octet scales = unpack_halves(
        load16(suh_of(problem, member) + problem.k + problem.outputs_before + output));
    float factor = problem.members[member].global_scale / EXL3_RUN;
#pragma unroll
    for (int i = 0; i < 8; i++)
        scales[i] *= factor;
    return scales;
}

/* Unlike fminf and fmaxf, the comparisons here and below let a NaN through. */
__device__ inline uint4 activated_gates(octet gates, float limit) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
        float gate = gates[i] > limit ? limit : gates[i];
        gates[i] = gate * sigmoid(gate);
    }
    return pack(gates);
}

__device__ inline uint4 gated_ups(octet ups, uint4 activated, float limit) {
#pragma unroll
    for (int i = 0; i < 8; i++)
        ups[i] = fabsf(ups[i]) > limit ? copysignf(limit, ups[i]) : ups[i];
    return pack(ups * unpack(activated));
}

/* Returns the `suh` of `rotate_for` for eight outputs, if the call has one. */
__device__ inline uint4 next_suh_at(const exl3_problem &problem, int expert, int output) {
    return problem.next_suh ? load16(problem.next_suh + expert * problem.next_suh_stride + output)
                            : uint4{};
}

/* Stores a lane's eight outputs as the next GEMM's rotated input. Whole warps must call this. */
__device__ inline void store_for_next(bf16 *to, uint4 outputs, uint4 next_suh, bool wanted) {
    uint4 part = rotated_inputs(outputs, next_suh);
    if (wanted)
        store_rotated(to - threadIdx.x % RUN_LANES * 8, part);
}

#endif
