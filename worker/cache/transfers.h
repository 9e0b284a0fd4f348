#ifndef WORKER_CACHE_TRANSFERS_H
#define WORKER_CACHE_TRANSFERS_H

#include "worker/model/pass.h"

/* Issues a checked plan's copies, in order. Some are gathers, which add to the digest of the pass's
 * step. */
struct status issue_copies(struct pass *pass, struct step_builder *builder,
                           const struct step_plan *plan);

#endif
