/* Each section of a report leaves out what may be private. As a second defence, the keys and tokens
 * that can be found on this machine are then struck from the whole text. */
#ifndef COORDINATOR_OPS_REPORT_SECRETS_H
#define COORDINATOR_OPS_REPORT_SECRETS_H

#include "base/buffer.h"
#include "coordinator/ops/report/variables.h"

/* Strikes the values of variables whose names suggest a secret, and the cluster keys that the
 * settings name, from `text`. */
void withhold_secrets(const struct variables *variables, struct buffer *text);

#endif
