/* The coordinator's side of the protocol in proto/message.h, as a state machine. It does no I/O and
 * reads no clock: events come in through the functions below, and actions go out as callbacks. */
#ifndef COORDINATOR_GROUP_MEMBERSHIP_H
#define COORDINATOR_GROUP_MEMBERSHIP_H

#include "coordinator/group/admission.h"
#include "coordinator/group/flights.h"
#include "coordinator/group/memory_plan.h"
#include "proto/link.h"
#include "proto/model/shape.h"

enum {
    /* How long a start may go without a worker joining, offering or loading more. */
    STALL_MS = 10 * 60 * 1000,
    /* How long a FAILURE is held back, in case its sender is only the witness of a death. */
    BLAME_MS = 750,
    /* Attempts at a recovery after which requests are no longer kept waiting for it. */
    PATIENT_ATTEMPTS = 5,
};

struct membership_config {
    const struct model_shape *shape;
    struct admission_rules admission;
    struct assignment assignment; /* but for `rank` and `shares_device` */
    bool context_is_firm;
    int32_t most_snapshots, most_points, most_pages; /* see struct memory_demand */
    bool remote;                                     /* workers come when they like */
    int64_t step_deadline_ms;                        /* on top of the allowance for a step's work */
    int64_t rejoin_wait_ms;
};

/* None of these may free the membership. */
struct group_listener {
    void (*ready)(void *context);
    void (*stepped)(void *context, const struct step_result *result); /* every rank agrees */
    void (*failed)(void *context, const struct status *cause); /* at the start: the last call */
    /* The steps in flight are lost, and the group forms again. */
    void (*interrupted)(void *context, const struct status *cause);
    /* It will not be ready soon. */
    void (*unavailable)(void *context);
    /* The kept pages go into a pool of this size. See `struct start` for the moves, which the
     * membership frees. */
    int32_t (*resize)(void *context, int32_t pages, int32_t **moves);
    void (*struck)(void *context, int32_t rank, struct fault fault); /* an injected fault */
    void *context;
};

struct membership_io {
    struct status (*send)(void *context, const struct peer_id *peer, const struct message *message);
    void (*note)(void *context, const char *line);
    void (*dismiss)(void *context, int32_t pid); /* a worker that will not come back by itself */
    void *context;
};

enum group_phase {
    GROUP_GATHERING,
    GROUP_OFFERING,
    GROUP_LOADING,
    GROUP_IDLE,
    GROUP_STEPPING,
    GROUP_FAILING, /* for BLAME_MS */
    GROUP_ENDED,
};

struct member {
    int64_t heard_ms;
    uint64_t steps, step_us; /* that it has answered, and their time */
    uint64_t gathers;        /* by its last heartbeat */
    struct progress progress;
    struct offer offer;
    struct hello hello;
    struct ready ready;
    bool answered; /* has given what this phase waits for */
    bool loaded, complained, blamed;
    struct peer_id peer;
};

/* Only this module writes the fields. */
struct membership {
    struct membership_config config;
    struct membership_io io;
    struct group_listener listener;
    enum group_phase phase;
    uint64_t epoch, founded_epoch;
    struct member members[MAX_RANKS]; /* by rank, once gathered */
    int32_t count;
    struct memory_plan memory;
    int32_t planned_ranks; /* that the memory was planned for */
    struct flights flights;
    struct status cause; /* of the failure, until the group is ready again */

    bool was_ready, unavailable;
    bool growing;          /* it was broken up for a worker that came back, not for a failure */
    struct hello founder;  /* of the first group, which later workers must match */
    int32_t awaited_ranks; /* with which gathering ends at once */
    int32_t least_ranks;   /* with which it ends after the wait */
    int32_t attempts;      /* at this recovery */
    int64_t grow_at_ms, grow_wait_ms;
    struct member former[MAX_RANKS]; /* who have yet to be heard from in this epoch */
    int32_t former_count;
    struct peer_id keepers[MAX_RANKS]; /* who hold the pages and recovery points that count */
    int32_t keeper_count;
    struct fault faults[MAX_RANKS]; /* sent in every epoch until they have struck */
    uint32_t fault_ranks;
    struct peer_id last_stranger;
    int64_t now_ms, phase_began_ms, deadline_ms, heartbeat_ms, progress_noted_ms;
};

/* All but the hellos and offers. */
struct memory_demand demand_of(const struct membership_config *config, int32_t ranks);

struct membership *membership_create(const struct membership_config *config,
                                     struct membership_io io, struct group_listener listener,
                                     int64_t now_ms);
void membership_free(struct membership *group);

void membership_receive(struct membership *group, const struct peer_id *peer,
                        const struct message *message, int64_t now_ms);

/* `peer` sent something that does not decode. */
void membership_malformed(struct membership *group, const struct peer_id *peer,
                          const struct status *cause, int64_t now_ms);

/* A local worker, which need not have joined yet, has ended: `how` is like "exited with code 1". */
void membership_exited(struct membership *group, int32_t pid, const char *how);

/* Call it several times a heartbeat. */
void membership_tick(struct membership *group, int64_t now_ms);

/* Whether the group is whole, and has fewer than STEPS_IN_FLIGHT steps to finish. */
bool membership_can_step(const struct membership *group);

/* Numbers the plan and sends it to every rank. */
void membership_step(struct membership *group, const struct step_plan *plan, int64_t now_ms);

/* Bit r is set if rank r has the pages and recovery points from before this epoch. */
int32_t membership_keepers(const struct membership *group);

/* Every rank now has them. Call it before an epoch's first step with rows. */
void membership_note_shared(struct membership *group);

/* Sends the fault to the rank now, or if its phase is load or recovery, in the next epoch that has
 * the rank. */
void membership_inject(struct membership *group, int32_t rank, struct fault fault);

/* Releases remote workers. The listener hears no more. */
void membership_end(struct membership *group);

/* Whether some two ranks use one GPU. */
bool membership_shares_device(const struct membership *group);

/* "joined", "loading", "ready" or "failed". */
const char *membership_rank_state(const struct membership *group, int32_t rank);

#endif
