/* Requests in, reply events out: the scheduler and the group, joined on one event loop. */
#ifndef COORDINATOR_ENGINE_ENGINE_H
#define COORDINATOR_ENGINE_ENGINE_H

#include "coordinator/engine/histogram.h"
#include "coordinator/engine/model.h"
#include "coordinator/engine/request.h"
#include "coordinator/group/group.h"
#include "coordinator/scheduler/scheduler.h"

enum {
    MAX_QUEUED_REQUESTS = 256,
    CONTEXT_AUTOMATIC = 0,
    SPLIT_AUTOMATIC = -2,
    SNAPSHOTS_AUTOMATIC = -1,
    EXPERTS_RACED = EXPERTS_BY_SIZE
};

enum device_choice { DEVICE_CHOICE_AUTO, DEVICE_CHOICE_CPU, DEVICE_CHOICE_CUDA };
extern const char *const DEVICE_CHOICES[]; /* their names, then NULL */

struct engine_config {
    int32_t ranks, slots, chunk;
    int32_t context;                           /* or CONTEXT_AUTOMATIC */
    int32_t max_tokens;                        /* for requests that set none; or TOKENS_UNSET */
    int32_t split_rows_from, split_pools_from; /* or SPLIT_NEVER or SPLIT_AUTOMATIC */
    int32_t device;                            /* enum device_choice */
    int32_t drafts;
    int32_t snapshots;    /* at most; or SNAPSHOTS_AUTOMATIC */
    int32_t cache_tokens; /* at most; or 0 */
    int32_t expert_form;  /* enum expert_form, or EXPERTS_RACED */
    int32_t overlap_from; /* rows, or SPLIT_NEVER */
    int32_t gather;       /* enum gather_method */
    int32_t dense;        /* enum dense_format */
    int32_t recovery_interval;
    double step_deadline_s, rejoin_wait_s, token_budget_ms;
    const char *listen;     /* NULL starts `worker_program` for each rank */
    struct cluster_key key; /* for `listen` */
    bool allow_faults;      /* in local workers */
    const char *worker_program;
};

/* All but `failed` may be NULL. */
struct engine_listener {
    void (*ready)(void *context);                              /* for the first time */
    void (*failed)(void *context, const struct status *cause); /* to start; nothing follows */
    void *context;
    void (*struck)(void *context, int32_t rank, struct fault fault); /* see engine_inject() */
};

enum engine_state {
    ENGINE_WAITING,
    ENGINE_LOADING,
    ENGINE_READY,
    ENGINE_RECOVERING,  /* requests are kept, and admitted */
    ENGINE_UNAVAILABLE, /* they have been ended, and are refused until a rank returns */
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
    struct histogram first_token, token_gap;
};

struct engine_report {
    enum engine_state state;
    const struct membership *group;
    int32_t context; /* known once the engine is ready; less while a rank is missing */
    const struct recovery *recoveries; /* number n, from 0, is at n % REMEMBERED_RECOVERIES */
    struct scheduler_load load;
    struct engine_counters counters;
};

enum stream_state { STREAM_QUEUED, STREAM_READING, STREAM_GENERATING, STREAM_PAUSED };

/* An open request, without its text. */
struct stream_report {
    uint64_t number; /* as in the log */
    enum stream_state state;
    int32_t prompt_tokens, read_tokens, cached_tokens, generated_tokens;
};

enum verdict { VERDICT_ADMITTED, VERDICT_TOO_LONG, VERDICT_QUEUE_FULL, VERDICT_UNAVAILABLE };

struct engine;
struct job;

/* `model` must outlive the engine. */
struct status engine_open(struct event_base *loop, const struct model *model,
                          const struct engine_config *config, struct engine_listener listener,
                          struct engine **opened);

/* The group that an engine would open. The model need not have its tokenizer. */
struct status engine_group_config(const struct model *model, const struct engine_config *config,
                                  struct group_config *group);

/* Admits no more requests, and goes on with the open ones. */
void engine_drain(struct engine *engine);

/* Ends the open requests with an error, and admits no more. */
void engine_stop(struct engine *engine);

/* Stops it, and ends its local workers. */
void engine_close(struct engine *engine);

/* Sets `*admitted`, or else `*refusal`. The request is borrowed, and the job is good, until the
 * reply's last event or engine_cancel(). No event comes before this returns. */
enum verdict engine_submit(struct engine *engine, const struct request *request,
                           struct reply_listener listener, struct job **admitted,
                           struct status *refusal);

/* No event follows. */
void engine_cancel(struct job *job);

struct engine_report engine_report(const struct engine *engine);

/* Describes the newest `capacity` open requests, newest first. Returns how many it described. */
int32_t engine_streams(const struct engine *engine, struct stream_report *streams,
                       int32_t capacity);

/* See membership_inject(). */
void engine_inject(struct engine *engine, int32_t rank, struct fault fault);

uint64_t engine_job_number(const struct job *job);

#endif
