#include "coordinator/group/membership.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "coordinator/group/agreement.h"
#include "coordinator/group/step_deadline.h"
#include "proto/alloc.h"

enum {
    NO_RANK = -1,
    PROGRESS_NOTE_MS = 2000,
    PAUSE_MS = 1000, /* a longer gap between events means that this process was not running */
};

#define NO_DEADLINE INT64_MAX

__attribute__((format(printf, 2, 3))) static void note(struct membership *group, const char *format,
                                                       ...) {
    char line[2 * STATUS_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    group->io.note(group->io.context, line);
}

/* Time during which the coordinator could not listen is not held against the workers. */
static void set_time(struct membership *group, int64_t now_ms) {
    int64_t gap_ms = now_ms - group->now_ms;
    group->now_ms = now_ms;
    if (gap_ms <= PAUSE_MS)
        return;
    for (int32_t rank = 0; rank < group->count; rank++)
        group->members[rank].heard_ms += gap_ms;
    if (group->deadline_ms != NO_DEADLINE)
        group->deadline_ms += gap_ms;
}

static void enter(struct membership *group, enum group_phase phase, int64_t within_ms) {
    group->phase = phase;
    group->phase_began_ms = group->now_ms;
    group->deadline_ms = within_ms == NO_DEADLINE ? NO_DEADLINE : group->now_ms + within_ms;
    for (int32_t rank = 0; rank < group->count; rank++)
        group->members[rank].answered = false;
}

static struct status send_to(struct membership *group, int32_t rank, struct message message) {
    message.epoch = group->epoch;
    return group->io.send(group->io.context, &group->members[rank].peer, &message);
}

/* A worker that misses this gives up on the silence that follows. Local ones are about to be ended,
 * and have no next coordinator to wait for. */
static void release_all(struct membership *group) {
    for (int32_t rank = 0; rank < group->count && group->config.remote; rank++)
        send_to(group, rank, (struct message){.kind = MESSAGE_RELEASE});
}

void membership_end(struct membership *group) {
    if (group->phase != GROUP_GATHERING && group->phase != GROUP_ENDED)
        release_all(group);
    enter(group, GROUP_ENDED, NO_DEADLINE);
}

static void fail(struct membership *group, struct status cause) {
    group->cause = cause;
    membership_end(group);
    group->listener.failed(group->listener.context, &group->cause);
}

static struct status blame(struct membership *group, int32_t rank, struct status cause) {
    for (int32_t other = 0; other < group->count; other++)
        group->members[other].blamed = other == rank;
    const struct hello *hello = &group->members[rank].hello;
    return status_error(cause.code, "rank %d (%s, pid %d) %s", rank, hello->host, hello->pid,
                        cause.message);
}

/* A rank that has said why it is leaving is believed over the bare fact that it left. */
static void lose(struct membership *group, int32_t rank, struct status cause) {
    if (!group->members[rank].complained)
        fail(group, blame(group, rank, cause));
}

static void gather(struct membership *group) {
    group->epoch++;
    group->count = 0;
    enter(group, GROUP_GATHERING, group->config.remote ? NO_DEADLINE : STALL_MS);
}

static void note_departure(struct membership *group, const struct hello *hello) {
    note(group, "the worker on %s (pid %d) has left", hello->host, hello->pid);
}

/* For a rank that cannot be heard or reached. A remote one that has yet to offer has most likely
 * left while it waited for the others, who will say HELLO again once they are released. */
static void miss(struct membership *group, int32_t rank, struct status cause) {
    if (group->config.remote && group->phase == GROUP_OFFERING && !group->members[rank].answered) {
        note_departure(group, &group->members[rank].hello);
        release_all(group);
        gather(group);
    } else {
        lose(group, rank, cause);
    }
}

static void deliver(struct membership *group, int32_t rank, struct message message) {
    struct status status = send_to(group, rank, message);
    if (failed(status))
        miss(group, rank, status_within(status, "is unreachable"));
}

static void broadcast(struct membership *group, struct message message) {
    for (int32_t rank = 0; rank < group->count && group->phase != GROUP_ENDED; rank++)
        deliver(group, rank, message);
}

/* Marks the rank, and says whether it was the last. */
static bool answer(struct membership *group, int32_t rank) {
    group->members[rank].answered = true;
    for (int32_t other = 0; other < group->count; other++)
        if (!group->members[other].answered)
            return false;
    return true;
}

struct membership *membership_create(const struct membership_config *config,
                                     struct membership_io io, struct group_listener listener,
                                     int64_t now_ms) {
    struct membership *group = allocate(1, sizeof *group);
    group->config = *config;
    group->io = io;
    group->listener = listener;
    group->now_ms = now_ms;
    gather(group);
    return group;
}

void membership_free(struct membership *group) {
    flights_reset(&group->flights);
    free(group);
}

/* The same nodes get the same ranks, whatever order they start in. */
static int compare_members(const void *left, const void *right) {
    const struct hello *a = &((const struct member *)left)->hello;
    const struct hello *b = &((const struct member *)right)->hello;
    int order = strverscmp(a->host, b->host);
    return order != 0 ? order : (a->pid > b->pid) - (a->pid < b->pid);
}

bool membership_shares_device(const struct membership *group) {
    for (int32_t a = 0; a < group->count; a++)
        for (int32_t b = 0; b < a; b++)
            if (strcmp(group->members[a].hello.memory_id, group->members[b].hello.memory_id) == 0)
                return group->members[a].hello.device == DEVICE_CUDA;
    return false;
}

static void assign_ranks(struct membership *group) {
    qsort(group->members, (size_t)group->count, sizeof *group->members, compare_members);
    enter(group, GROUP_OFFERING, STALL_MS);
    struct message message = {.kind = MESSAGE_ASSIGN, .assignment = group->config.assignment};
    message.assignment.shares_device = membership_shares_device(group);
    for (int32_t rank = 0; rank < group->count && group->phase == GROUP_OFFERING; rank++) {
        message.assignment.rank = rank;
        deliver(group, rank, message);
    }
}

/* Whether to log about this peer: it may have queued many messages. */
static bool is_new_stranger(struct membership *group, const struct peer_id *peer) {
    bool is_new = !peer_id_equal(peer, &group->last_stranger);
    group->last_stranger = *peer;
    return is_new;
}

static void consider(struct membership *group, const struct peer_id *peer,
                     const struct hello *hello) {
    int32_t ranks = group->config.assignment.ranks;
    const struct hello *member = group->count > 0 ? &group->members[0].hello : NULL;
    struct status status = check_admission(&group->config.admission, member, hello);
    if (!failed(status) && group->count == ranks)
        status = status_error(STATUS_EXHAUSTED,
                              "the worker is surplus: the group is full at --tp %d", ranks);
    if (failed(status)) {
        struct message refusal = {.kind = MESSAGE_REFUSE, .cause = status};
        group->io.send(group->io.context, peer, &refusal);
        if (is_new_stranger(group, peer))
            note(group, "refused a worker on %s (pid %d): %s", hello->host, hello->pid,
                 status.message);
        return;
    }
    group->members[group->count++] =
        (struct member){.peer = *peer, .hello = *hello, .heard_ms = group->now_ms};
    if (group->config.remote)
        note(group, "a worker on %s (pid %d, %s) has joined: %d of %d", hello->host, hello->pid,
             hello->device_name, group->count, ranks);
    if (group->count == ranks)
        assign_ranks(group);
}

static void start_loading(struct membership *group) {
    const struct assignment *assignment = &group->config.assignment;
    struct memory_demand demand = {.ranks = group->count,
                                   .slots = assignment->slots,
                                   .context = assignment->context,
                                   .context_is_firm = group->config.context_is_firm,
                                   .most_snapshots = group->config.most_snapshots,
                                   .most_pages = group->config.most_pages};
    struct message message = {.kind = MESSAGE_START, .start.ranks = group->count};
    uint64_t weight_bytes = 0;
    for (int32_t rank = 0; rank < group->count; rank++) {
        const struct member *member = &group->members[rank];
        demand.hellos[rank] = &member->hello;
        demand.offers[rank] = &member->offer;
        message.start.addresses[rank] = member->offer.address;
        weight_bytes += member->offer.weight_bytes;
    }
    struct status status = plan_memory(&demand, &group->memory);
    if (failed(status)) {
        fail(group, status);
        return;
    }
    if (group->memory.context < assignment->context)
        note(group,
             "the context is lowered from the model's %d tokens to the %d that fit in memory",
             assignment->context, group->memory.context);
    note(group, "loading %s of weights on %d %s %s", spell_size(weight_bytes).text, group->count,
         device_kind_name(group->members[0].hello.device), group->count > 1 ? "ranks" : "rank");
    group->progress_noted_ms = group->now_ms;
    enter(group, GROUP_LOADING, STALL_MS);
    message.start.pages = group->memory.pages;
    message.start.snapshots = group->memory.snapshots;
    broadcast(group, message);
}

static void take_progress(struct membership *group, int32_t rank, struct progress progress) {
    if (progress.done_bytes > group->members[rank].progress.done_bytes)
        group->deadline_ms = group->now_ms + STALL_MS;
    group->members[rank].progress = progress;
    if (group->now_ms - group->progress_noted_ms < PROGRESS_NOTE_MS)
        return;
    group->progress_noted_ms = group->now_ms;
    double done = 0;
    for (int32_t other = 0; other < group->count; other++) {
        const struct progress *part = &group->members[other].progress;
        done += part->total_bytes > 0 ? (double)part->done_bytes / (double)part->total_bytes : 0;
    }
    note(group, "loading: %.0f%%", 100 * done / group->count);
}

static void take_ready(struct membership *group, int32_t rank, const struct ready *ready) {
    group->members[rank].ready = *ready;
    group->members[rank].loaded = true;
    if (answer(group, rank)) {
        enter(group, GROUP_IDLE, NO_DEADLINE);
        group->listener.ready(group->listener.context, &group->memory);
    }
}

bool membership_can_step(const struct membership *group) {
    return (group->phase == GROUP_IDLE || group->phase == GROUP_STEPPING) &&
           flights_open(&group->flights) < STEPS_IN_FLIGHT;
}

/* The oldest step's time runs from now. */
static void await_results(struct membership *group) {
    struct flights *flights = &group->flights;
    if (flights_open(flights) == 0) {
        enter(group, GROUP_IDLE, NO_DEADLINE);
        return;
    }
    enter(group, GROUP_STEPPING,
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

static void take_result(struct membership *group, int32_t rank, const struct step_result *result) {
    struct status status =
        flights_answer(&group->flights, rank, result, group->config.shape->vocabulary);
    if (failed(status)) {
        lose(group, rank, status);
        return;
    }
    group->members[rank].steps++;
    group->members[rank].step_us += result->elapsed_us;
    if (!answer(group, rank))
        return;

    status = check_agreement(oldest_flight(&group->flights)->results, group->count, &rank);
    if (failed(status)) {
        lose(group, rank, status);
        return;
    }
    struct step_result agreed = flights_land(&group->flights);
    await_results(group);
    group->listener.stepped(group->listener.context, &agreed);
    step_result_free(&agreed);
}

static void take_failure(struct membership *group, int32_t rank, const struct status *cause) {
    group->members[rank].complained = true;
    if (group->phase == GROUP_FAILING)
        return;
    group->cause = blame(group, rank, status_within(*cause, "failed"));
    if (group->count == 1)
        fail(group, group->cause);
    else
        enter(group, GROUP_FAILING, BLAME_MS);
}

static void take_message(struct membership *group, int32_t rank, const struct message *message) {
    enum message_kind kind = message->kind;
    bool awaited = !group->members[rank].answered;
    if (kind == MESSAGE_FAILURE) {
        take_failure(group, rank, &message->cause);
    } else if (kind == MESSAGE_HEARTBEAT || group->phase == GROUP_FAILING) {
        return;
    } else if (kind == MESSAGE_HELLO) {
        /* Until its offer, these are repeats that crossed the assignment. */
        if (group->phase != GROUP_OFFERING || !awaited)
            lose(group, rank, status_error(STATUS_ABORTED, "gave up on the coordinator"));
    } else if (kind == MESSAGE_OFFER && group->phase == GROUP_OFFERING && awaited) {
        group->members[rank].offer = message->offer;
        if (answer(group, rank))
            start_loading(group);
    } else if (kind == MESSAGE_PROGRESS && group->phase == GROUP_LOADING) {
        take_progress(group, rank, message->progress);
    } else if (kind == MESSAGE_READY && group->phase == GROUP_LOADING && awaited) {
        take_ready(group, rank, &message->ready);
    } else if (kind == MESSAGE_RESULT && group->flights.answered[rank] < group->flights.sent) {
        take_result(group, rank, &message->result);
    } else if (kind != MESSAGE_PROGRESS) {
        lose(group, rank,
             status_error(STATUS_INVALID, "sent %s out of turn", message_kind_name(kind)));
    }
}

static int32_t rank_of(const struct membership *group, const struct peer_id *peer) {
    for (int32_t rank = 0; rank < group->count; rank++)
        if (peer_id_equal(&group->members[rank].peer, peer))
            return rank;
    return NO_RANK;
}

void membership_receive(struct membership *group, const struct peer_id *peer,
                        const struct message *message, int64_t now_ms) {
    if (group->phase == GROUP_ENDED)
        return;
    set_time(group, now_ms);
    int32_t rank = rank_of(group, peer);
    bool is_hello = message->kind == MESSAGE_HELLO;
    if (rank == NO_RANK && is_hello)
        consider(group, peer, &message->hello);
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
        note(group, "ignored a %s", cause->message);
}

void membership_exited(struct membership *group, int32_t pid, const char *how) {
    if (group->phase == GROUP_ENDED)
        return;
    for (int32_t rank = 0; rank < group->count && group->phase != GROUP_GATHERING; rank++) {
        if (group->members[rank].hello.pid == pid) {
            lose(group, rank, status_error(STATUS_ABORTED, "%s", how));
            return;
        }
    }
    fail(group, status_error(STATUS_ABORTED, "a worker (pid %d) %s", pid, how));
}

static bool is_silent(const struct membership *group, int32_t rank) {
    return group->now_ms - group->members[rank].heard_ms > SILENCE_MS;
}

static void drop_silent_candidates(struct membership *group) {
    for (int32_t seat = group->count - 1; seat >= 0; seat--) {
        if (!is_silent(group, seat))
            continue;
        note_departure(group, &group->members[seat].hello);
        group->members[seat] = group->members[--group->count];
    }
}

/* Ranks that wait in a gather for a stuck one cannot be told from it, so all are named. */
static struct status overdue(struct membership *group) {
    double seconds = (double)(group->now_ms - group->phase_began_ms) / 1000;
    if (group->phase == GROUP_GATHERING)
        return status_error(STATUS_ABORTED, "only %d of %d workers started within %.0f s",
                            group->count, group->config.assignment.ranks, seconds);
    char late[STATUS_MESSAGE_BYTES] = "";
    for (int32_t rank = 0; rank < group->count; rank++) {
        struct member *member = &group->members[rank];
        size_t used = strlen(late);
        member->blamed = !member->answered;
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
        if (is_silent(group, rank))
            miss(group, rank,
                 status_error(STATUS_ABORTED, "has been silent for %d s", SILENCE_MS / 1000));
    if (group->now_ms - group->heartbeat_ms >= HEARTBEAT_MS) {
        group->heartbeat_ms = group->now_ms;
        broadcast(group, (struct message){.kind = MESSAGE_HEARTBEAT});
    }
}

void membership_tick(struct membership *group, int64_t now_ms) {
    set_time(group, now_ms);
    if (group->phase == GROUP_GATHERING)
        drop_silent_candidates(group);
    else
        keep_in_touch(group);
    if (now_ms > group->deadline_ms)
        fail(group, group->phase == GROUP_FAILING ? group->cause : overdue(group));
}

const char *membership_rank_state(const struct membership *group, int32_t rank) {
    const struct member *member = &group->members[rank];
    if (member->blamed)
        return "failed";
    if (member->loaded)
        return "ready";
    return group->phase == GROUP_GATHERING ? "joined" : "loading";
}
