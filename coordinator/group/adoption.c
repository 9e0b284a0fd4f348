#include "coordinator/group/adoption.h"

#include <sys/param.h>

/* Free memory is never twice the same, so a pool that is already held may be this fraction too big.
 */
enum { SLACK = 32 };

uint64_t demand_hash(const struct memory_demand *demand) {
    int32_t settings[] = {demand->ranks,      demand->slots,           demand->context,
                          demand->most_pages, demand->context_is_firm, demand->most_snapshots,
                          demand->most_points};
    return key_extend((struct cache_key){0}, settings, sizeof settings / sizeof *settings).low;
}

/* A pool that was planned for the same settings need only fit. Another must also be about as large
 * as a fresh one. */
static bool suits(const struct memory_demand *demand, const struct offer *offer,
                  const struct memory_plan *fresh, const struct memory_plan *held) {
    struct memory_plan smaller = *held;
    smaller.pages -= held->pages / SLACK;
    bool is_ample = held->pages >= fresh->pages - fresh->pages / SLACK &&
                    held->points >= MAX(fresh->points - 1, 1) && offer->labelled_tokens > 0 &&
                    (demand->most_pages == 0 || held->pages <= demand->most_pages);
    return (offer->held_demand == demand_hash(demand) || is_ample) &&
           (!demand->context_is_firm || held->context == fresh->context) &&
           plan_fits(demand, &smaller);
}

int32_t adopt_held_cache(const struct memory_demand *demand, struct memory_plan *plan) {
    const struct offer *best = demand->offers[0];
    for (int32_t rank = 1; rank < demand->ranks; rank++)
        if (demand->offers[rank]->labelled_tokens > best->labelled_tokens || best->held_pages == 0)
            best = demand->offers[rank];
    if (best->held_pages < 1 || best->held_pages > MAX_PAGES || best->held_points < 0 ||
        best->held_points > MAX_POINTS)
        return 0;
    struct memory_plan held = *plan;
    held.pages = best->held_pages;
    held.points = best->held_points;
    held.context = (int32_t)MIN(plan->context, (int64_t)held.pages * PAGE_TOKENS);
    if (!suits(demand, best, plan, &held))
        return 0;
    *plan = held;
    if (best->labelled_tokens == 0 || plan->snapshots == 0)
        return 0;
    int32_t keepers = 0;
    for (int32_t rank = 0; rank < demand->ranks; rank++) {
        const struct offer *offer = demand->offers[rank];
        keepers |= (offer->labels_digest == best->labels_digest &&
                    offer->held_pages == held.pages && offer->held_points == held.points)
                   << rank;
    }
    return keepers;
}
