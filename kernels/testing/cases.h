/* The kernels' test cases. `kernels_test` runs them, and so does a worker, for `lockstep doctor`
 * and at a build's first start. */
#ifndef KERNELS_TESTING_CASES_H
#define KERNELS_TESTING_CASES_H

#include "kernels/device/device.h"

struct rig;

enum test_devices { ON_CPU = 1, ON_CUDA = 2, ON_BOTH = ON_CPU | ON_CUDA };

struct kernel_case {
    const char *name;
    void (*run)(struct rig *);
    enum test_devices devices;
    struct kernel_case *next;
};

void add_kernel_case(struct kernel_case *test);

/* The first of them. */
const struct kernel_case *kernel_cases(void);

static inline bool kernel_case_suits(const struct kernel_case *test, enum device_kind kind) {
    return test->devices & (kind == DEVICE_CUDA ? ON_CUDA : ON_CPU);
}

/* `thorough` adds the large sizes, on a GPU. STATUS_UNSUPPORTED means that the case has only such
 * sizes, and was left out. STATUS_EXHAUSTED means that it lacked memory, and STATUS_INVALID that it
 * disagreed. One case runs at a time. */
struct status run_kernel_case(const struct kernel_case *test, const struct device *device,
                              bool thorough);

#endif
