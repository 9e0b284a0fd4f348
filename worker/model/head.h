/* From tokens to rows and back, for the trunk and the MTP layer alike. */
#ifndef WORKER_MODEL_HEAD_H
#define WORKER_MODEL_HEAD_H

#include "worker/model/pass.h"

/* Into the scratch's block_output. */
void embed(struct pass *pass, const int32_t *tokens);

/* From the scratch's block_input to the step's outputs. See sample_args for the two arrays. */
void choose_tokens(struct pass *pass, const int32_t *row_inputs, int32_t *row_tokens);

#endif
