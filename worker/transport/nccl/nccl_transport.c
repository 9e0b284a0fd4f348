/* Two gathers through NCCL: its ring all-gather, with the shards padded to the stride, and grouped
 * sends and receives, which use every link of a triangle at once. The communicator is non-blocking,
 * so that every wait can be abandoned. The library is opened on first use: a machine that runs one
 * rank, or CPU ranks, need not have it. */
#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "worker/transport/kinds.h"
#include "worker/transport/nccl/gather_race.h"

// clang-format off
#define NCCL_FUNCTIONS(X) \
    X(GetUniqueId) X(CommInitRankConfig) X(CommGetAsyncError) X(CommAbort) X(GetErrorString) \
    X(GetLastError) X(AllGather) X(Send) X(Recv) X(GroupStart) X(GroupEnd)
// clang-format on

enum { WATCH_US = 20 * 1000 };

#define DECLARE(name) __typeof__(nccl##name) *(name);
static struct { NCCL_FUNCTIONS(DECLARE) } nccl;

struct nccl_transport {
    struct transport base;
    struct device *device;
    pthread_mutex_t lock; /* held during calls on the communicator, which the watcher takes away */
    ncclComm_t communicator;
    pthread_t watcher;
    bool watched;
    atomic_bool abandoned;
    enum gather_method method;
    struct gather_choices choices;
    void *trial_buffer; /* after a failure, it can only be freed once the gathers are abandoned */
};

_Static_assert(sizeof(ncclUniqueId) <= ADDRESS_BYTES, "rank 0's address is the group's id");

static struct status open_library(void) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    if (!library)
        return status_error(STATUS_UNSUPPORTED,
                            "several GPU ranks need NCCL: install libnccl2, or put its folder in "
                            "LD_LIBRARY_PATH (%s)",
                            dlerror());
#define RESOLVE(name)                                                                              \
    nccl.name = dlsym(library, "nccl" #name);                                                      \
    if (!nccl.name)                                                                                \
        return status_error(STATUS_UNSUPPORTED, "libnccl.so.2 is too old: it lacks nccl" #name);
    NCCL_FUNCTIONS(RESOLVE)
    return status_ok();
}

static struct status checked(ncclResult_t result, const char *what) {
    if (result == ncclSuccess || result == ncclInProgress)
        return status_ok();
    return status_error(STATUS_IO, "NCCL failed %s: %s. %s", what, nccl.GetErrorString(result),
                        nccl.GetLastError(NULL));
}

static ncclResult_t state_of(struct nccl_transport *self) {
    ncclResult_t state = ncclSuccess, asked = ncclInvalidUsage;
    pthread_mutex_lock(&self->lock);
    if (self->communicator)
        asked = nccl.CommGetAsyncError(self->communicator, &state);
    pthread_mutex_unlock(&self->lock);
    return asked == ncclSuccess ? state : asked;
}

static struct status check_peers(struct transport *transport) {
    ncclResult_t state = state_of((struct nccl_transport *)transport);
    TRY(check_wanted(transport));
    return checked(state, "to reach another rank");
}

/* Nothing may be put on the stream until a call that is in progress has settled. A recording must
 * not end under one either, and waits for no other rank, so it is not abandoned. */
static struct status settle(struct nccl_transport *self, ncclResult_t result, const char *what) {
    while (result == ncclInProgress && (result = state_of(self)) == ncclInProgress) {
        if (self->device->recording)
            sched_yield();
        else
            TRY(transport_pause(&self->base));
    }
    TRY(check_wanted(&self->base));
    return checked(result, what);
}

static struct status gather_by_ring(struct transport *transport, void *buffer, size_t stride_bytes,
                                    const size_t *shard_bytes) {
    (void)shard_bytes;
    struct nccl_transport *self = (struct nccl_transport *)transport;
    ncclResult_t result = ncclInvalidUsage;
    pthread_mutex_lock(&self->lock);
    if (self->communicator)
        result = nccl.AllGather((char *)buffer + transport->rank * stride_bytes, buffer,
                                stride_bytes, ncclUint8, self->communicator, self->device->stream);
    pthread_mutex_unlock(&self->lock);
    return settle(self, result, "to start a gather");
}

/* A call's failure is the group's too. */
static ncclResult_t send_and_receive(const struct nccl_transport *self,
                                     const struct peer_transfer *by_peer) {
    nccl.GroupStart();
    for (int32_t peer = 0; peer < self->base.ranks; peer++) {
        struct peer_transfer transfer = by_peer[peer];
        if (peer != self->base.rank && transfer.send_bytes > 0)
            nccl.Send(transfer.send, transfer.send_bytes, ncclUint8, peer, self->communicator,
                      self->device->stream);
        if (peer != self->base.rank && transfer.receive_bytes > 0)
            nccl.Recv(transfer.receive, transfer.receive_bytes, ncclUint8, peer, self->communicator,
                      self->device->stream);
    }
    return nccl.GroupEnd();
}

static struct status exchange(struct transport *transport, const struct peer_transfer *by_peer) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    ncclResult_t result = ncclInvalidUsage;
    pthread_mutex_lock(&self->lock);
    if (self->communicator)
        result = send_and_receive(self, by_peer);
    pthread_mutex_unlock(&self->lock);
    return settle(self, result, "to start a transfer");
}

