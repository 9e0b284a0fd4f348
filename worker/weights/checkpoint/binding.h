/* Which tensors make up a matrix, and so what its format is. Headers alone decide it. */
#ifndef WORKER_WEIGHTS_CHECKPOINT_BINDING_H
#define WORKER_WEIGHTS_CHECKPOINT_BINDING_H

#include "worker/weights/checkpoint/checkpoint.h"
#include "worker/weights/source.h"

enum { FP8_BLOCK = 128 };

enum csf32_part { CSF_BASES, CSF_CODES, CSF_PAGE_BASES, CSF_OFFSETS, CSF_EXCEPTIONS, CSF_PARTS };

/* Every tensor here has the type and shape that the format needs. Those it lacks are NULL. */
struct binding {
    struct stored_matrix stored; /* its rows are the tensors', which may be fused or padded */
    int32_t first_row;           /* of the matrix that was asked for */
    const struct stored_tensor *values, *scales;
    const struct stored_tensor *multiplier, *divisor, *csf32[CSF_PARTS]; /* NVFP4 */
    const struct stored_tensor *suh, *svh, *marker;                      /* EXL3 */
};

struct status bind_matrix(const struct checkpoint *checkpoint, const struct stored_matrix *matrix,
                          struct binding *binding);

/* Gives the format of a tensor of BF16, F16 or F32. */
enum matrix_format float_format(const struct stored_tensor *tensor);

#endif
