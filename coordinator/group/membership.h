/* The coordinator's side of the protocol in proto/message.h, as a state machine. It does no I/O,
 * reads no clock and calls nobody back. Events come in through the functions below, and after each
 * the caller drains membership_next_action().
 *
 * membership.c takes the events, forming.c brings a group together, and epoch.c has what both need:
 * phases, sending, and breaking the group up. Each calls only those after it. */
#ifndef COORDINATOR_GROUP_MEMBERSHIP_H
#define COORDINATOR_GROUP_MEMBERSHIP_H

#include "coordinator/group/compatibility.h"
#include "coordinator/group/flights.h"
#include "coordinator/group/memory_plan.h"
#include "proto/link.h"
#include "proto/model/shape.h"
#include "proto/transports.h"

enum {
    /* How long a start may go without a worker joining, offering or loading more. */
    STALL_MS = 10 * 60 * 1000,
    /* How long a FAILURE is held back, in case its sender is only the witness of a death. */
    BLAME_MS = 750,
    /* Attempts at a recovery after which the group counts as unavailable. */
    PATIENT_ATTEMPTS = 5,
    /* One event and all that follows from it give under half this many actions. */
    MAX_ACTIONS = 64,
    NO_RANK = -1,
};

/* The automatic choice leaves out CPUs, whose kernels are the reference. */
enum check_kernels { CHECK_KERNELS_ON_GPUS, CHECK_KERNELS_ON, CHECK_KERNELS_OFF };

struct membership_config {
    const struct model_shape *shape;
    struct compatibility_rules compatibility;
    struct assignment assignment; /* but for what send_assignment() sets */
    enum check_kernels check_kernels;
    bool context_is_firm;
    bool
        tower_is_optional; /* The vision tower is left out if the first group has no room for it. */
    enum attention_layout attention_layout;
    int32_t most_snapshots, most_points, most_pages; /* see struct memory_demand */
    int64_t step_deadline_ms;                        /* on top of the allowance for a step's work */
    int64_t rejoin_wait_ms;
};

enum action_kind {
    ACTION_SEND,    /* Send `message` to `peer`, and tell membership_unreachable() if that fails. */
    ACTION_NOTE,    /* Log `line`. */
    ACTION_DISMISS, /* End the worker `pid` if it is local: it will not come back by itself. */
    ACTION_RESIZE,  /* Fit the kept pages into `memory.pages`, and call membership_start(). */
    ACTION_READY,   /* The group can take steps. */
    ACTION_STEPPED, /* Every rank agrees on the oldest step's result, which is in `agreed`. */
    ACTION_FAILED,  /* The group could not start, because of `cause`. Nothing follows. */
    ACTION_INTERRUPTED, /* The steps in flight are lost to `cause`, and the group forms again. */
    ACTION_UNAVAILABLE, /* The group will not be ready soon. */
    ACTION_STRUCK,      /* The injected `fault` has struck. */
    ACTION_CACHE,       /* `message` is what `rank` tells of its cache. */
    ACTION_PROFILE,     /* `message` is the PROFILE of a step that `rank` has run. */
    ACTION_RECONSIDER,  /* The membership keeps this kind to itself; see consider_worker(). */
};

/* What the caller is to do, or to know. A field that is named above and is not here belongs to
 * `struct membership`. */
struct action {
    enum action_kind kind;
    int32_t rank; /* that a send goes to; NO_RANK if its failure does not matter */
    struct peer_id peer;
    union {
        struct message message;
        char line[2 * STATUS_MESSAGE_BYTES];
        int32_t pid;
        struct fault fault;
    };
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
    struct action actions[MAX_ACTIONS]; /* number n is at n % MAX_ACTIONS */
    uint64_t actions_added, actions_taken;
    struct step_result agreed;
    int32_t *moves; /* of the last START */
    enum group_phase phase;
    uint64_t epoch, founded_epoch;
    struct member members[MAX_RANKS]; /* by rank, once gathered */
    int32_t count;
    struct memory_plan memory;
    int32_t planned_ranks; /* that the memory was planned for */
    struct flights flights;
    uint64_t gathers[TRANSPORT_KINDS]; /* of the steps that have landed, in every epoch */
    uint64_t disagreements;            /* steps whose results differed between ranks */
    struct status cause;               /* of the failure, until the group is ready again */

