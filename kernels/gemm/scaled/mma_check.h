/* Compares a GPU's block-scaled MMAs with their emulations, which are what the tests have run. */
#ifndef KERNELS_GEMM_SCALED_MMA_CHECK_H
#define KERNELS_GEMM_SCALED_MMA_CHECK_H

#include "base/status.h"
#include "kernels/device/operation.h"

enum scaled_mma { MMA_MXFP8, MMA_NVFP4, SCALED_MMAS };
enum { MMA_LANES = 32 };

/* These are one MMA's registers. Both sets of sums are added to, one by the function that GEMMs
 * call and the other by its emulation. */
struct mma_trial {
    enum scaled_mma kind;
    struct mma_lane {
        uint32_t a[4], b[2], a_scales, b_scales;
        float sums[4], emulated_sums[4];
    } lanes[MMA_LANES];
};

/* The trials are in device memory. */
C_LINKAGE void run_mma_trials_cuda(struct device *device, struct mma_trial *trials, int32_t count);

/* Fails with STATUS_UNSUPPORTED if they disagree on random registers. A CPU has nothing to check.
 */
C_LINKAGE struct status check_scaled_mmas(struct device *device);

#endif
