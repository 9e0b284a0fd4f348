/* A campaign's outcomes, for people and for programs. */
#ifndef COORDINATOR_OPS_CHAOS_REPORT_H
#define COORDINATOR_OPS_CHAOS_REPORT_H

#include <stdio.h>

#include "coordinator/ops/chaos/campaign.h"

/* Writes a row for each rank and fault, with the longest times. */
void write_chaos_table(FILE *out, const struct campaign_report *report);

void write_chaos_json(FILE *out, const struct campaign_report *report);

#endif
