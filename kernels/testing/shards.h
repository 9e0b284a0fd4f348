/* Inputs that lie as an all-gather leaves them. */
#ifndef KERNELS_TESTING_SHARDS_H
#define KERNELS_TESTING_SHARDS_H

#include "kernels/testing/rig.h"

/* Cuts the host's rows at the bounds of `cut`, and puts the shards on the device. */
struct gathered put_shards(struct rig *rig, const void *whole, int32_t rows, struct gathered cut);

/* Does the same at uneven bounds, and gives the shards a digest of their own. Of four shards, the
 * second is empty. */
struct gathered put_uneven_shards(struct rig *rig, const void *whole, int32_t rows,
                                  size_t row_bytes, int32_t ranks);

/* Asserts that the shards' digest is what `assemble` makes of them. */
void assert_digested(struct rig *rig, struct gathered input, int32_t rows);

#endif
