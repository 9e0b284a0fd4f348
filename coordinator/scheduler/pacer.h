/* The pacer learns from the steps so far how much prefill may share a step with decode segments. */
#ifndef COORDINATOR_SCHEDULER_PACER_H
#define COORDINATOR_SCHEDULER_PACER_H

#include <stdbool.h>
#include <stdint.h>

struct pacer {
    int64_t budget_us;
    double allowance; /* in the unit of the work that is noted */
};

/* A step with `work` in its prefill rows took this long. It was `paced` if the allowance applied.
 */
void pacer_note(struct pacer *pacer, double work, int64_t elapsed_us, bool paced);

#endif
