#include "coordinator/group/memory_plan.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/host/memory.h"

/* Where contexts are short, the prefix cache may still fill this many pages. */
enum { AMPLE_PAGES = 4096 };

/* What the ranks that draw on one memory ask of it together. */
struct memory_use {
    const char *host;
    int32_t first_rank, ranks, spare_pages;
    uint64_t weight_bytes, scratch_bytes, state_bytes, slot_bytes, point_bytes, page_bytes,
        held_bytes, available_bytes;
};

static int32_t pages_that_fit(const struct memory_use *use) {
    uint64_t fixed_bytes = use->weight_bytes + use->scratch_bytes + use->state_bytes;
    if (fixed_bytes > use->available_bytes)
        return 0;
    if (use->page_bytes == 0)
        return MAX_PAGES;
    return (int32_t)MIN((use->available_bytes - fixed_bytes) / use->page_bytes, MAX_PAGES);
}

static uint64_t planned_state_bytes(const struct offer *offer, int32_t slots,
                                    const struct memory_plan *plan) {
    return offer->slot_bytes * (uint64_t)(slots + plan->snapshots) +
           offer->point_bytes * (uint64_t)plan->points;
}

static struct memory_use use_of(const struct memory_demand *demand, int32_t rank,
                                const struct memory_plan *plan) {
    struct memory_use use = {
        .host = demand->hellos[rank]->host, .first_rank = rank, .available_bytes = UINT64_MAX};
    for (int32_t other = 0; other < demand->ranks; other++) {
        if (strcmp(demand->hellos[other]->memory_id, demand->hellos[rank]->memory_id) != 0)
            continue;
        const struct offer *offer = demand->offers[other];
        use.ranks++;
        use.weight_bytes += planned_weight_bytes(offer, plan);
        use.scratch_bytes += offer->scratch_bytes;
        use.state_bytes += planned_state_bytes(offer, demand->slots, plan);
        use.point_bytes += offer->point_bytes;
        use.held_bytes += offer->held_bytes;
        use.slot_bytes += offer->slot_bytes;
        use.page_bytes += offer->page_bytes;
        use.available_bytes = MIN(use.available_bytes, offer->available_bytes);
    }
    use.available_bytes += MIN(use.held_bytes, UINT64_MAX - use.available_bytes);
    use.spare_pages = pages_that_fit(&use);
    return use;
}

static const char *pools_advice(const struct offer *offer) {
    return offer->driver_keeps_memory
               ? "; NVIDIA's driver may be keeping freed memory: set "
                 "NVreg_EnableSystemMemoryPools=0, as `lockstep doctor` explains"
               : "";
}

static struct status shortage(const struct memory_demand *demand, const struct memory_use *use,
                              int32_t pages, const char *remedy) {
    char who[64];
    if (use->ranks == 1)
        snprintf(who, sizeof who, "rank %d needs", use->first_rank);
    else
        snprintf(who, sizeof who, "%d ranks that share memory need", use->ranks);
    uint64_t cache_bytes;
    if (__builtin_mul_overflow(use->page_bytes, (uint64_t)pages, &cache_bytes))
        cache_bytes = UINT64_MAX;
    const struct offer *offer = demand->offers[use->first_rank];
    char tower[64] = "";
    if (offer->has_vision)
        snprintf(tower, sizeof tower, "; --vision off saves %s a rank",
                 spell_size(offer->vision_bytes).text);
    return status_error(STATUS_EXHAUSTED,
                        "on %s, %s %s of weights, %s of scratch, %s of sequence state and %s of "
                        "cache, and %s is available; %s%s%s",
                        use->host, who, spell_size(use->weight_bytes).text,
                        spell_size(use->scratch_bytes).text, spell_size(use->state_bytes).text,
                        spell_size(cache_bytes).text, spell_size(use->available_bytes).text, remedy,
                        tower, pools_advice(offer));
}

static uint64_t how_many(uint64_t bytes, uint64_t each_bytes, int32_t most) {
    return each_bytes > 0 ? MIN(bytes / each_bytes, (uint64_t)most) : (uint64_t)most;
}

/* Returns the most that whole attention matrices add to any rank. */
static uint64_t whole_attention_bytes(const struct memory_demand *demand) {
    uint64_t most = 0;
    for (int32_t rank = 0; rank < demand->ranks; rank++)
        most = MAX(most, demand->offers[rank]->whole_attention_bytes);
    return most;
}

