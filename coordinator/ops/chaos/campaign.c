#include "coordinator/ops/chaos/campaign.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "coordinator/ops/chaos/workload.h"

enum { LOOK_US = 5000, GATHERS_TO_SKIP = 8, STEPS_TO_SKIP = 2 };

enum stage { STAGE_BETWEEN, STAGE_FAULTY, STAGE_REFERENCE };

struct campaign {
    struct event_base *loop;
    const struct model *model;
    const struct engine_config *engine_config;
    double trial_limit_s;
    struct campaign_report *report;
    struct engine *engine;
    struct status failure;
    struct trial_outcome *outcome; /* of the current trial */
    enum stage stage;
    struct workload workload;
    struct reply faulty[WORKLOAD_REQUESTS];
    uint64_t epoch; /* in which the fault struck, and then in which the reference began */
    struct scheduler_counters before; /* the trial */
    int64_t origin_ms;
};

const char *verdict_name(enum trial_verdict verdict) {
    static const char *const names[] = {"same", "different", "error", "missed", "stuck"};
    return names[verdict];
}

static int64_t elapsed_ms(const struct campaign *campaign) {
    return monotonic_ms() - campaign->origin_ms;
}

static const struct trial *current_trial(const struct campaign *campaign) {
    return &campaign->report->scenario.trials[campaign->report->count];
}

static void on_failure(void *context, const struct status *cause) {
    struct campaign *campaign = context;
    campaign->failure = *cause;
    event_base_loopbreak(campaign->loop);
}

static void on_struck(void *context, struct fault fault) {
    struct campaign *campaign = context;
    if (campaign->stage == STAGE_BETWEEN || fault.phase != current_trial(campaign)->phase)
        return;
    struct trial_outcome *outcome = campaign->outcome;
    if (outcome->blows_struck++ == 0) {
        outcome->struck_ms = elapsed_ms(campaign);
        campaign->epoch = engine_report(campaign->engine).group->epoch;
    }
}

/* A load or a recovery has to be brought about: by killing the rank that is to load, or another. */
static void inject(struct campaign *campaign) {
    const struct trial *trial = current_trial(campaign);
    uint64_t seed = ~(uint64_t)trial->seed;
    struct fault fault = {.phase = trial->phase};
    if (trial->phase == PHASE_GATHER)
        fault.skips =
            (int32_t)draw(&seed, GATHERS_TO_SKIP * (uint32_t)campaign->model->shape.layers);
    if (trial->phase == PHASE_PREFILL || trial->phase == PHASE_DECODE)
        fault.skips = (int32_t)draw(&seed, STEPS_TO_SKIP);
    for (int32_t i = 0; i < trial->blow_count; i++) {
        fault.kind = trial->blows[i].kind;
        engine_inject(campaign->engine, trial->blows[i].rank, fault);
    }
    int32_t rank = trial->blows[0].rank, next = (rank + 1) % campaign->engine_config->ranks;
    if (trial->phase == PHASE_LOAD || trial->phase == PHASE_RECOVERY)
        engine_inject(campaign->engine, trial->phase == PHASE_LOAD ? rank : next,
                      (struct fault){FAULT_KILL, PHASE_DECODE, 0});
}

static struct status check_group(const struct engine_report *report) {
    for (int32_t rank = 0; rank < report->group->count; rank++)
        if (!report->group->members[rank].hello.allows_faults)
            return status_error(STATUS_INVALID, "start the worker on %s with --allow-faults",
                                report->group->members[rank].hello.host);
    if (report->context < LEAST_WORKLOAD_CONTEXT)
        return status_error(STATUS_INVALID, "the workload needs a --context of at least %d",
                            LEAST_WORKLOAD_CONTEXT);
    return status_ok();
}

static void begin_trial(struct campaign *campaign, const struct engine_report *report) {
    struct status status = check_group(report);
    if (failed(status)) {
        on_failure(campaign, &status);
        return;
    }
    campaign->outcome = &campaign->report->outcomes[campaign->report->count];
    campaign->outcome->began_ms = elapsed_ms(campaign);
    campaign->before = report->counters.steps;
    campaign->stage = STAGE_FAULTY;
    workload_create(&campaign->workload, current_trial(campaign)->seed, campaign->model,
                    campaign->engine_config->chunk, report->context);
    inject(campaign);
    workload_submit(&campaign->workload, campaign->engine, false);
}

