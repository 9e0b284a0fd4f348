/* The forward pass of GLM-5.3-Flash. These functions only append operations to the pass's list:
 * they say what is computed, and the runner decides when. */
#ifndef WORKER_MODEL_FORWARD_H
#define WORKER_MODEL_FORWARD_H

#include "worker/runner/pass.h"

/* Runs the MTP layer over the step's levels, which write their drafts into the step's tokens. */
void draft_tokens(struct pass *pass);

/* Takes the step from its tokens to its outputs' tokens and log-probabilities. */
void forward(struct pass *pass);

#endif
