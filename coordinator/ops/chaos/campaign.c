#include "coordinator/ops/chaos/campaign.h"

#include <sys/random.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "coordinator/ops/chaos/blows.h"

enum { LOOK_US = 5000 };

/* A trial's state starts zeroed. */
struct trial_run {
    const struct trial *trial; /* NULL between trials */
    struct trial_outcome *outcome;
    struct workload workload;
    struct trial_extent extent;
    uint64_t epoch;       /* in which the fault struck, and then in which the reference began */
    uint64_t disk_faults; /* that had been counted before the trial */
    struct scheduler_counters counted; /* The outcome has the engine's counters up to here. */
    bool is_cued;                      /* Rank 0 has stalled; see arm_blows(). */
    bool has_crashed, retry_is_due;
};

struct campaign {
    struct event_base *loop;
    const struct model *model;
    struct engine_config config;
    double trial_limit_s;
    struct campaign_report *report;
    struct engine *engine; /* NULL if one could not be opened */
    struct status failure;
    bool has_disks;
    struct trial_run run;
    int64_t origin_ms;
};

const char *verdict_name(enum trial_verdict verdict) {
    static const char *const names[] = {"same",   "different", "error",
                                        "missed", "stuck",     "uncached"};
    return names[verdict];
}

static int64_t elapsed_ms(const struct campaign *campaign) {
    return monotonic_ms() - campaign->origin_ms;
}

/* The coordinator's lives. */

static void on_failure(void *context, const struct status *cause) {
    struct campaign *campaign = context;
    campaign->failure = *cause;
    event_base_loopbreak(campaign->loop);
}

static void note_strike(struct campaign *campaign, int32_t blows) {
    struct trial_run *run = &campaign->run;
    if (run->outcome->blows_struck == 0) {
        run->outcome->struck_ms = elapsed_ms(campaign);
        run->epoch = engine_report(campaign->engine).group->epoch;
    }
    run->outcome->blows_struck += blows;
}

static void on_struck(void *context, struct fault fault) {
    struct campaign *campaign = context;
    struct trial_run *run = &campaign->run;
    if (run->trial == NULL || fault.phase != run->trial->phase)
        return;
    if (trial_tries_the_cache(run->trial))
        run->is_cued = run->workload.round == ROUND_FAULTY;
    else
        note_strike(campaign, 1);
}

static struct status open_engine(struct campaign *campaign, const struct orphans *orphans) {
    struct engine_listener listener = {
        .failed = on_failure, .context = campaign, .struck = on_struck};
    struct engine_config config = campaign->config;
    config.channel.orphans = orphans;
    campaign->engine = NULL;
    return engine_open(campaign->loop, campaign->model, &config, listener, &campaign->engine);
}

static void crash_coordinator(struct campaign *campaign) {
    struct trial_run *run = &campaign->run;
    log_line("the coordinator dies, and another starts");
    workload_cut_off(&run->workload, campaign->engine);
    struct orphans orphans = engine_crash(campaign->engine);
    run->has_crashed = run->retry_is_due = true;
    run->counted = (struct scheduler_counters){0};
    struct status status = open_engine(campaign, &orphans);
    if (failed(status))
        on_failure(campaign, &status);
}

/* What a trial records. */

static uint64_t count_disk_faults(const struct trial *trial, const struct disk_counts *counts) {
    enum fault_kind fault = trial->blows[0].kind->fault;
    if (fault == FAULT_DISK_DAMAGE)
        return counts->damaged;
    if (fault == FAULT_DISK_FULL)
        return counts->failed_writes;
    return fault == FAULT_DISK_SLOW ? counts->slow_reads : 0;
}

/* A coordinator's death counts as noticed once the workers have joined the next. */
static void note_times(struct campaign *campaign, const struct engine_report *report) {
    struct trial_run *run = &campaign->run;
    struct trial_outcome *outcome = run->outcome;
    const struct membership *group = report->group;
    if (outcome->blows_struck == 0 &&
        count_disk_faults(run->trial, &report->disk.counts) > run->disk_faults)
        note_strike(campaign, 1);
    bool is_noticed = run->has_crashed
                          ? group->phase != GROUP_GATHERING
                          : group->epoch != run->epoch || group->phase == GROUP_FAILING;
    if (outcome->blows_struck > 0 && outcome->noticed_ms == 0 && is_noticed)
        outcome->noticed_ms = elapsed_ms(campaign);
    int64_t token_ms = run->workload.last_token_ms - campaign->origin_ms;
    if (outcome->noticed_ms > 0 && outcome->resumed_ms == 0 && token_ms > outcome->noticed_ms)
        outcome->resumed_ms = token_ms;
}

