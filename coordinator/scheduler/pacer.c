#include "coordinator/scheduler/pacer.h"

#include <sys/param.h>

/* The rest of the budget is left for jitter, and for sequences that join. */
static const double AIM = 0.8;

/* A step's time is concave in its work: weights are read once, whatever the rows. So scaling up a
 * step that was quick enough is safe, and approaches the aim from below. Scaling down is not: a
 * step far over the aim says nothing of small ones, and the climb starts again. */
void pacer_note(struct pacer *pacer, double work, int64_t elapsed_us, bool paced) {
    double ratio = AIM * (double)pacer->budget_us / (double)MAX(elapsed_us, 1);
    if (ratio >= 1)
        pacer->allowance = MAX(pacer->allowance, work * ratio);
    else if (paced)
        pacer->allowance = work * ratio * ratio;
    else if (work <= pacer->allowance)
        pacer->allowance = 0;
}
