#include "base/alloc.h"
#include "kernels/device/device.h"

enum { TRIALS = 64 };

/* The two add in different orders, which moves a sum by some 1e-7 of the largest. An operand that
 * is misplaced or misread moves it by a thousand times this tolerance. */
static const float TOLERANCE = 1e-4F;

/* The trials take these in turn. A range has 16 scales. Small NVFP4 scales include zero and the
 * subnormals, and large scales reach the largest that is allowed. */
enum scale_range { SCALES_MIDDLING, SCALES_SMALL, SCALES_LARGE, SCALE_RANGES };
static const uint8_t LEAST_SCALES[SCALED_MMAS][SCALE_RANGES] = {
    [MMA_MXFP8] = {0x70, 0x60, MXFP8_SCALE_LIMIT - 15}, [MMA_NVFP4] = {0x30, 0x00, 0x6F}};

/* No e4m3 code is a NaN. */
static void fill_trial(struct mma_trial *trial, int32_t number) {
    enum scale_range range = number / SCALED_MMAS % SCALE_RANGES;
    trial->kind = number % SCALED_MMAS;
    uint32_t least_scales = LEAST_SCALES[trial->kind][range] * 0x01010101U;
    uint64_t draws = 0;
    for (struct mma_lane *lane = trial->lanes; lane < trial->lanes + MMA_LANES; lane++) {
        uint8_t codes[sizeof lane->a + sizeof lane->b];
        for (size_t i = 0; i < sizeof codes; i++) {
            codes[i] = (uint8_t)counted_bits(number, draws++);
            codes[i] -= trial->kind == MMA_MXFP8 && (codes[i] & 0x7F) == 0x7F;
        }
        memcpy(lane->a, codes, sizeof lane->a);
        memcpy(lane->b, codes + sizeof lane->a, sizeof lane->b);
        lane->a_scales = least_scales + (counted_bits(number, draws++) & 0x0F0F0F0F);
        lane->b_scales = least_scales + (counted_bits(number, draws++) & 0x0F0F0F0F);
        for (int i = 0; i < 4; i++)
            lane->sums[i] = lane->emulated_sums[i] =
                range == SCALES_SMALL ? 0 : 100 * counted_normal(number, draws++);
    }
}

static struct status judge_trial(const struct device *device, const struct mma_trial *trial) {
    float largest = 0;
    for (int32_t lane = 0; lane < MMA_LANES; lane++)
        largest = largest_magnitude(trial->lanes[lane].emulated_sums, 4, largest);
    for (const struct mma_lane *lane = trial->lanes; lane < trial->lanes + MMA_LANES; lane++)
        for (int i = 0; i < 4; i++)
            if (!(fabsf(lane->sums[i] - lane->emulated_sums[i]) <= TOLERANCE * largest))
                return status_error(STATUS_UNSUPPORTED,
                                    "on %s the block-scaled %s instruction gives %g where its "
                                    "emulation gives %g; use --activations bf16",
                                    device->name, trial->kind == MMA_MXFP8 ? "MXFP8" : "NVFP4",
                                    lane->sums[i], lane->emulated_sums[i]);
    return status_ok();
}

struct status check_scaled_mmas(struct device *device) {
    const struct device_ops *ops = device->ops;
    if (!ops->run_mma_trials)
        return status_ok();
    size_t bytes = sizeof(struct mma_trial[TRIALS]);
    void *memory = NULL;
    TRY(ops->allocate(device, bytes, &memory));
    struct mma_trial *trials = allocate(TRIALS, sizeof *trials);
    for (int32_t i = 0; i < TRIALS; i++)
        fill_trial(&trials[i], i);
    ops->upload(device, memory, trials, bytes);
    ops->run_mma_trials(device, memory, TRIALS);
    ops->download(device, trials, memory, bytes);
    struct status status = device_finish(device);
    for (int32_t i = 0; i < TRIALS && !failed(status); i++)
        status = judge_trial(device, &trials[i]);
    free(trials);
    ops->release(device, memory);
    return status;
}
