#include "coordinator/group/membership.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/group/agreement.h"
#include "coordinator/group/epoch.h"
#include "coordinator/group/forming.h"
#include "coordinator/tuning/cost_model.h"

enum { PAUSE_MS = 1000 }; /* A longer gap between events means that this process was not running. */

/* Time during which the coordinator could not listen is not held against the workers. */
static void set_time(struct membership *group, int64_t now_ms) {
    int64_t gap_ms = now_ms - group->now_ms;
    group->now_ms = now_ms;
    if (gap_ms <= PAUSE_MS)
        return;
    for (int32_t rank = 0; rank < group->count; rank++)
        group->members[rank].heard_ms += gap_ms;
    for (int32_t i = 0; i < group->former_count; i++)
        group->former[i].heard_ms += gap_ms;
    if (group->deadline_ms != NO_DEADLINE)
        group->deadline_ms += gap_ms;
}

static struct status blame(struct membership *group, int32_t rank, struct status cause) {
    for (int32_t other = 0; other < group->count; other++)
        group->members[other].blamed = other == rank;
    const struct member *member = &group->members[rank];
    const char *test = member->complained ? "" : member->progress.kernel_case;
    return status_error(cause.code, "rank %d (%s, pid %d) %s%s%s", rank, member->hello.host,
                        member->hello.pid, cause.message,
                        test[0] != '\0' ? " during the kernel case " : "", test);
}

/* A rank that has said why it is leaving is believed over the bare fact that it left. */
static void lose(struct membership *group, int32_t rank, struct status cause) {
    if (!group->members[rank].complained)
        break_up(group, blame(group, rank, cause));
}

/* The rank cannot be heard or reached. A remote one that has yet to offer has most likely
 * left while it waited for the others, who will say HELLO again once they are released. */
static void miss(struct membership *group, int32_t rank, struct status cause) {
    if (group->config.assignment.remote && !group->was_ready && group->phase == GROUP_OFFERING &&
        !group->members[rank].answered) {
        broadcast(group, (struct message){.kind = MESSAGE_RELEASE});
        drop_candidate(group, rank);
        gather_workers(group);
    } else {
        lose(group, rank, cause);
    }
}

void membership_unreachable(struct membership *group, const struct action *send,
                            struct status cause) {
    if (send->rank != NO_RANK)
        miss(group, send->rank, status_within(cause, "is unreachable"));
}

/* Messages that are left over from an epoch that has ended are dropped, but for its releases. */
const struct action *membership_next_action(struct membership *group) {
    while (group->actions_taken < group->actions_added) {
        const struct action *action = &group->actions[group->actions_taken++ % MAX_ACTIONS];
        if (action->kind == ACTION_RECONSIDER)
            consider_worker(group, &action->peer, &action->message.hello, true);
        else if (action->kind != ACTION_SEND || action->rank == NO_RANK ||
                 (action->message.epoch == group->epoch && group->phase != GROUP_ENDED))
            return action;
    }
    return NULL;
}

struct membership *membership_create(const struct membership_config *config, int64_t now_ms) {
    struct membership *group = allocate(1, sizeof *group);
    group->config = *config;
    group->now_ms = now_ms;
    group->awaited_ranks = config->assignment.ranks;
    gather_workers(group);
    return group;
}

void membership_free(struct membership *group) {
    flights_reset(&group->flights);
    step_result_free(&group->agreed);
    free(group->moves);
    free(group);
}

bool membership_can_step(const struct membership *group) {
    return (group->phase == GROUP_IDLE || group->phase == GROUP_STEPPING) &&
           flights_open(&group->flights) < STEPS_IN_FLIGHT;
}

/* The oldest step's time runs from now. */
static void await_results(struct membership *group) {
    struct flights *flights = &group->flights;
    if (flights_open(flights) == 0) {
        enter_phase(group, GROUP_IDLE, NO_DEADLINE);
        return;
    }
    enter_phase(group, GROUP_STEPPING,
                group->config.step_deadline_ms + oldest_flight(flights)->allowance_ms);
    for (int32_t rank = 0; rank < group->count; rank++)
        group->members[rank].answered = flights->answered[rank] > flights->landed;
}

