/* The engine takes sequences and gives reply events. It joins the scheduler, which plans each step,
 * and the group of workers, which runs it, on one event loop. */
#ifndef COORDINATOR_ENGINE_ENGINE_H
#define COORDINATOR_ENGINE_ENGINE_H

#include "coordinator/engine/config.h"
#include "coordinator/engine/histogram.h"
#include "coordinator/engine/request.h"
#include "coordinator/engine/throughput.h"
#include "coordinator/scheduler/scheduler.h"

/* Every function but `failed` may be NULL. */
struct engine_listener {
    void (*ready)(void *context);                              /* for the first time */
    void (*failed)(void *context, const struct status *cause); /* to start; nothing follows */
    void *context;
    void (*struck)(void *context, struct fault fault); /* see engine_inject() */
};

enum engine_state {
    ENGINE_WAITING,
    ENGINE_LOADING,
    ENGINE_READY,
    ENGINE_RECOVERING,  /* Sequences are kept, and new ones are queued. */
    ENGINE_UNAVAILABLE, /* Sequences are held until a rank returns, or for `hold_s`. */
    ENGINE_FAILED,
    ENGINE_STOPPING,
};

enum { REMEMBERED_RECOVERIES = 8 };

struct recovery {
    struct status cause;
    int64_t began_ms, ended_ms; /* on the monotonic clock; the second is 0 while it lasts */
    int32_t ranks;              /* with which it ended */
};

struct engine_counters {
    struct scheduler_counters steps;
    uint64_t prompt_tokens, generated_tokens, refused, recoveries;
    uint64_t failures; /* sequences that ended with an error, other than their grammar's */
    struct histogram first_token, token_gap;
};

/* These are sums over the ranks, except that an entry on several disks counts once. */
struct disk_report {
    struct disk_counts counts;
    struct disk_levels levels;
    uint64_t limit_bytes;
    bool is_settled; /* The workers have every label, and the disks every entry. */
};

struct host_list {
    char names[MAX_RANKS][NAME_BYTES];
    int32_t count;
};

struct engine_report {
    enum engine_state state;
    const struct membership *group;
    int32_t context; /* known once the engine is ready; less while a rank is missing */
    const struct recovery *recoveries; /* number n, from 0, is at n % REMEMBERED_RECOVERIES */
    const struct host_list *hosts; /* of the last group that was whole; empty before the first */
    bool lacks_tower; /* The group has loaded no vision tower. Until it is ready, this is false. */
    struct scheduler_load load;
    int32_t held; /* These queued or preempted sequences wait for a group. */
    const struct throughput *throughput;
    struct engine_counters counters;
    struct disk_report disk;
};

enum verdict { VERDICT_ADMITTED, VERDICT_TOO_LONG, VERDICT_QUEUE_FULL, VERDICT_UNAVAILABLE };

struct engine;

/* The caller's handle on a sequence, from engine_submit() until the reply's last event or
 * engine_cancel(). */
struct open_sequence;

/* `model` must outlive the engine. */
struct status engine_open(struct event_base *loop, const struct model *model,
                          const struct engine_config *config, struct engine_listener listener,
                          struct engine **opened);

/* Holds no sequence any longer, and reports ENGINE_STOPPING. Other sequences go on, and the caller
 * may still submit those of the requests that it has already accepted. */
void engine_drain(struct engine *engine);

/* Ends the open sequences with an error, and refuses new ones. This may run the loop, so no
 * callback of the loop may call it. */
void engine_stop(struct engine *engine);

/* Stops the engine, ends its local workers and frees it. */
void engine_close(struct engine *engine);

/* Frees an engine that has no open sequence as the death of its process would: the workers are told
 * nothing, and its connections just close. The caller must give the orphans to another engine. */
struct orphans engine_crash(struct engine *engine);

/* Sets `*admitted`, or else `*refusal`. The engine borrows `params` while the sequence is open. No
 * event comes before this returns. While the group loads or is short of ranks, the sequence is held
 * for up to `hold_s`, and then ends with an error. */
enum verdict engine_submit(struct engine *engine, const struct sequence_params *params,
                           struct reply_listener listener, struct open_sequence **admitted,
                           struct status *refusal);

/* Closes the sequence. No event follows. */
void engine_cancel(struct open_sequence *open);

struct engine_report engine_report(const struct engine *engine);

/* Describes the newest `capacity` open sequences, newest first. Returns how many it described. */
int32_t engine_sequences(const struct engine *engine, struct sequence_report *reports,
                         int32_t capacity);

/* See membership_inject(). */
void engine_inject(struct engine *engine, int32_t rank, struct fault fault);

/* See scheduler_force_layout(). The engine must have been ready. */
void engine_force_layout(struct engine *engine, struct forced_layout layout);

struct profile_listener {
    void (*notify)(void *context, int32_t rank, const struct step_profile *profile);
    void *context;
};

/* Has every later step profiled, until this is called with no `notify`. Such steps are slow, and
 * the scheduler learns their times as it does any others'. */
void engine_profile(struct engine *engine, struct profile_listener listener);

/* Evicts the prefix cache of an engine that is ready from memory, but not from the disks. */
void engine_clear_cache(struct engine *engine);

/* Returns the number by which the log names the sequence. */
uint64_t engine_sequence_number(const struct open_sequence *open);

#endif