static bool demands_whole_attention(const struct memory_demand *demand) {
    return demand->attention_layout == ATTENTION_WHOLE && whole_attention_bytes(demand) > 0;
}

static struct memory_plan states_that_fit(const struct memory_demand *demand,
                                          int32_t wanted_pages) {
    struct memory_plan least = {.points = demand->points_are_firm ? demand->most_points : 0,
                                .whole_attention = demands_whole_attention(demand)};
    struct memory_plan plan = {.snapshots = demand->most_snapshots,
                               .points = demand->most_points,
                               .whole_attention = least.whole_attention};
    for (int32_t rank = 0; rank < demand->ranks; rank++) {
        struct memory_use use = use_of(demand, rank, &least);
        int32_t needed = demand->context_is_firm ? wanted_pages : 1;
        if (use.spare_pages < needed)
            return least;
        uint64_t free_bytes =
            use.available_bytes - use.weight_bytes - use.scratch_bytes - use.state_bytes;
        uint64_t bytes = MIN(free_bytes / 4, free_bytes - use.page_bytes * (uint64_t)needed);
        if (!demand->points_are_firm) {
            uint64_t for_snapshots =
                use.slot_bytes * how_many(bytes / 2, use.slot_bytes, plan.snapshots);
            plan.points = (int32_t)how_many(bytes - for_snapshots, use.point_bytes, plan.points);
        }
        bytes -= MIN(bytes, use.point_bytes * (uint64_t)plan.points);
        plan.snapshots = (int32_t)how_many(bytes, use.slot_bytes, plan.snapshots);
    }
    return plan;
}

static struct memory_use tightest_use(const struct memory_demand *demand,
                                      const struct memory_plan *plan) {
    struct memory_use tightest = use_of(demand, 0, plan);
    for (int32_t rank = 1; rank < demand->ranks; rank++) {
        struct memory_use use = use_of(demand, rank, plan);
        if (use.spare_pages < tightest.spare_pages)
            tightest = use;
    }
    return tightest;
}

bool plan_fits(const struct memory_demand *demand, const struct memory_plan *plan) {
    return tightest_use(demand, plan).spare_pages >= plan->pages;
}

int32_t most_pages_that_fit(const struct memory_demand *demand) {
    struct memory_plan bare = {.whole_attention = demands_whole_attention(demand)};
    return tightest_use(demand, &bare).spare_pages;
}

static void spend_spare_pages_on_attention(const struct memory_demand *demand,
                                           struct memory_plan *plan) {
    struct memory_plan whole = *plan;
    whole.whole_attention = true;
    whole.pages = MIN(plan->pages, tightest_use(demand, &whole).spare_pages);
    if (whole.pages >= (demand->most_pages > 0 ? plan->pages : howmany(plan->context, PAGE_TOKENS)))
        *plan = whole;
}

struct status plan_memory(const struct memory_demand *demand, struct memory_plan *plan) {
    int32_t wanted = howmany(demand->context, PAGE_TOKENS);
    *plan = states_that_fit(demand, wanted);
    struct memory_use tightest = tightest_use(demand, plan);
    int32_t fit = tightest.spare_pages;

    if (fit == 0) {
        const char *remedy = tightest.weight_bytes >= tightest.available_bytes
                                 ? "free some memory, or use more nodes or a smaller checkpoint"
                                 : "lower --context, --parallel or --chunk, or use more nodes";
        return status_within(
            shortage(demand, &tightest, demand->context_is_firm ? wanted : 1, remedy),
            "the model does not fit in memory");
    }
    if (fit < wanted && demand->context_is_firm) {
        char remedy[96];
        snprintf(remedy, sizeof remedy, "use --context %d or less, or lower --parallel or --chunk",
                 fit * PAGE_TOKENS);
        return status_within(shortage(demand, &tightest, wanted, remedy),
                             "--context %d does not fit in memory", demand->context);
    }
    int32_t useful =
        MAX(wanted * demand->slots, MIN(wanted * (demand->slots + plan->snapshots), AMPLE_PAGES));
    plan->pages = MIN(fit, demand->most_pages > 0 ? demand->most_pages : useful);
    plan->context = plan->pages < wanted ? plan->pages * PAGE_TOKENS : demand->context;
    if (demand->attention_layout == ATTENTION_AUTOMATIC && whole_attention_bytes(demand) > 0)
        spend_spare_pages_on_attention(demand, plan);
    return status_ok();
}

