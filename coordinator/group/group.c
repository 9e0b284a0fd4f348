#include "coordinator/group/group.h"

#include "base/clock.h"
#include "base/log.h"

void group_act(struct group *group) {
    for (const struct action *action;
         (action = membership_next_action(group->membership)) != NULL;) {
        if (action->kind == ACTION_SEND) {
            struct status sent = channel_send(&group->channel, &action->peer, &action->message);
            if (failed(sent))
                membership_unreachable(group->membership, action, sent);
        } else if (action->kind == ACTION_NOTE) {
            log_line("%s", action->line);
        } else if (action->kind == ACTION_DISMISS) {
            local_workers_kill(&group->channel.workers, action->pid);
        } else {
            group->handle(group->owner, action);
        }
    }
}

static void on_received(void *context, const struct peer_id *peer, const struct message *message) {
    struct group *group = context;
    membership_receive(group->membership, peer, message, monotonic_ms());
    group_act(group);
}

static void on_malformed(void *context, const struct peer_id *peer, const struct status *cause) {
    struct group *group = context;
    membership_malformed(group->membership, peer, cause, monotonic_ms());
    group_act(group);
}

static void restart_workers(struct group *group) {
    const struct membership *membership = group->membership;
    if (!membership->was_ready || membership->phase == GROUP_ENDED)
        return;
    if (membership->attempts == 0 && membership->count == group->channel.workers.count &&
        group->whole_epoch != membership->epoch) {
        group->whole_epoch = membership->epoch;
        local_workers_forgive(&group->channel.workers);
    }
    struct status status = local_workers_restart(&group->channel.workers);
    if (failed(status))
        log_line("%s", status.message);
}

static void on_tick(void *context) {
    struct group *group = context;
    for (struct worker_exit ended; local_workers_reap(&group->channel.workers, &ended);) {
        membership_exited(group->membership, ended.pid, ended.how);
        group_act(group);
    }
    membership_tick(group->membership, monotonic_ms());
    group_act(group);
    restart_workers(group);
}

struct status group_open(struct group *group, struct event_base *loop,
                         const struct group_config *config) {
    group->membership = membership_create(&config->membership, monotonic_ms());
    return channel_open(&group->channel, loop, &config->channel,
                        config->membership.assignment.ranks,
                        (struct channel_listener){on_received, on_malformed, on_tick, group});
}

void group_close(struct group *group) {
    channel_close(&group->channel);
    membership_free(group->membership);
}
