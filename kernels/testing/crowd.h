/* Some races show only while another kernel shares the multiprocessors. */
#ifndef KERNELS_TESTING_CROWD_H
#define KERNELS_TESTING_CROWD_H

#include "kernels/device/device.h"

/* Launches a kernel that keeps every multiprocessor's shared memory busy for a while, so that other
 * kernels' loads queue there. It leaves them room. */
C_LINKAGE void crowd_gpu(struct device *gpu, int32_t cycles);

#endif