    bool was_ready, unavailable;
    bool growing;   /* The group was broken up for a worker that came back, not for a failure. */
    bool may_stall; /* A host must reclaim page cache for this epoch's load. */
    struct hello founder; /* of the first group, which later workers must match */
    struct served_copies copies;
    int32_t awaited_ranks; /* with which gathering ends at once */
    int32_t least_ranks;   /* with which it ends after the wait */
    int32_t attempts;      /* at this recovery */
    int64_t grow_at_ms, grow_wait_ms;
    struct member former[MAX_RANKS]; /* members of the last epoch who have yet to say HELLO */
    int32_t former_count;
    struct peer_id
        keepers[MAX_RANKS]; /* workers that hold the pages and recovery points that count */
    int32_t keeper_count;
    struct fault faults[MAX_RANKS]; /* sent in every epoch until they have struck */
    uint32_t fault_ranks;
    struct peer_id last_stranger;
    int64_t now_ms, phase_began_ms, deadline_ms, heartbeat_ms, progress_noted_ms;
};

/* Returns the demand without its hellos and offers. */
struct memory_demand demand_of(const struct membership_config *config, int32_t ranks);

/* Takes the vision tower out of the assignment, if it is there and is optional. Returns whether it
 * did, in which case the ranks have to be asked for new offers. */
bool drop_optional_tower(struct membership_config *config);

struct membership *membership_create(const struct membership_config *config, int64_t now_ms);
void membership_free(struct membership *group);

/* Returns the next action, or NULL. The action is good until the next call. */
const struct action *membership_next_action(struct membership *group);

/* The message of an ACTION_SEND could not be sent. */
void membership_unreachable(struct membership *group, const struct action *send,
                            struct status cause);

/* Answers ACTION_RESIZE. See `struct start` for the moves, which the membership frees. */
void membership_start(struct membership *group, int32_t *moves, int32_t move_count);

void membership_receive(struct membership *group, const struct peer_id *peer,
                        const struct message *message, int64_t now_ms);

/* `peer` sent something that does not decode. */
void membership_malformed(struct membership *group, const struct peer_id *peer,
                          const struct status *cause, int64_t now_ms);

/* A local worker, which need not have joined yet, has ended: `how` is like "exited with code 1". */
void membership_exited(struct membership *group, int32_t pid, const char *how);

/* Call this several times a heartbeat. */
void membership_tick(struct membership *group, int64_t now_ms);

/* Whether the group is whole, and has fewer than STEPS_IN_FLIGHT steps to finish. */
bool membership_can_step(const struct membership *group);

/* Numbers the plan and sends it to every rank. The actions borrow the plan's arrays. */
void membership_step(struct membership *group, const struct step_plan *plan, int64_t now_ms);

/* Sends the orders to every rank of a group that can step. The actions borrow their arrays. */
void membership_order(struct membership *group, const struct cache_orders *orders);

/* The same for a part of an image's canvas. */
void membership_send_pixels(struct membership *group, const struct pixels *part);

/* Returns a mask whose bit r is set if rank r has the pages and recovery points from before this
 * epoch. */
int32_t membership_keepers(const struct membership *group);

/* Every rank now has those pages and points. Call this before an epoch's first step with rows. */
void membership_note_shared(struct membership *group);

/* Sends the fault to the rank now, or if its phase is load or recovery, in the next epoch that has
 * the rank. */
void membership_inject(struct membership *group, int32_t rank, struct fault fault);

/* Releases remote workers, and ignores all later events. */
void membership_end(struct membership *group);

/* Returns false if the group is still forming, so that its memory has yet to be planned. */
bool membership_rank_memory(const struct membership *group, int32_t rank,
                            struct rank_memory *memory);

/* Returns how long a rank, or the coordinator, may now be silent before it counts as lost. */
static inline int32_t membership_silence_ms(const struct membership *group) {
    return group->phase == GROUP_LOADING && group->may_stall ? RECLAIM_SILENCE_MS : SILENCE_MS;
}

/* Whether some two ranks use one GPU. */
bool membership_shares_device(const struct membership *group);

/* Returns "joined", "loading", "ready" or "failed". */
const char *membership_rank_state(const struct membership *group, int32_t rank);

#endif
