/* Filler is made-up prose, for prompts that need a length and no meaning. */
#ifndef COORDINATOR_OPS_EVAL_FILLER_H
#define COORDINATOR_OPS_EVAL_FILLER_H

#include <stdint.h>

#include "base/buffer.h"

/* Appends sentence `number` of an endless series, which is the same in every run. A sentence begins
 * with a space, ends with a full stop, and has no digit. */
void append_filler_sentence(struct buffer *text, uint64_t number);

#endif
