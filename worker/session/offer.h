#ifndef WORKER_SESSION_OFFER_H
#define WORKER_SESSION_OFFER_H

#include "base/host/memory.h"
#include "worker/runner/runner.h"

enum memory_kind memory_kind_of(const struct device *device);

/* What the engine will cost and what memory there is for it: all of an offer but the address.
 * `kept` is an earlier epoch's engine, or NULL. */
struct status offer_make(const struct runner *runner, const struct runner *kept,
                         struct offer *offer);

/* Adds what the coordinator should know of a host whose memory a GPU's driver draws on. `root` is
 * put before /proc. */
void offer_describe_host(const char *root, const struct device *device, struct offer *offer);

/* A GB10 as far as runner_create() and offer_make() look. It cannot compute. */
struct device sizing_gpu(void);

#endif