static void note_counters(struct trial_run *run, const struct scheduler_counters *now) {
    struct trial_outcome *outcome = run->outcome;
    outcome->replayed_tokens += (int64_t)(now->replayed_tokens - run->counted.replayed_tokens);
    outcome->disk_tokens += (int64_t)(now->fetched_tokens - run->counted.fetched_tokens);
    outcome->sequence_parallel_steps +=
        (int64_t)(now->sequence_parallel_steps - run->counted.sequence_parallel_steps);
    run->counted = *now;
}

/* Without disks, a history lasts only on a worker that survives, and only while its request has a
 * slot, and so a recovery point. */
static bool lost_its_history(const struct campaign *campaign, const struct membership *group) {
    const struct trial_run *run = &campaign->run;
    if (!trial_strikes(run->trial, TARGET_COORDINATOR))
        return trial_strikes(run->trial, TARGET_GROUP) && campaign->has_disks &&
               run->outcome->disk_tokens == 0;
    bool has_survivor = !trial_strikes(run->trial, TARGET_GROUP) &&
                        group->count > (trial_strikes(run->trial, TARGET_WORKER) ? 1 : 0);
    bool has_points =
        group->memory.snapshots > 0 && group->memory.points >= 2 * run->workload.count;
    return (campaign->has_disks || (has_survivor && has_points)) &&
           !retries_were_cached(&run->workload);
}

static enum trial_verdict judge(const struct campaign *campaign, const struct membership *group) {
    if (campaign->run.workload.differs)
        return TRIAL_DIFFERENT;
    if (campaign->run.outcome->blows_struck == 0)
        return TRIAL_MISSED;
    return lost_its_history(campaign, group) ? TRIAL_UNCACHED : TRIAL_SAME;
}

/* A trial's rounds. */

static struct status check_group(const struct campaign *campaign,
                                 const struct engine_report *report) {
    for (int32_t rank = 0; rank < report->group->count; rank++)
        if (!report->group->members[rank].hello.allows_faults)
            return status_error(STATUS_INVALID, "start the worker on %s with --allow-faults",
                                report->group->members[rank].hello.host);
    return workload_check(campaign->report->size, report->context);
}

static struct status meet_first_group(struct campaign *campaign,
                                      const struct engine_report *report) {
    const struct membership *group = report->group;
    campaign->report->ranks = group->count;
    for (int32_t rank = 0; rank < group->count; rank++)
        campaign->report->workers[rank] = group->members[rank].hello;
    campaign->has_disks =
        report->disk.levels.disks > 0 && group->memory.snapshots > 0 && group->memory.points > 0;
    if (campaign->has_disks)
        return status_ok();
    log_line("the group has no disk cache, so no disk is struck");
    return scenario_leave_out_disks(&campaign->report->scenario, group->count);
}

/* A disk is struck as the history is written, or as it is read because memory has lost it. */
static void begin_faulty_round(struct campaign *campaign, const struct engine_report *report) {
    struct trial_run *run = &campaign->run;
    run->counted = report->counters.steps;
    if (trial_strikes(run->trial, TARGET_DISKS))
        engine_clear_cache(campaign->engine);
    else
        arm_blows(campaign->engine, run->trial, run->extent);
    workload_submit(&run->workload, campaign->engine, ROUND_FAULTY);
}

static void begin_history(struct campaign *campaign, const struct engine_report *report) {
    struct trial_run *run = &campaign->run;
    run->disk_faults = count_disk_faults(run->trial, &report->disk.counts);
    engine_clear_cache(campaign->engine);
    if (trial_strikes(run->trial, TARGET_DISKS))
        arm_blows(campaign->engine, run->trial, run->extent);
    workload_submit(&run->workload, campaign->engine, ROUND_HISTORY);
}

static struct status begin_trial(struct campaign *campaign, const struct engine_report *report) {
    TRY(check_group(campaign, report));
    if (campaign->report->count == 0)
        TRY(meet_first_group(campaign, report));
    struct trial_run *run = &campaign->run;
    run->trial = &campaign->report->scenario.trials[campaign->report->count];
    run->outcome = &campaign->report->outcomes[campaign->report->count];
    run->outcome->began_ms = elapsed_ms(campaign);
    bool has_history = trial_tries_the_cache(run->trial);
    workload_create(&run->workload, run->trial->seed, campaign->report->size, has_history,
                    campaign->model, campaign->config.chunk, report->context);
    run->extent = measure_trial(&run->workload, campaign->model, &campaign->config);
    if (has_history)
        begin_history(campaign, report);
    else
        begin_faulty_round(campaign, report);
    return status_ok();
}