bool fits_without_tower(struct memory_demand demand) {
    struct offer *offers = allocate((size_t)demand.ranks, sizeof *offers);
    for (int32_t rank = 0; rank < demand.ranks; rank++) {
        struct offer *offer = &offers[rank];
        *offer = *demand.offers[rank];
        /* An offer does not say how the tower's bytes divide, and only the sum matters. */
        uint64_t fixed_bytes = offer->weight_bytes + offer->scratch_bytes;
        offer->weight_bytes = fixed_bytes - MIN(offer->vision_bytes, fixed_bytes);
        offer->scratch_bytes = 0;
        demand.offers[rank] = offer;
    }
    bool fits = !failed(plan_memory(&demand, &(struct memory_plan){0}));
    free(offers);
    return fits;
}

struct status replan_memory(struct memory_demand demand, int32_t *kept_points,
                            struct memory_plan *plan) {
    demand.context_is_firm = false;
    struct memory_demand keeping = demand;
    keeping.most_points = *kept_points;
    keeping.points_are_firm = true;
    if (*kept_points != NO_KEPT_POINTS && !failed(plan_memory(&keeping, plan)))
        return status_ok();
    *kept_points = NO_KEPT_POINTS;
    return plan_memory(&demand, plan);
}

struct rank_memory planned_rank_memory(const struct memory_demand *demand,
                                       const struct memory_plan *plan, int32_t rank) {
    const struct offer *offer = demand->offers[rank];
    struct memory_use shared = use_of(demand, rank, plan);
    uint64_t taken_bytes = shared.weight_bytes + shared.scratch_bytes + shared.state_bytes +
                           shared.page_bytes * (uint64_t)plan->pages;
    return (struct rank_memory){.weight_bytes = planned_weight_bytes(offer, plan),
                                .scratch_bytes = offer->scratch_bytes,
                                .kv_cache_bytes = offer->page_bytes * (uint64_t)plan->pages,
                                .state_bytes = planned_state_bytes(offer, demand->slots, plan),
                                .spare_bytes = shared.available_bytes - taken_bytes};
}

const char *driver_pools_advice(const struct memory_demand *demand,
                                const struct memory_plan *plan) {
    return pools_advice(demand->offers[tightest_use(demand, plan).first_rank]);
}

struct reclaim_report describe_reclaim(const struct memory_demand *demand,
                                       const struct memory_plan *plan, int32_t rank) {
    struct reclaim_report report = {0};
    for (int32_t earlier = 0; earlier < rank; earlier++)
        if (strcmp(demand->hellos[earlier]->memory_id, demand->hellos[rank]->memory_id) == 0)
            return report;
    struct memory_use use = use_of(demand, rank, plan);
    uint64_t unused_bytes = demand->offers[rank]->unused_bytes;
    uint64_t bytes = use.weight_bytes + use.scratch_bytes + use.state_bytes +
                     use.page_bytes * (uint64_t)plan->pages;
    bytes -= MIN(use.held_bytes, bytes);
    report.is_needed = unused_bytes > 0 && unused_bytes < bytes;
    if (report.is_needed && bytes - unused_bytes > bytes / 4)
        snprintf(report.warning, sizeof report.warning,
                 "%s is to be allocated and MemFree is only %s, so the host may stall or freeze "
                 "while it reclaims its page cache; before a start, run "
                 "`sync; echo 3 | sudo tee /proc/sys/vm/drop_caches`",
                 spell_size(bytes).text, spell_size(unused_bytes).text);
    return report;
}

struct layout_report describe_attention_layout(const struct memory_demand *demand,
                                               const struct memory_plan *plan) {
    uint64_t bytes = whole_attention_bytes(demand);
    struct layout_report report = {.whole_bytes = bytes};
    if (bytes == 0)
        return report;
    if (plan->whole_attention)
        snprintf(report.text, sizeof report.text,
                 "attention matrices are whole, which adds %s to a rank's weights",
                 spell_size(bytes).text);
    else
        snprintf(report.text, sizeof report.text,
                 "attention matrices are sliced; whole ones would add %s to a rank's weights%s",
                 spell_size(bytes).text,
                 demand->attention_layout == ATTENTION_AUTOMATIC ? ", which the cache needs" : "");
    return report;
}