void membership_step(struct membership *group, const struct step_plan *plan, int64_t now_ms) {
    INVARIANT(membership_can_step(group) && plan->token_count <= group->config.assignment.max_rows);
    set_time(group, now_ms);
    struct message message = {.kind = MESSAGE_PLAN, .plan = *plan};
    message.plan.step =
        flights_send(&group->flights, plan,
                     step_allowance_ms(group->config.shape, group->members[0].hello.device, plan));
    if (group->phase == GROUP_IDLE)
        await_results(group);
    broadcast(group, message);
}

void membership_order(struct membership *group, const struct cache_orders *orders) {
    broadcast(group, (struct message){MESSAGE_CACHE_ORDERS, .orders = *orders});
}

void membership_send_pixels(struct membership *group, const struct pixels *part) {
    broadcast(group, (struct message){MESSAGE_PIXELS, .pixels = *part});
}

/* RDMA that passed its check at the start may still damage a rare gather, in every new group. */
static void distrust_rdma(struct membership *group, const struct step_result *disputed) {
    struct assignment *assignment = &group->config.assignment;
    if (assignment->small_gathers != SMALL_GATHERS_AUTO || disputed->oneshot_gathers == 0)
        return;
    assignment->small_gathers = SMALL_GATHERS_NCCL;
    group_note(group, "ranks disagreed after gathers by RDMA, which is not used from now on");
}

static void take_result(struct membership *group, int32_t rank, const struct step_result *result) {
    struct status status =
        flights_answer(&group->flights, rank, result, group->config.shape->vocabulary);
    if (failed(status)) {
        lose(group, rank, status);
        return;
    }
    group->members[rank].steps++;
    group->members[rank].step_us += result->elapsed_us;
    if (!count_answer(group, rank))
        return;

    status = check_agreement(oldest_flight(&group->flights)->results, group->count, &rank);
    if (failed(status)) {
        group->disagreements++;
        distrust_rdma(group, result);
        if (rank == NO_DISSENTER)
            break_up(group, status);
        else
            lose(group, rank, status);
        return;
    }
    step_result_free(&group->agreed);
    group->agreed = flights_land(&group->flights);
    group->gathers[bulk_transport_kind(group->members[0].hello.device)] +=
        group->agreed.bulk_gathers;
    group->gathers[oneshot_transport_kind(&group->config.assignment)] +=
        group->agreed.oneshot_gathers;
    await_results(group);
    add_action(group, ACTION_STEPPED);
}

static void take_failure(struct membership *group, int32_t rank, const struct status *cause) {
    group->members[rank].complained = true;
    if (group->phase == GROUP_FAILING)
        return;
    group->cause = blame(group, rank, status_within(*cause, "failed"));
    if (group->count == 1)
        break_up(group, group->cause);
    else
        enter_phase(group, GROUP_FAILING, BLAME_MS);
}

void membership_inject(struct membership *group, int32_t rank, struct fault fault) {
    if (fault.phase == PHASE_LOAD || fault.phase == PHASE_RECOVERY) {
        group->faults[rank] = fault;
        group->fault_ranks |= 1U << rank;
    } else if (rank < group->count &&
               (group->phase == GROUP_IDLE || group->phase == GROUP_STEPPING)) {
        deliver(group, rank, (struct message){MESSAGE_FAULT, .fault = fault});
    }
}

