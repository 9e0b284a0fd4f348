/* How many drafts each sequence is offered: as many as give the most tokens for the time. */
#ifndef COORDINATOR_SCHEDULER_DRAFT_DEPTH_H
#define COORDINATOR_SCHEDULER_DRAFT_DEPTH_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/model/limits.h"

/* How one sequence's drafts from one source have fared, favouring recent steps. The struct starts
 * zeroed. */
struct acceptance {
    double kept, tried;
};

void acceptance_note(struct acceptance *acceptance, int32_t offered, int32_t kept);

/* Returns the chance that a draft is kept, given that those before it were. */
double acceptance_rate(const struct acceptance *acceptance);

/* What a decode step takes, by its rows; 0 where that is not known. */
struct decode_prices {
    double us[MAX_DECODE_ROWS + 1];
};

void decode_prices_note(struct decode_prices *prices, int32_t rows, double elapsed_us);

/* One sequence's acceptance rate, the most drafts that it may have, and how many it gets. */
struct draft_bid {
    double rate;
    int32_t most, depth;
};

/* Sets each bid's depth. The step has a row for each bid, and every `most` must fit beside them.
 * A step with drafts has the `prices`, and one without any has the `plain` ones. With `explore`,
 * each goes one deeper, so that a bad price or rate is not believed for ever. */
void choose_depths(const struct decode_prices *prices, const struct decode_prices *plain,
                   struct draft_bid *bids, int32_t count, bool explore);

#endif