static collective_function *const GATHERS[] = {
    [GATHER_RING] = gather_by_ring, [GATHER_DIRECT] = all_gather_directly};

static struct status gather_as_raced(struct transport *transport, void *buffer, size_t stride_bytes,
                                     const size_t *shard_bytes) {
    const struct nccl_transport *self = (struct nccl_transport *)transport;
    return GATHERS[chosen_gather(&self->choices, stride_bytes)](transport, buffer, stride_bytes,
                                                                shard_bytes);
}

/* Any CUDA call may block behind a gather that will never finish, so the abort that frees it has a
 * thread of its own. The abort ends the gathers at once, but returns only when every graph that
 * holds one has been released. */
static void *watch(void *transport) {
    struct nccl_transport *self = transport;
    while (!(atomic_load(self->base.aborted) || atomic_load(&self->abandoned)) ||
           __atomic_load_n(&self->device->recording, __ATOMIC_SEQ_CST))
        usleep(WATCH_US);
    pthread_mutex_lock(&self->lock);
    ncclComm_t communicator = self->communicator;
    self->communicator = NULL;
    pthread_mutex_unlock(&self->lock);
    if (communicator)
        nccl.CommAbort(communicator);
    return NULL;
}

static struct status race(struct nccl_transport *self) {
    struct device *device = self->device;
    TRY(device->ops->allocate(device, RACE_BUFFER_BYTES, &self->trial_buffer));
    TRY(race_gathers(
        (struct gather_trial){&self->base, NULL, device, self->trial_buffer, RACE_BUFFER_BYTES},
        GATHERS, &self->choices));
    device->ops->release(device, self->trial_buffer);
    self->trial_buffer = NULL;
    return status_ok();
}

static struct status join_group(struct transport *transport, const struct start *start) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    ncclUniqueId id;
    if (start->addresses[0].length != sizeof id)
        return status_error(STATUS_INVALID, "rank 0's address is not an NCCL id");
    memcpy(&id, start->addresses[0].bytes, sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t result = nccl.CommInitRankConfig(&self->communicator, transport->ranks, id,
                                                  transport->rank, &config);
    self->watched = pthread_create(&self->watcher, NULL, watch, self) == 0;
    INVARIANT(self->watched);
    TRY(settle(self, result, "to form the group"));
    return self->method == GATHER_RACE ? race(self) : status_ok();
}

static void abandon_gathers(struct transport *transport) {
    atomic_store(&((struct nccl_transport *)transport)->abandoned, true);
}

static void leave_group(struct transport *transport) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    abandon_gathers(transport);
    if (self->watched)
        pthread_join(self->watcher, NULL);
    self->device->ops->release(self->device, self->trial_buffer);
    free(self);
}

/* NCCL refuses two ranks on one GPU unless it takes them for two hosts, which then talk by socket.
 */
static void pose_as_own_host(void) {
    char id[32];
    snprintf(id, sizeof id, "lockstep-%d", getpid());
    setenv("NCCL_HOSTID", id, 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    setenv("NCCL_IB_DISABLE", "1", 0);
}

struct status nccl_transport_open(const struct transport_settings *settings,
                                  struct transport **transport) {
    unsetenv("NCCL_COMM_BLOCKING"); /* it would override the communicator's setting */
    if (settings->assignment->shares_device)
        pose_as_own_host();
    TRY(open_library());
    struct nccl_transport *self = transport_allocate(settings, sizeof *self);
    *transport = &self->base;
    self->base.connect = join_group;
    self->method = settings->assignment->gather;
    /* Ranks that take turns on one GPU would only time their turns. */
    if (self->method == GATHER_RACE_UNLESS_SHARED)
        self->method = settings->assignment->shares_device ? GATHER_RING : GATHER_RACE;
    self->base.all_gather = self->method == GATHER_RACE ? gather_as_raced : GATHERS[self->method];
    self->base.exchange = exchange;
    self->base.check = check_peers;
    self->base.abandon = abandon_gathers;
    self->base.close = leave_group;
    self->base.is_remote = true;
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self->device = settings->device;
    if (self->base.rank != 0)
        return status_ok();
    ncclUniqueId id;
    TRY(checked(nccl.GetUniqueId(&id), "to make the group's id"));
    memcpy(self->base.address.bytes, &id, sizeof id);
    self->base.address.length = sizeof id;
    return status_ok();
}
