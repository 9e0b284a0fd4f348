#include "coordinator/ops/doctor/examination.h"

#include <string.h>

#include "base/clock.h"
#include "base/host/memory.h"
#include "base/log.h"
#include "coordinator/ops/doctor/comparison.h"
#include "coordinator/ops/panel.h"

enum { PROGRESS_NOTE_MS = 5000 };

/* Seat i is node i. */
struct examination {
    const struct membership_config *config;
    const struct examination_config *wanted;
    struct diagnosis *diagnosis;
    struct panel panel;
    int64_t noted_ms[MAX_RANKS];
    struct progress progress[MAX_RANKS];
};

/* The seats that take part in a task, by rank. */
struct team {
    int32_t seats[MAX_RANKS], count;
};

static void on_found(void *context, int32_t seat, const struct finding *finding) {
    const struct reporter *reporter =
        &((struct examination *)context)->diagnosis->nodes[seat].reporter;
    reporter->take(reporter->context, finding);
}

static void on_advanced(void *context, int32_t seat, struct progress progress) {
    struct examination *exam = context;
    const char *name = exam->diagnosis->nodes[seat].name;
    exam->progress[seat] = progress;
    if (monotonic_ms() - exam->noted_ms[seat] < PROGRESS_NOTE_MS)
        return;
    exam->noted_ms[seat] = monotonic_ms();
    if (progress.total_bytes > 0)
        log_line("%s has hashed %s of %s", name, spell_size(progress.done_bytes).text,
                 spell_size(progress.total_bytes).text);
    else
        log_line("%s is running the kernels' cases", name);
}

static void take_attendance(const struct examination *exam) {
    const struct panel *panel = &exam->panel;
    int32_t ranks = exam->config->assignment.ranks;
    for (int32_t seat = 0; seat < panel->count; seat++)
        diagnosis_add_node(exam->diagnosis, &panel->seats[seat].hello);
    if (panel->count < ranks)
        report(&exam->diagnosis->group.reporter, GRADE_FAILURE, "workers",
               "only %d of %d came within %g s; on each node that is not listed, read the worker's "
               "log, and see that its --coordinator leads to %s and that it has the same --key",
               panel->count, ranks, exam->wanted->wait_s, panel->channel.endpoint);
}

/* Whether one of the ranks before `rank` computes on the same GPU or CPU. */
static bool repeats_a_device(const struct panel *panel, const struct team *team, int32_t rank) {
    const struct hello *own = &panel->seats[team->seats[rank]].hello;
    for (int32_t earlier = 0; earlier < rank; earlier++) {
        const struct hello *other = &panel->seats[team->seats[earlier]].hello;
        if (other->device == own->device && strcmp(other->memory_id, own->memory_id) == 0)
            return true;
    }
    return false;
}

static void assign_team(struct examination *exam, const struct team *team, enum epoch_task task,
                        int32_t ranks) {
    struct panel *panel = &exam->panel;
    struct assignment assignment = exam->config->assignment;
    assignment.task = task;
    assignment.ranks = ranks;
    assignment.hashes_files = exam->wanted->hashes_files;
    for (int32_t rank = 0; rank < team->count; rank++)
        assignment.shares_device |= repeats_a_device(panel, team, rank) &&
                                    panel->seats[team->seats[rank]].hello.device == DEVICE_CUDA;
    for (assignment.rank = 0; assignment.rank < team->count; assignment.rank++) {
        assignment.kernels = repeats_a_device(panel, team, assignment.rank)
                                 ? KERNELS_NONE
                                 : (enum kernel_checks)exam->wanted->kernels;
        exam->noted_ms[team->seats[assignment.rank]] = monotonic_ms();
        exam->progress[team->seats[assignment.rank]] = (struct progress){0};
        panel_assign(panel, team->seats[assignment.rank], assignment);
    }
}

static void report_failures(const struct examination *exam, const struct team *team,
                            const char *check, const char *remedy) {
    for (int32_t rank = 0; rank < team->count; rank++) {
        const struct status *outcome = &exam->panel.seats[team->seats[rank]].outcome;
        const char *test = exam->progress[team->seats[rank]].kernel_case;
        if (failed(*outcome))
            report(&exam->diagnosis->nodes[team->seats[rank]].reporter, GRADE_FAILURE, check,
                   "%.340s%s%s; %s", outcome->message,
                   test[0] != '\0' ? ", during the kernel case " : "", test, remedy);
    }
}

static void check_reclaim(const struct examination *exam, const struct team *team,
                          const struct memory_demand *demand, const struct memory_plan *plan) {
    for (int32_t rank = 0; rank < team->count; rank++) {
        struct reclaim_report reclaim = describe_reclaim(demand, plan, rank);
        if (reclaim.warning[0] != '\0')
            report(&exam->diagnosis->nodes[team->seats[rank]].reporter, GRADE_WARNING, "reclaim",
                   "%s", reclaim.warning);
    }
}

