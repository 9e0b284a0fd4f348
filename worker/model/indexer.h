#ifndef WORKER_MODEL_INDEXER_H
#define WORKER_MODEL_INDEXER_H

#include "worker/model/pass.h"

/* From the scratch's normalised low-rank queries and head weights, leaves every row's picks in the
 * scratch of every rank, dividing the work as the step's plan says. */
void pick_pools(struct pass *pass, const struct indexer_weights *weights,
                const struct layer_cache *cache);

/* The end of a split pick_pools(): from each rank's own choices to everyone's picks. */
void exchange_choices(struct pass *pass);

#endif
