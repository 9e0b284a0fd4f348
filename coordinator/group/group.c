#include "coordinator/group/group.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/host/supervisor.h"
#include "base/log.h"

enum { LEAST_HELLO_WAIT_MS = 10000 };

void group_act(struct group *group) {
    struct local_workers *workers = &group->channel.workers;
    supervisor_extend_watchdog(membership_silence_ms(group->membership) - SILENCE_MS);
    for (const struct action *action;
         (action = membership_next_action(group->membership)) != NULL;) {
        if (action->kind == ACTION_SEND) {
            struct status sent = channel_send(&group->channel, &action->peer, &action->message);
            if (failed(sent))
                membership_unreachable(group->membership, action, sent);
        } else if (action->kind == ACTION_NOTE) {
            log_line("%s", action->line);
        } else if (action->kind == ACTION_DISMISS) {
            local_workers_kill(workers, action->pid);
        } else {
            if (action->kind == ACTION_READY && group->membership->count == workers->count)
                local_workers_forgive(workers);
            group->handle(group->owner, action);
        }
    }
}

static void on_received(void *context, const struct peer_id *peer, const struct message *message,
                        const struct status *damage) {
    struct group *group = context;
    if (!failed(*damage) && message->kind == MESSAGE_HELLO)
        local_workers_note_hello(&group->channel.workers, message->hello.pid);
    if (failed(*damage))
        membership_malformed(group->membership, peer, damage, monotonic_ms());
    else
        membership_receive(group->membership, peer, message, monotonic_ms());
    group_act(group);
}

static void on_tick(void *context) {
    struct group *group = context;
    /* An orphan may have died with the last coordinator, which is no failure of this start. */
    bool awaits_orphans = group->channel.took_orphans && !group->membership->was_ready &&
                          group->membership->phase == GROUP_GATHERING;
    for (struct worker_exit ended; local_workers_reap(&group->channel.workers, &ended);) {
        if (!awaits_orphans)
            membership_exited(group->membership, ended.pid, ended.how);
        group_act(group);
    }
    membership_tick(group->membership, monotonic_ms());
    group_act(group);
    if (!(group->membership->was_ready || awaits_orphans) ||
        group->membership->phase == GROUP_ENDED)
        return;
    local_workers_kill_mute(&group->channel.workers,
                            MAX(group->membership->config.step_deadline_ms, LEAST_HELLO_WAIT_MS));
    struct status status = local_workers_restart(&group->channel.workers);
    if (failed(status))
        log_line("%s", status.message);
}

struct status group_open(struct group *group, struct event_base *loop,
                         const struct group_config *config) {
    group->membership = membership_create(&config->membership, monotonic_ms());
    return channel_open(&group->channel, loop, &config->channel,
                        config->membership.assignment.ranks,
                        (struct channel_listener){on_received, on_tick, group});
}

void group_close(struct group *group) {
    channel_close(&group->channel);
    membership_free(group->membership);
}