static void take_message(struct membership *group, int32_t rank, const struct message *message) {
    enum message_kind kind = message->kind;
    bool awaited = !group->members[rank].answered;
    if (kind == MESSAGE_FAILURE) {
        take_failure(group, rank, &message->cause);
    } else if (kind == MESSAGE_HEARTBEAT) {
        group->members[rank].gathers = message->gathers;
    } else if (kind == MESSAGE_FAULT) {
        if (message->fault.phase == group->faults[rank].phase)
            group->fault_ranks &= ~(1U << rank);
        add_action(group, ACTION_STRUCK)->fault = message->fault;
    } else if (group->phase == GROUP_FAILING) {
        return;
    } else if ((kind == MESSAGE_CACHE_NEWS && group->phase != GROUP_OFFERING) ||
               (kind == MESSAGE_HOLDINGS && group->phase == GROUP_LOADING && !group->was_ready)) {
        struct action *told = add_action(group, ACTION_CACHE);
        told->rank = rank;
        told->message = *message;
    } else if (kind == MESSAGE_HELLO && group->phase == GROUP_OFFERING && awaited) {
        /* The HELLO crossed the assignment, or that came while the worker was in the last epoch. */
        send_assignment(group, rank);
    } else if (kind == MESSAGE_HELLO) {
        lose(group, rank, status_error(STATUS_ABORTED, "gave up on the coordinator"));
    } else if (kind == MESSAGE_OFFER && group->phase == GROUP_OFFERING && awaited) {
        take_offer(group, rank, &message->offer);
    } else if (kind == MESSAGE_PROGRESS && group->phase == GROUP_LOADING) {
        take_progress(group, rank, message->progress);
    } else if (kind == MESSAGE_READY && group->phase == GROUP_LOADING && awaited) {
        take_ready(group, rank, &message->ready);
    } else if (kind == MESSAGE_PROFILE && group->flights.answered[rank] < group->flights.sent) {
        struct action *profile = add_action(group, ACTION_PROFILE);
        profile->rank = rank;
        profile->message = *message;
    } else if (kind == MESSAGE_RESULT && group->flights.answered[rank] < group->flights.sent) {
        take_result(group, rank, &message->result);
    } else if (kind != MESSAGE_PROGRESS) {
        lose(group, rank,
             status_error(STATUS_INVALID, "sent %s out of turn", message_kind_name(kind)));
    }
}

static int32_t place_of(const struct member *members, int32_t count, const struct peer_id *peer) {
    for (int32_t place = 0; place < count; place++)
        if (peer_id_equal(&members[place].peer, peer))
            return place;
    return NO_RANK;
}

static int32_t rank_of(const struct membership *group, const struct peer_id *peer) {
    return place_of(group->members, group->count, peer);
}

/* A worker whose coordinator was killed would wait out the silence before it said HELLO. */
static void release_orphan(struct membership *group, const struct peer_id *peer, uint64_t epoch) {
    struct action *release = add_action(group, ACTION_SEND);
    release->peer = *peer;
    release->message = (struct message){.kind = MESSAGE_RELEASE, .epoch = epoch};
}

void membership_receive(struct membership *group, const struct peer_id *peer,
                        const struct message *message, int64_t now_ms) {
    if (group->phase == GROUP_ENDED)
        return;
    set_time(group, now_ms);
    int32_t rank = rank_of(group, peer);
    bool is_hello = message->kind == MESSAGE_HELLO;
    int32_t former = place_of(group->former, group->former_count, peer);
    if (former != NO_RANK && is_hello)
        group->former[former] = group->former[--group->former_count];
    else if (former != NO_RANK)
        group->former[former].heard_ms = now_ms;
    if (rank == NO_RANK && is_hello)
        consider_worker(group, peer, &message->hello, false);
    if (rank == NO_RANK && message->kind == MESSAGE_HEARTBEAT && !group->was_ready &&
        group->phase == GROUP_GATHERING)
        release_orphan(group, peer, message->epoch);
    if (rank == NO_RANK || (!is_hello && message->epoch != group->epoch))
        return;
    group->members[rank].heard_ms = now_ms;
    if (group->phase != GROUP_GATHERING)
        take_message(group, rank, message);
}

void membership_malformed(struct membership *group, const struct peer_id *peer,
                          const struct status *cause, int64_t now_ms) {
    if (group->phase == GROUP_ENDED)
        return;
    set_time(group, now_ms);
    int32_t rank = rank_of(group, peer);
    if (rank != NO_RANK && group->phase != GROUP_GATHERING)
        lose(group, rank, status_error(cause->code, "sent a %s", cause->message));
    else if (is_new_stranger(group, peer))
        group_note(group, "ignored a %s", cause->message);
}

