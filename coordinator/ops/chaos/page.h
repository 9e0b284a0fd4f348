#ifndef COORDINATOR_OPS_CHAOS_PAGE_H
#define COORDINATOR_OPS_CHAOS_PAGE_H

#include <stdio.h>

#include "coordinator/ops/chaos/campaign.h"

/* Writes one page that needs no other file: what was tried, and a bar for each trial along a time
 * axis. */
void write_chaos_page(FILE *out, const struct campaign_report *report);

#endif
