#include "coordinator/ops/bench/breakdown.h"

#include <sys/param.h>

static const struct {
    const char *key, *label;
} NAMES[MAX_PARTS] = {
    [WORK_EXPERTS] = {"experts", "routed experts"},
    [WORK_DENSE] = {"dense", "dense GEMMs"},
    [WORK_ATTENTION] = {"attention", "sparse attention"},
    [WORK_INDEXER] = {"indexer", "indexer"},
    [WORK_DELTA] = {"delta", "KDA's delta rule"},
    [WORK_MHC] = {"mhc", "mHC"},
    [WORK_ROUTING] = {"routing", "routing"},
    [WORK_ASSEMBLY] = {"assembly", "copies and digests"},
    [WORK_SAMPLING] = {"sampling", "sampling"},
    [WORK_ROWWISE] = {"rowwise", "norms and look-ups"},
    [WORK_ALL_GATHER] = {"all_gather", "all-gather"},
    [WORK_ALL_TO_ALL] = {"all_to_all", "all-to-all"},
    [WORK_ONESHOT_GATHER] = {"oneshot_gather", "one-shot gather"},
    [WORK_KINDS] = {"host", "host and cache"},
};

static struct work_total total_of(const struct step_profile *sum, int32_t kind) {
    if (kind < WORK_KINDS)
        return sum->work[kind];
    uint64_t rest_us = sum->elapsed_us;
    for (int32_t other = 0; other < WORK_KINDS; other++)
        rest_us -= MIN(sum->work[other].us, rest_us);
    return (struct work_total){.us = rest_us};
}

static const char *transport_of(const struct bench_subject *subject, int32_t kind) {
    if (kind == WORK_KINDS || !work_crosses_links((enum work_kind)kind))
        return NULL;
    return transport_name(kind == WORK_ONESHOT_GATHER ? subject->oneshot_transport
                                                      : subject->bulk_transport);
}

static void add_part(const struct bench_subject *subject, const struct profiled_steps *profiled,
                     int32_t kind, struct breakdown *breakdown) {
    struct step_part part = {kind, NAMES[kind].key, NAMES[kind].label,
                             .transport = transport_of(subject, kind)};
    double launches = 0, part_ms = 0, all_ms = 0;
    for (int32_t rank = 0; rank < breakdown->ranks; rank++) {
        struct work_total total = total_of(&profiled->sums[rank], kind);
        double steps = profiled->steps[rank];
        part.ranks[rank] =
            (struct part_on_rank){(double)total.launches / steps, 1e-3 * (double)total.us / steps,
                                  (double)total.received_bytes / steps};
        launches += part.ranks[rank].launches;
        part_ms += part.ranks[rank].ms;
        all_ms += breakdown->ms[rank];
    }
    part.share = all_ms > 0 ? part_ms / all_ms : 0;
    if (launches > 0 || kind == WORK_KINDS)
        breakdown->parts[breakdown->part_count++] = part;
}

bool break_down(const struct bench_results *results, enum step_kind kind,
                struct breakdown *breakdown) {
    const struct profiled_steps *profiled = &results->profiles[kind];
    if (profiled->steps[0] == 0)
        return false;
    *breakdown = (struct breakdown){.steps = profiled->steps[0],
                                    .rows = (double)profiled->sums[0].rows / profiled->steps[0]};
    /* A group that has lost a rank has fewer than it began with. */
    for (int32_t rank = 0; rank < MAX_RANKS && profiled->steps[rank] > 0; rank++)
        breakdown->ms[breakdown->ranks++] =
            1e-3 * (double)profiled->sums[rank].elapsed_us / profiled->steps[rank];
    for (int32_t part = 0; part < MAX_PARTS; part++)
        add_part(&results->subject, profiled, part, breakdown);
    return true;
}