void membership_exited(struct membership *group, int32_t pid, const char *how) {
    if (group->phase == GROUP_ENDED)
        return;
    int32_t rank = group->count - 1;
    while (rank >= 0 && group->members[rank].hello.pid != pid)
        rank--;
    if (rank >= 0 && group->phase != GROUP_GATHERING)
        lose(group, rank, status_error(STATUS_ABORTED, "%s", how));
    else if (!group->was_ready)
        break_up(group, status_error(STATUS_ABORTED, "a worker (pid %d) %s", pid, how));
    else if (rank >= 0)
        drop_candidate(group, rank);
}

static bool is_silent(const struct membership *group, const struct member *member) {
    return group->now_ms - member->heard_ms > membership_silence_ms(group);
}

static void drop_the_silent(struct membership *group) {
    for (int32_t seat = group->count - 1; seat >= 0 && group->phase == GROUP_GATHERING; seat--)
        if (is_silent(group, &group->members[seat]))
            drop_candidate(group, seat);
    for (int32_t i = group->former_count - 1; i >= 0; i--) {
        if (!is_silent(group, &group->former[i]))
            continue;
        add_action(group, ACTION_DISMISS)->pid = group->former[i].hello.pid;
        group->former[i] = group->former[--group->former_count];
    }
}

/* A rank that waits for another in a gather has entered one more than that has. */
static struct status overdue(struct membership *group) {
    double seconds = (double)(group->now_ms - group->phase_began_ms) / 1000;
    if (group->phase == GROUP_GATHERING)
        return status_error(STATUS_ABORTED, "only %d of %d workers started within %.0f s",
                            group->count, group->config.assignment.ranks, seconds);
    /* The other ranks only wait for one that is stuck in a case. */
    for (int32_t rank = 0; rank < group->count; rank++)
        if (group->members[rank].progress.kernel_case[0] != '\0')
            return blame(group, rank, status_error(STATUS_ABORTED, "stalled"));
    uint64_t fewest = UINT64_MAX;
    for (int32_t rank = 0; rank < group->count; rank++)
        if (!group->members[rank].answered)
            fewest = MIN(fewest, group->members[rank].gathers);
    char late[STATUS_MESSAGE_BYTES] = "";
    for (int32_t rank = 0; rank < group->count; rank++) {
        struct member *member = &group->members[rank];
        size_t used = strlen(late);
        member->blamed =
            !member->answered && (member->gathers == fewest || group->phase != GROUP_STEPPING);
        if (member->blamed)
            snprintf(late + used, sizeof late - used, "%srank %d (%.64s, pid %d)", used ? ", " : "",
                     rank, member->hello.host, member->hello.pid);
    }
    if (group->phase != GROUP_STEPPING)
        return status_error(STATUS_ABORTED, "%s stalled while loading", late);
    return status_error(STATUS_ABORTED,
                        "%s did not finish step %" PRIu64 " within %.1f s; see --step-deadline",
                        late, group->flights.landed + 1, seconds);
}

static void keep_in_touch(struct membership *group) {
    for (int32_t rank = 0; rank < group->count && group->phase != GROUP_ENDED; rank++)
        if (is_silent(group, &group->members[rank]))
            miss(group, rank,
                 status_error(STATUS_ABORTED, "has been silent for %d s",
                              membership_silence_ms(group) / 1000));
    if (group->now_ms - group->heartbeat_ms >= HEARTBEAT_MS) {
        group->heartbeat_ms = group->now_ms;
        broadcast_heartbeat(group);
    }
}

void membership_tick(struct membership *group, int64_t now_ms) {
    set_time(group, now_ms);
    if (group->phase != GROUP_GATHERING)
        keep_in_touch(group);
    drop_the_silent(group);
    if (group->phase == GROUP_GATHERING && group->was_ready)
        try_to_form(group);
    else if (now_ms > group->deadline_ms)
        break_up(group, group->phase == GROUP_FAILING ? group->cause : overdue(group));
}

const char *membership_rank_state(const struct membership *group, int32_t rank) {
    const struct member *member = &group->members[rank];
    if (member->blamed)
        return "failed";
    if (member->loaded)
        return "ready";
    return group->phase == GROUP_GATHERING ? "joined" : "loading";
}
