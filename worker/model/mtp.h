/* The MTP layer. Its row p takes the trunk's hidden state p and token p + 1, and predicts token
 * p + 2. A chained row takes the layer's own last state and draft instead. */
#ifndef WORKER_MODEL_MTP_H
#define WORKER_MODEL_MTP_H

#include "worker/model/pass.h"

/* Before the trunk: runs the step's levels, which write their drafts into its tokens. */
void predict_drafts(struct pass *pass);

/* After the trunk, whose final states are in the scratch's block_input: fills the layer's caches
 * for the step's rows, over what chained rows left there, and keeps the last states. */
void keep_mtp_in_step(struct pass *pass);

#endif
