#include "coordinator/group/epoch.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum { RETRY_MS = 1000 }; /* the least wait for missing ranks, after an attempt has failed */

struct action *add_action(struct membership *group, enum action_kind kind) {
    /* One place is left for the action that the caller has in hand. */
    INVARIANT(group->actions_added - group->actions_taken < MAX_ACTIONS - 1);
    struct action *action = &group->actions[group->actions_added++ % MAX_ACTIONS];
    action->kind = kind;
    action->rank = NO_RANK;
    return action;
}

void group_note(struct membership *group, const char *format, ...) {
    struct action *note = add_action(group, ACTION_NOTE);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note->line, sizeof note->line, format, arguments);
    va_end(arguments);
}

void enter_phase(struct membership *group, enum group_phase phase, int64_t within_ms) {
    group->phase = phase;
    group->phase_began_ms = group->now_ms;
    group->deadline_ms = within_ms == NO_DEADLINE ? NO_DEADLINE : group->now_ms + within_ms;
    for (int32_t rank = 0; rank < group->count; rank++)
        group->members[rank].answered = false;
}

bool count_answer(struct membership *group, int32_t rank) {
    group->members[rank].answered = true;
    for (int32_t other = 0; other < group->count; other++)
        if (!group->members[other].answered)
            return false;
    return true;
}

void deliver(struct membership *group, int32_t rank, struct message message) {
    struct action *send = add_action(group, ACTION_SEND);
    /* A worker that misses its release gives up on the silence that follows. */
    send->rank = message.kind != MESSAGE_RELEASE ? rank : NO_RANK;
    send->peer = group->members[rank].peer;
    send->message = message;
    send->message.epoch = group->epoch;
}

void broadcast(struct membership *group, struct message message) {
    for (int32_t rank = 0; rank < group->count && group->phase != GROUP_ENDED; rank++)
        deliver(group, rank, message);
}

void broadcast_heartbeat(struct membership *group) {
    broadcast(group,
              (struct message){MESSAGE_HEARTBEAT, .silence_ms = membership_silence_ms(group)});
}

void gather_workers(struct membership *group) {
    int64_t wait_ms = group->config.assignment.remote ? NO_DEADLINE : STALL_MS;
    group->epoch++;
    group->count = 0;
    flights_reset(&group->flights);
    if (group->was_ready)
        wait_ms = MAX(group->config.rejoin_wait_ms, group->attempts > 1 ? RETRY_MS : 0);
    enter_phase(group, GROUP_GATHERING, wait_ms);
}

/* Local workers are about to be ended, and have no next coordinator to wait for. */
void membership_end(struct membership *group) {
    if (group->phase != GROUP_GATHERING && group->phase != GROUP_ENDED &&
        group->config.assignment.remote)
        broadcast(group, (struct message){.kind = MESSAGE_RELEASE});
    enter_phase(group, GROUP_ENDED, NO_DEADLINE);
}

void become_unavailable(struct membership *group) {
    if (group->unavailable)
        return;
    group->unavailable = true;
    group_note(group, "no request can run until the group is back: %s", group->cause.message);
    add_action(group, ACTION_UNAVAILABLE);
}

void break_up(struct membership *group, struct status cause) {
    bool was_serving = group->attempts++ == 0;
    group->cause = cause;
    if (!group->was_ready) {
        membership_end(group);
        add_action(group, ACTION_FAILED);
        return;
    }
    if (flights_open(&group->flights) > 0)
        group_note(group, "recovering from step %" PRIu64 ": %s", group->flights.landed + 1,
                   cause.message);
    else
        group_note(group, "recovering: %s", cause.message);
    broadcast(group, (struct message){.kind = MESSAGE_RELEASE});
    memcpy(group->former, group->members, sizeof group->former);
    group->former_count = group->count;
    gather_workers(group);
    if (was_serving)
        add_action(group, ACTION_INTERRUPTED);
    if (group->attempts > PATIENT_ATTEMPTS)
        become_unavailable(group);
}
