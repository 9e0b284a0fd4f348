/* A wire gives each rank a mailbox, and says what its proxy must carry to the other ranks' copies.
 * Over shared memory there is only one copy, and nothing to carry. */
#ifndef WORKER_TRANSPORT_ONESHOT_WIRE_H
#define WORKER_TRANSPORT_ONESHOT_WIRE_H

#include "worker/transport/gather_trial.h"

struct wire {
    struct mailbox *mailbox; /* The device can use this address too. */
    /* Bit d of entry s is set if this rank carries rank s's slots to rank d. */
    uint32_t carries[MAX_RANKS];
    /* Begins to write the data that `flag` describes, and then the flag, to the same slot of the
     * peer's mailbox. A channel's writes to one peer land in the order of their calls. */
    struct status (*post)(struct wire *, int32_t peer, int32_t channel,
                          const struct mailbox_slot *slot, uint64_t flag);
    /* Fails if an earlier write has. */
    struct status (*poll)(struct wire *);
    /* The device and the proxy must have finished with the mailbox. */
    void (*close)(struct wire *);
};

struct wire_site {
    const struct gather_trial *bulk; /* The ranks exchange their details through this. */
    const char *system_root;         /* is put before /sys */
};

/* Every rank calls the same one. They all succeed, or all fail as agree() does. `*wire` stays NULL
 * if some rank has nothing to try it with. Otherwise, close it whatever the outcome. */
struct status shm_wire_open(const struct wire_site *site, struct wire **wire);
struct status verbs_wire_open(const struct wire_site *site, struct wire **wire);

#endif
