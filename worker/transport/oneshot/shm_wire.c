/* Rank 0 makes the mailbox, as a System V segment. That is marked for removal at once, so that it
 * ends with the last rank however they end; Linux lets the others attach it all the same. */
#include <errno.h>
#include <sys/random.h>
#include <sys/shm.h>

#include "base/alloc.h"
#include "worker/transport/oneshot/wire.h"

/* On another host the same id may be another program's segment, which lacks the token. */
struct segment_name {
    int64_t id;
    uint64_t token;
};

struct shared_segment {
    struct mailbox mailbox;
    uint64_t token;
};

struct shm_wire {
    struct wire base;
    struct device *device;
    struct shared_segment *segment;
};

static bool attach(struct shm_wire *self, int64_t id) {
    void *memory = shmat((int)id, NULL, 0);
    self->segment = (intptr_t)memory == -1 ? NULL : memory;
    return self->segment != NULL;
}

static struct status create_segment(struct shm_wire *self, struct segment_name *name) {
    name->id = shmget(IPC_PRIVATE, sizeof *self->segment, IPC_CREAT | 0600);
    if (name->id < 0)
        return status_error(STATUS_IO, "%zu bytes of shared memory cannot be made: %s",
                            sizeof *self->segment, strerror(errno));
    int error = attach(self, name->id) ? 0 : errno;
    shmctl((int)name->id, IPC_RMID, NULL);
    if (!self->segment)
        return status_error(STATUS_IO, "shared memory cannot be mapped: %s", strerror(error));
    INVARIANT(getrandom(&name->token, sizeof name->token, 0) == sizeof name->token);
    self->segment->token = name->token;
    return status_ok();
}

static struct status join_segment(struct shm_wire *self, struct segment_name name) {
    struct shmid_ds about;
    if (shmctl((int)name.id, IPC_STAT, &about) != 0 || about.shm_segsz != sizeof *self->segment ||
        !attach(self, name.id) || self->segment->token != name.token)
        return status_error(STATUS_IO, "rank 0's shared memory is out of reach; all ranks must be "
                                       "on one host, as one user, and not in separate containers");
    return status_ok();
}

static struct status pin_segment(struct shm_wire *self) {
    TRY(self->device->ops->pin_host(self->device, self->segment, sizeof *self->segment));
    self->base.mailbox = &self->segment->mailbox;
    return status_ok();
}

static void close_segment(struct wire *wire) {
    struct shm_wire *self = (struct shm_wire *)wire;
    if (wire->mailbox)
        self->device->ops->unpin_host(self->device, self->segment);
    if (self->segment)
        shmdt(self->segment);
    free(self);
}

struct status shm_wire_open(const struct wire_site *site, struct wire **wire) {
    struct shm_wire *self = allocate(1, sizeof *self);
    *self = (struct shm_wire){.base.close = close_segment, .device = site->bulk->device};
    *wire = &self->base;
    bool is_first = site->bulk->transport->rank == 0;
    struct segment_name names[MAX_RANKS] = {0};
    TRY(agree(site->bulk, is_first ? create_segment(self, &names[0]) : status_ok()));
    TRY(share_records(site->bulk, names, sizeof *names));
    TRY(agree(site->bulk, is_first ? status_ok() : join_segment(self, names[0])));
    return agree(site->bulk, pin_segment(self));
}
