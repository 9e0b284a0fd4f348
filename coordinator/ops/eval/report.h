/* These append a report of the parts of an evaluation that were finished. */
#ifndef COORDINATOR_OPS_EVAL_REPORT_H
#define COORDINATOR_OPS_EVAL_REPORT_H

#include "coordinator/ops/eval/evaluation.h"

void put_eval_tables(struct buffer *out, const struct evaluation *evaluation);
void put_eval_json(struct buffer *out, const struct evaluation *evaluation);

#endif
