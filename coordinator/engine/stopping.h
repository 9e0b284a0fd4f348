/* These say which tokens end a sequence, and which it may not sample. */
#ifndef COORDINATOR_ENGINE_STOPPING_H
#define COORDINATOR_ENGINE_STOPPING_H

#include "coordinator/engine/model.h"
#include "coordinator/engine/request.h"

bool is_stop_token(const struct model *model, const struct sequence_params *params, int32_t token);

/* Lists the sequence's own biases, then its bans and the stop tokens that `min_tokens` holds back.
 * Returns how many there are. Of two biases for one token, the later counts. */
int32_t list_biases(const struct model *model, const struct sequence_params *params,
                    struct token_value biases[MAX_BIASES]);

#endif
