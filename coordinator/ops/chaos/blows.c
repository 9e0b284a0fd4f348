#include "coordinator/ops/chaos/blows.h"

#include <sys/param.h>

enum { GATHERS_A_LAYER = 4 };

struct trial_extent measure_trial(const struct workload *workload, const struct model *model,
                                  const struct engine_config *config) {
    int32_t unread_tokens = workload->prompt_tokens - workload->history_tokens;
    return (struct trial_extent){
        .ranks = config->ranks,
        .layers = model->shape.layers,
        .prefill_steps = MAX(unread_tokens / step_rows_limit(config->chunk, config->slots), 1),
        .decode_steps = MAX(workload->clients[0].request.max_tokens / (MAX_DRAFTS + 1), 1),
        .history_pages = howmany(workload->history_tokens, PAGE_TOKENS)};
}

/* Returns how many of the phase's moments there are to choose from. */
static int32_t moments_of(const struct trial *trial, struct trial_extent extent) {
    if (trial_strikes(trial, TARGET_DISKS)) /* The pages are followed by a state. */
        return extent.history_pages + 1;
    if (trial->phase == PHASE_GATHER)
        return GATHERS_A_LAYER * extent.layers * extent.prefill_steps;
    if (trial->phase == PHASE_PREFILL)
        return extent.prefill_steps;
    return trial->phase == PHASE_DECODE ? extent.decode_steps : 1;
}

static void inject_everywhere(struct engine *engine, int32_t ranks, struct fault fault) {
    for (int32_t rank = 0; rank < ranks; rank++)
        engine_inject(engine, rank, fault);
}

/* A load or a recovery has to be brought about: by killing the rank that is to load, or another. */
static void arm_workers(struct engine *engine, const struct trial *trial, struct fault fault,
                        int32_t ranks) {
    for (int32_t i = 0; i < trial->blow_count; i++) {
        fault.kind = trial->blows[i].kind->fault;
        engine_inject(engine, trial->blows[i].rank, fault);
    }
    int32_t rank = trial->blows[0].rank, next = (rank + 1) % ranks;
    if (trial->phase == PHASE_LOAD || trial->phase == PHASE_RECOVERY)
        engine_inject(engine, trial->phase == PHASE_LOAD ? rank : next,
                      (struct fault){FAULT_KILL, PHASE_DECODE, 0});
}

void arm_blows(struct engine *engine, const struct trial *trial, struct trial_extent extent) {
    uint64_t seed = ~(uint64_t)trial->seed;
    struct fault fault = {trial->blows[0].kind->fault, trial->phase,
                          (int32_t)draw(&seed, (uint32_t)moments_of(trial, extent))};
    if (trial_strikes(trial, TARGET_DISKS))
        inject_everywhere(engine, extent.ranks, fault);
    else if (trial_tries_the_cache(trial))
        engine_inject(engine, 0, (struct fault){FAULT_STALL, fault.phase, fault.skips});
    else
        arm_workers(engine, trial, fault, extent.ranks);
}

void kill_workers(struct engine *engine, const struct trial *trial, int32_t ranks) {
    struct fault kill = {FAULT_KILL, PHASE_AT_ONCE, 0};
    for (const struct blow *blow = trial->blows; blow < trial->blows + trial->blow_count; blow++) {
        if (blow->kind->target == TARGET_GROUP)
            inject_everywhere(engine, ranks, kill);
        else if (blow->kind->target == TARGET_WORKER)
            engine_inject(engine, blow->rank, kill);
    }
}

void mend_disks(struct engine *engine, int32_t ranks) {
    inject_everywhere(engine, ranks, (struct fault){FAULT_DISK_MENDED, PHASE_IDLE, 0});
}
