/* A panel gives workers tasks other than serving, for `lockstep plan` and `lockstep doctor`. Unlike
 * a group, it takes any worker, and goes on without those that fail. Its calls block, running the
 * channel on a loop of their own. */
#ifndef COORDINATOR_OPS_PANEL_H
#define COORDINATOR_OPS_PANEL_H

#include "coordinator/group/channel.h"

struct seat {
    struct peer_id peer;
    struct hello hello;
    bool gone; /* The worker could not start, has exited or is silent. */

    /* The remaining fields describe its last task. */
    struct assignment assignment;
    struct status outcome;
    struct offer offer;
    bool has_offer;
    bool assigned, answered, awaited;
    int32_t findings;
    int64_t heard_ms, advanced_ms;
};

/* Either function may be NULL. */
struct panel_listener {
    void (*found)(void *context, int32_t seat, const struct finding *finding);
    void (*advanced)(void *context, int32_t seat, struct progress progress);
    void *context;
};

struct panel {
    bool remote;
    struct panel_listener listener;
    struct event_base *loop;
    struct channel channel;
    struct worker_exit exits[MAX_RANKS]; /* that the last tick found */
    int32_t exit_count;
    struct seat seats[MAX_RANKS];
    int32_t count, vacancies;
    struct hello surplus; /* a worker for which there was no seat; its pid is 0 if there was none */
    uint64_t epoch;
    enum message_kind due;
    int64_t beat_ms;
};

/* Starts `wanted` workers unless they are remote, and waits until that many have come or `wait_ms`
 * have passed. They sit in the order of ranks. Close the panel whatever the outcome. */
struct status panel_open(struct panel *panel, const struct channel_config *config, int32_t wanted,
                         int64_t wait_ms, struct panel_listener listener);
void panel_close(struct panel *panel);

/* Seats that are assigned before the next panel_release() share an epoch. */
void panel_assign(struct panel *panel, int32_t seat, struct assignment assignment);

/* Tells every assigned seat. */
void panel_tell(struct panel *panel, struct message message);

/* Waits until each assigned seat has sent `kind`, or has a failure as its outcome. One that shows
 * no progress for `patience_ms` has failed. Returns whether none has. */
bool panel_await(struct panel *panel, enum message_kind kind, int64_t patience_ms);

void panel_release(struct panel *panel);

#endif
