/* H100 and GB10 share these matrix and copy instructions.
 *
 * In an m16n8k16 MMA, lane 4g + t holds rows g and g + 8 of A, column g of B, and columns 2t and
 * 2t + 1 of rows g (sums 0, 1) and g + 8 (sums 2, 3) of the result. */
#ifndef KERNELS_DEVICE_CUDA_TENSOR_CORE_CUH
#define KERNELS_DEVICE_CUDA_TENSOR_CORE_CUH

#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/vectors.cuh"

__device__ inline int lane_g() {
    return lane_index() / 4;
}

__device__ inline int lane_t() {
    return lane_index() % 4;
}

__device__ inline void mma(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

/* This MMA takes float16 operands. */
__device__ inline void mma_halves(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

/* Turns two adjacent result tiles into the A operand of a further MMA. */
template <auto PACK = pack_pair>
__device__ inline uint4 sums_as_operand(const float (&left)[4], const float (&right)[4]) {
    return {PACK(left[0], left[1]), PACK(left[2], left[3]), PACK(right[0], right[1]),
            PACK(right[2], right[3])};
}

__device__ inline uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

enum class quarters { down_first, across_first };

template <quarters ORDER>
__device__ inline uint32_t tile_row_address(const bf16 *corner, int stride) {
    int minor = lane_index() / 8 % 2 * 8, major = lane_index() / 16 * 8;
    int row = lane_index() % 8 + (ORDER == quarters::down_first ? minor : major);
    return shared_address(corner + row * stride + (ORDER == quarters::down_first ? major : minor));
}

/* Loads four 8 x 8 matrices. Lane 8i + r gives the address of row r of matrix i. */
template <bool TRANSPOSED>
__device__ inline uint4 load_quarters(uint32_t at) {
    uint4 v;
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                     : "r"(at)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                     : "r"(at)
                     : "memory");
    return v;
}

/* Loads the four 8 x 8 quarters of the 16 x 16 tile at `corner` in shared memory. A tile that is
 * stored by rows is an A operand when taken down first, and two B operands (x, y and z, w) when
 * taken across first. For a transposed tile the two orders trade places. */
template <quarters ORDER, bool TRANSPOSED = false>
__device__ inline uint4 load_tile(const bf16 *corner, int stride) {
    return load_quarters<TRANSPOSED>(tile_row_address<ORDER>(corner, stride));
}

/* Stores the transpose of an A operand. */
__device__ inline void store_tile_transposed(bf16 *corner, int stride, uint4 v) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     tile_row_address<quarters::across_first>(corner, stride)),
                 "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
                 : "memory");
}

/* Transposes an 8 x 8 tile of which lane 4g + t holds columns 2t and 2t + 1 of row g. */
__device__ inline uint32_t transpose_8x8(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

/* Starts a 16-byte copy to shared memory; writes zeros instead, reading nothing, unless `real`. */
__device__ inline void copy_async(void *to, const void *from, bool real = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(real ? 16 : 0)
                 : "memory");
}

/* Starts the same copy if `wanted`, and otherwise writes nothing. */
__device__ inline void copy_async_if(bool wanted, void *to, const void *from) {
    asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %2, 0; @wanted "
                 "cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(shared_address(to)),
                 "l"(from), "r"(int(wanted))
                 : "memory");
}

__device__ inline void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until at most PENDING of this thread's committed groups are unfinished. */
template <int PENDING>
__device__ inline void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

#endif
