/* The engine's data. engine.c runs the group and its steps. It calls sequences.c, which turns the
 * scheduler's events into replies, calibration.c, which configures the scheduler, lasting_cache.c,
 * which carries cache orders and news, and pixels.c, which carries images to the workers. */
#ifndef COORDINATOR_ENGINE_STATE_H
#define COORDINATOR_ENGINE_STATE_H

#include <sys/queue.h>

#include "coordinator/engine/background.h"
#include "coordinator/engine/engine.h"
#include "coordinator/tuning/expert_tuner.h"

/* A request with images can be read before the workers have looked into the checkpoint. */
#define NO_TOWER                                                                                   \
    "the checkpoint has turned out to lack its vision tower, or that did not fit in memory"

struct lasting_cache {
    struct holdings holdings; /* until the first group is ready */
    struct disk_catalog catalog;
    uint64_t orders_sent, orders_taken[MAX_RANKS]; /* in this epoch */
    struct disk_levels levels[MAX_RANKS];
    struct disk_counts counts; /* of all ranks, since the start */
};

/* The feed has one image at a time. While it is drawing, its file, canvas and outcome are the
 * thread's. */
struct pixel_feed {
    struct background *thread;
    bool is_drawing;
    struct cache_key identity;
    struct buffer file; /* This is a copy, since the request may end meanwhile. */
    struct canvas canvas;
    struct status outcome;
    int32_t sent_bytes; /* of the canvas, in this epoch */
};

struct engine {
    const struct model *model;
    struct engine_config config;
    struct engine_listener listener;
    struct profile_listener profile_listener;
    struct group group;
    struct expert_tuner tuner;
    struct ready timings[MAX_RANKS]; /* of the first group, which was whole */
    struct scheduler *scheduler;     /* from when the group is first ready and tuned */
    struct host_list hosts;
    struct event *next_step;
    LIST_HEAD(, open_sequence) sequences;
    struct engine_counters counters;
    struct throughput throughput;
    struct recovery recoveries[REMEMBERED_RECOVERIES];
    struct lasting_cache lasting;
    struct pixel_feed feed;
    bool lacks_tower;
    int32_t context;
    int64_t step_began_ms;
    uint64_t submitted;
    int32_t early_sequences; /* that are open, and wait for the scheduler to exist */
    bool draining, stopping;
};

static inline void step_soon(struct engine *engine) {
    event_active(engine->next_step, EV_TIMEOUT, 0);
}

static inline enum engine_state state_of(const struct engine *engine) {
    const struct membership *group = engine->group.membership;
    if (engine->stopping)
        return ENGINE_STOPPING;
    if (engine->scheduler == NULL && failed(group->cause))
        return ENGINE_FAILED;
    if (failed(group->cause))
        return group->unavailable ? ENGINE_UNAVAILABLE : ENGINE_RECOVERING;
    if (engine->scheduler != NULL)
        return ENGINE_READY;
    return group->phase == GROUP_GATHERING ? ENGINE_WAITING : ENGINE_LOADING;
}

/* These are in sequences.c. */

/* Drains the scheduler's events, and tells each reply's listener. */
void deliver_events(struct engine *engine);

/* Ends every open sequence with the reason why the engine is not ready. */
void abort_sequences(struct engine *engine);

/* The group will not be ready soon. Each open sequence waits for up to `hold_s` from now. */
void hold_sequences(struct engine *engine);

int32_t count_held_sequences(const struct engine *engine);

/* The group is ready. Ends every hold, and gives a new scheduler the sequences that came early. */
void release_sequences(struct engine *engine);

/* Holds every open sequence to the context as it is now, before the scheduler resumes. */
void fit_sequences(struct engine *engine);

/* Ends every open sequence that has this image, or with NULL, any image. */
void fail_sequences_with_images(struct engine *engine, const struct cache_key *identity,
                                struct status cause);

/* These are in pixels.c. */

/* Begins an epoch whose group is ready. */
void renew_pixel_feed(struct engine *engine);

/* The first starts to draw the image that the scheduler wants. The second sends it once it has been
 * drawn; a rank may be lost on the way. */
void draw_wanted_pixels(struct engine *engine);
void send_wanted_pixels(struct engine *engine);

/* Waits for the image that is being drawn. */
void close_pixel_feed(struct engine *engine);

/* These are in lasting_cache.c. */

/* Whether the group as it is now takes cache orders. */
bool cache_lasts(const struct engine *engine);

/* Begins an epoch whose group is ready. */
void renew_lasting_cache(struct engine *engine);

/* The message is CACHE_NEWS or HOLDINGS. */
void take_cache_message(struct engine *engine, int32_t rank, const struct message *message);

/* Gives a new scheduler what the workers have told that they hold. */
void adopt_holdings(struct engine *engine, int32_t donor);

/* See scheduler_orders(). A rank may be lost on the way. */
void send_cache_orders(struct engine *engine, bool plan_follows);

/* Says whether the workers have yet to get or finish some order. */
bool has_orders_under_way(const struct engine *engine);

struct disk_report report_disks(const struct engine *engine);

/* These are in calibration.c. */

/* Takes the first group's timings, and leaves the tuner racing if steps must be timed too. */
void calibrate(struct engine *engine);

/* Returns the scheduler's config for the group as it is now. */
struct scheduler_config calibrated_config(const struct engine *engine);

#endif