static void end_trial(struct campaign *campaign, enum trial_verdict verdict) {
    struct trial_outcome *outcome = campaign->outcome;
    outcome->verdict = verdict;
    outcome->ended_ms = elapsed_ms(campaign);
    if (failed(campaign->workload.failure))
        log_line("%s", campaign->workload.failure.message);
    workload_free(&campaign->workload);
    log_line("trial %s: %s", spell_trial(current_trial(campaign)).text, verdict_name(verdict));
    campaign->stage = STAGE_BETWEEN;
    if (++campaign->report->count == campaign->report->scenario.count || verdict == TRIAL_STUCK)
        event_base_loopbreak(campaign->loop);
}

static void note_times(struct campaign *campaign, const struct engine_report *report) {
    struct trial_outcome *outcome = campaign->outcome;
    int64_t token_ms = campaign->workload.last_token_ms - campaign->origin_ms;
    if (outcome->blows_struck > 0 && outcome->noticed_ms == 0 &&
        (report->group->epoch != campaign->epoch || report->group->phase == GROUP_FAILING))
        outcome->noticed_ms = elapsed_ms(campaign);
    if (outcome->noticed_ms > 0 && outcome->resumed_ms == 0 && token_ms > outcome->noticed_ms)
        outcome->resumed_ms = token_ms;
    const struct scheduler_counters *now = &report->counters.steps, *before = &campaign->before;
    outcome->replayed_tokens = (int64_t)(now->replayed_tokens - before->replayed_tokens);
    outcome->sequence_parallel_steps =
        (int64_t)(now->sequence_parallel_steps - before->sequence_parallel_steps);
}

static void begin_reference(struct campaign *campaign, const struct engine_report *report) {
    campaign->stage = STAGE_REFERENCE;
    campaign->epoch = report->group->epoch;
    workload_submit(&campaign->workload, campaign->engine, true);
}

static void conclude_stage(struct campaign *campaign, const struct engine_report *report) {
    if (failed(campaign->workload.failure)) {
        end_trial(campaign, TRIAL_ERROR);
    } else if (campaign->stage == STAGE_FAULTY) {
        memcpy(campaign->faulty, campaign->workload.replies, sizeof campaign->faulty);
        begin_reference(campaign, report);
    } else if (report->group->epoch != campaign->epoch) {
        begin_reference(campaign, report); /* that one was not free of faults */
    } else if (!same_replies(campaign->faulty, campaign->workload.replies)) {
        end_trial(campaign, TRIAL_DIFFERENT);
    } else {
        end_trial(campaign, campaign->outcome->blows_struck > 0 ? TRIAL_SAME : TRIAL_MISSED);
    }
}

/* Every stage begins with the whole group. */
static void look(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct campaign *campaign = context;
    struct engine_report report = engine_report(campaign->engine);
    bool whole =
        report.state == ENGINE_READY && report.group->count == campaign->engine_config->ranks;
    if (campaign->stage == STAGE_BETWEEN) {
        if (whole)
            begin_trial(campaign, &report);
        return;
    }
    if (campaign->stage == STAGE_FAULTY)
        note_times(campaign, &report);
    int64_t spent_ms = elapsed_ms(campaign) - campaign->outcome->began_ms;
    if ((double)spent_ms > 1000 * campaign->trial_limit_s)
        end_trial(campaign, TRIAL_STUCK);
    else if (whole && !workload_is_open(&campaign->workload))
        conclude_stage(campaign, &report);
}

struct status campaign_run(struct event_base *loop, const struct model *model,
                           const struct engine_config *engine, double trial_limit_s,
                           struct campaign_report *report) {
    struct campaign campaign = {loop,          model,  engine,
                                trial_limit_s, report, .origin_ms = monotonic_ms()};
    struct engine_listener listener = {
        .failed = on_failure, .context = &campaign, .struck = on_struck};
    TRY(engine_open(loop, model, engine, listener, &campaign.engine));
    struct event *timer = event_new(loop, -1, EV_PERSIST, look, &campaign);
    INVARIANT(timer != NULL && event_add(timer, &(struct timeval){.tv_usec = LOOK_US}) == 0);
    event_base_dispatch(loop);
    event_free(timer);
    workload_free(&campaign.workload);
    engine_close(campaign.engine);
    return campaign.failure;
}
