/* A campaign's outcomes, for people and for programs. */
#ifndef COORDINATOR_OPS_CHAOS_REPORT_H
#define COORDINATOR_OPS_CHAOS_REPORT_H

#include <stdio.h>

#include "coordinator/ops/chaos/campaign.h"

struct campaign_report {
    const struct trial *trials;
    const struct trial_outcome *outcomes;
    int32_t count;
};

const char *verdict_name(enum trial_verdict verdict);

/* A row for each rank and fault, with the longest times. */
void write_table(FILE *out, const struct campaign_report *report);

void write_json(FILE *out, const struct campaign_report *report);

/* One page that needs no other file: a bar for each trial. */
void write_timeline(FILE *out, const struct campaign_report *report);

#endif
