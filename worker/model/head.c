/* The head. Every rank gathers whole rows of logits, and samples for itself. */
#include "worker/model/blocks.h"

enum { LOGIT_ROWS = 64 }; /* This many rows of logits are held at once. */

void choose_tokens(struct pass *pass, const struct weight *head, struct tensor states,
                   const int32_t *row_inputs, int32_t *row_tokens) {
    const struct step *step = pass->step;
    for (int32_t first = 0; first < step->outputs; first += LOGIT_ROWS) {
        struct tensor logits = gemm_of_rows(pass, head, states, step->device.output_rows + first,
                                            min_i32(LOGIT_ROWS, step->outputs - first));
        sample(pass, all_gather(pass, logits), first, row_inputs, row_tokens);
        end_block(pass, states);
    }
}