static void end_trial(struct campaign *campaign, enum trial_verdict verdict) {
    struct trial_run *run = &campaign->run;
    run->outcome->verdict = verdict;
    run->outcome->ended_ms = elapsed_ms(campaign);
    run->outcome->cached_tokens = workload_cached_tokens(&run->workload);
    run->outcome->replayed_tokens += tokens_lost_by_retries(&run->workload);
    if (failed(run->workload.failure))
        log_line("%s", run->workload.failure.message);
    if (trial_strikes(run->trial, TARGET_DISKS))
        mend_disks(campaign->engine, campaign->config.ranks);
    workload_free(&run->workload);
    log_line("trial %s: %s", spell_trial(run->trial).text, verdict_name(verdict));
    memset(run, 0, sizeof *run);
    if (++campaign->report->count == campaign->report->scenario.count || verdict == TRIAL_STUCK)
        event_base_loopbreak(campaign->loop);
}

static void conclude_round(struct campaign *campaign, const struct engine_report *report) {
    struct trial_run *run = &campaign->run;
    if (failed(run->workload.failure)) {
        end_trial(campaign, TRIAL_ERROR);
    } else if (run->workload.round == ROUND_HISTORY) {
        if (report->disk.is_settled)
            begin_faulty_round(campaign, report);
    } else if (run->workload.round == ROUND_FAULTY || report->group->epoch != run->epoch) {
        /* A reference that met a recovery was not free of faults, so it is asked again. */
        run->epoch = report->group->epoch;
        workload_submit(&run->workload, campaign->engine, ROUND_REFERENCE);
    } else {
        end_trial(campaign, judge(campaign, report->group));
    }
}

static void strike_on_cue(struct campaign *campaign) {
    const struct trial *trial = campaign->run.trial;
    note_strike(campaign, trial->blow_count);
    kill_workers(campaign->engine, trial, campaign->config.ranks);
    if (trial_strikes(trial, TARGET_COORDINATOR))
        crash_coordinator(campaign);
}

/* Every round begins with the whole group. Clients retry at once if the engine will hold them. */
static void advance_trial(struct campaign *campaign, const struct engine_report *report,
                          bool is_whole) {
    struct trial_run *run = &campaign->run;
    if (run->workload.round != ROUND_REFERENCE)
        note_times(campaign, report);
    if (run->workload.round == ROUND_FAULTY)
        note_counters(run, &report->counters.steps);
    bool is_cued = run->is_cued;
    run->is_cued = false;
    if ((double)(elapsed_ms(campaign) - run->outcome->began_ms) > 1000 * campaign->trial_limit_s) {
        end_trial(campaign, TRIAL_STUCK);
    } else if (is_cued && is_whole) {
        strike_on_cue(campaign);
    } else if (run->retry_is_due && (is_whole || campaign->config.hold_s > 0)) {
        run->retry_is_due = false;
        workload_retry(&run->workload, campaign->engine);
    } else if (is_whole && !workload_is_open(&run->workload)) {
        conclude_round(campaign, report);
    }
}

static void look(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct campaign *campaign = context;
    struct engine_report report = engine_report(campaign->engine);
    bool is_whole = report.state == ENGINE_READY && report.group->count == campaign->config.ranks;
    struct status status = status_ok();
    if (campaign->run.trial != NULL)
        advance_trial(campaign, &report, is_whole);
    else if (is_whole)
        status = begin_trial(campaign, &report);
    if (failed(status))
        on_failure(campaign, &status);
}

struct status campaign_run(struct event_base *loop, const struct model *model,
                           const struct engine_config *engine, double trial_limit_s,
                           struct campaign_report *report) {
    struct campaign campaign = {loop,          model,  *engine,
                                trial_limit_s, report, .origin_ms = monotonic_ms()};
    uint64_t *number = &campaign.config.campaign;
    INVARIANT(getrandom(number, sizeof *number, 0) == sizeof *number);
    *number |= 1;
    TRY(open_engine(&campaign, NULL));
    struct event *timer = event_new(loop, -1, EV_PERSIST, look, &campaign);
    INVARIANT(timer != NULL && event_add(timer, &(struct timeval){.tv_usec = LOOK_US}) == 0);
    event_base_dispatch(loop);
    event_free(timer);
    if (failed(campaign.failure) && campaign.run.has_crashed) {
        campaign.run.workload.failure = status_within(campaign.failure, "the new coordinator");
        campaign.failure = status_ok();
        end_trial(&campaign, TRIAL_ERROR);
    }
    workload_free(&campaign.run.workload);
    if (campaign.engine != NULL)
        engine_close(campaign.engine);
    return campaign.failure;
}