static void check_memory(const struct examination *exam, const struct team *team) {
    struct memory_demand demand = demand_of(exam->config, team->count);
    bool all_offered = team->count > 0;
    for (int32_t rank = 0; rank < team->count; rank++) {
        const struct seat *seat = &exam->panel.seats[team->seats[rank]];
        const struct offer *offer = demand.offers[rank] = &seat->offer;
        demand.hellos[rank] = &seat->hello;
        all_offered &= seat->has_offer;
        if (seat->has_offer)
            report(&exam->diagnosis->nodes[team->seats[rank]].reporter, GRADE_OK, "memory",
                   "%s is usable after the reserve; its weights take %s, and its scratch %s",
                   spell_size(offer->available_bytes + offer->held_bytes).text,
                   spell_size(offer->weight_bytes).text, spell_size(offer->scratch_bytes).text);
    }
    if (!all_offered)
        return;
    const struct reporter *reporter = &exam->diagnosis->group.reporter;
    struct memory_plan plan;
    struct status status = plan_memory(&demand, &plan);
    if (failed(status) && exam->config->tower_is_optional && fits_without_tower(demand))
        report(reporter, GRADE_WARNING, "memory",
               "the model fits only without its vision tower, so it will take no images; "
               "`lockstep plan --vision on` says what would fit");
    else if (failed(status))
        report(reporter, GRADE_FAILURE, "memory", "%.440s; `lockstep plan` says what would fit",
               status.message);
    else
        report_measure(reporter, GRADE_OK, "memory", plan.context,
                       "a context of %d tokens fits, with %d snapshots and %d recovery points",
                       plan.context, plan.snapshots, plan.points);
    if (!failed(status))
        check_reclaim(exam, team, &demand, &plan);
}

static void examine_nodes(struct examination *exam) {
    struct panel *panel = &exam->panel;
    struct team team = {0};
    for (int32_t seat = 0; seat < panel->count; seat++)
        if (can_be_examined(&panel->seats[seat].hello))
            team.seats[team.count++] = seat;
    assign_team(exam, &team, TASK_EXAMINE, exam->config->assignment.ranks);
    panel_await(panel, MESSAGE_READY, STALL_MS);
    panel_release(panel);
    report_failures(exam, &team, "worker", "read its log, and start it again");
    check_memory(exam, &team);
}

/* Picks the most workers of one kind of device that came through their examination. */
static struct team pick_gatherers(const struct panel *panel) {
    struct team teams[2] = {0};
    for (int32_t i = 0; i < panel->count; i++) {
        const struct seat *seat = &panel->seats[i];
        struct team *team = &teams[seat->hello.device == DEVICE_CUDA];
        if (can_be_examined(&seat->hello) && !seat->gone && !failed(seat->outcome))
            team->seats[team->count++] = i;
    }
    return teams[teams[1].count >= teams[0].count];
}

static void try_gathers(struct examination *exam) {
    struct panel *panel = &exam->panel;
    struct team team = pick_gatherers(panel);
    int64_t patience_ms = exam->config->step_deadline_ms;
    if (team.count < exam->config->assignment.ranks)
        report(&exam->diagnosis->group.reporter, GRADE_WARNING, "gather",
               "only %d of the workers could take part, so not every link was tried", team.count);
    if (team.count < 2)
        return;
    assign_team(exam, &team, TASK_GATHER, team.count);
    if (panel_await(panel, MESSAGE_OFFER, patience_ms)) {
        struct message start = {MESSAGE_START, .start = {.pages = 1, .ranks = team.count}};
        for (int32_t rank = 0; rank < team.count; rank++)
            start.start.addresses[rank] = panel->seats[team.seats[rank]].offer.address;
        panel_tell(panel, start);
        panel_await(panel, MESSAGE_READY, patience_ms);
    }
    panel_release(panel);
    report_failures(exam, &team, "gather",
                    "check the links, and any firewall between the nodes; on GPUs, NCCL_DEBUG=INFO "
                    "makes a worker log more");
}

static void run_examination(struct examination *exam) {
    const struct assignment *assignment = &exam->config->assignment;
    const struct hello *surplus = &exam->panel.surplus;
    take_attendance(exam);
    compare_introductions(exam->diagnosis, &exam->config->compatibility);
    examine_nodes(exam);
    compare_facts(exam->diagnosis);
    compare_addresses(exam->diagnosis, assignment->ranks > 3 && assignment->gather == GATHER_RING);
    if (assignment->ranks > 1)
        try_gathers(exam);
    if (surplus->pid != 0)
        report(&exam->diagnosis->group.reporter, GRADE_WARNING, "workers",
               "a worker on %s (pid %d) came too late to be examined; raise --tp or --wait, or "
               "stop it",
               surplus->host, surplus->pid);
}

struct status examine_group(const struct group_config *config,
                            const struct examination_config *wanted, struct diagnosis *diagnosis) {
    struct examination exam = {
        .config = &config->membership, .wanted = wanted, .diagnosis = diagnosis};
    struct status status = panel_open(
        &exam.panel, &config->channel, config->membership.assignment.ranks,
        (int64_t)(1000 * wanted->wait_s), (struct panel_listener){on_found, on_advanced, &exam});
    if (!failed(status))
        run_examination(&exam);
    panel_close(&exam.panel);
    return status;
}
