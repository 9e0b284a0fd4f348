#include "worker/transport/oneshot/proxy.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"

/* A nap grows with the idle time, so that it adds little to whatever has held up the gather. */
enum { SHORTEST_NAP_US = 10, LONGEST_NAP_US = 20 * 1000, NAPS_IN_A_WAIT = 8 };

struct proxy {
    struct proxy_settings settings;
    pthread_t thread;
    sem_t wakes;
    bool has_cargo;
    uint64_t carried[MAX_RANKS][GATHER_CHANNELS]; /* the last gather that has been posted */
    struct status failure;
    atomic_bool has_failed;
};

/* A device can be two gathers ahead of the proxy, so each number is looked for in its turn. */
static struct status carry_channel(struct proxy *proxy, int32_t source, int32_t channel,
                                   bool *worked) {
    struct wire *wire = proxy->settings.wire;
    uint64_t sequence = proxy->carried[source][channel] + 1;
    const struct mailbox_slot *slot = mailbox_slot_of(wire->mailbox, source, channel, sequence);
    uint64_t flag = __atomic_load_n(&slot->flag, __ATOMIC_ACQUIRE);
    if (flag_sequence(flag) != sequence)
        return status_ok();
    if (flag_bytes(flag) > MAILBOX_SLOT_BYTES)
        return status_error(STATUS_IO, "a flag of rank %d's arrived damaged", source);
    for (int32_t peer = 0; peer < MAX_RANKS; peer++)
        if (wire->carries[source] >> peer & 1)
            TRY(wire->post(wire, peer, channel, slot, flag));
    proxy->carried[source][channel] = sequence;
    *worked = true;
    return status_ok();
}

static struct status carry_slots(struct proxy *proxy, bool *worked) {
    struct wire *wire = proxy->settings.wire;
    for (int32_t source = 0; source < MAX_RANKS; source++)
        for (int32_t channel = 0; wire->carries[source] && channel < GATHER_CHANNELS; channel++)
            TRY(carry_channel(proxy, source, channel, worked));
    return proxy->has_cargo ? wire->poll(wire) : status_ok();
}

/* Returns whether the proxy has been woken. */
static bool rest(struct proxy *proxy, int64_t idle_us) {
    int64_t nap_us = (idle_us - proxy->settings.spin_us) / NAPS_IN_A_WAIT;
    if (!proxy->has_cargo)
        nap_us = LONGEST_NAP_US;
    if (nap_us < 0)
        return sem_trywait(&proxy->wakes) == 0;
    int64_t until_us = monotonic_us() + MIN(MAX(nap_us, SHORTEST_NAP_US), LONGEST_NAP_US);
    struct timespec until = {until_us / 1000000, until_us % 1000000 * 1000};
    return sem_clockwait(&proxy->wakes, CLOCK_MONOTONIC, &until) == 0;
}

static struct status serve(struct proxy *proxy) {
    const struct proxy_settings *settings = &proxy->settings;
    for (int64_t busy_us = monotonic_us();
         !atomic_load(settings->aborted) &&
         !__atomic_load_n(&settings->signals->abort, __ATOMIC_RELAXED);) {
        bool worked = false;
        TRY(carry_slots(proxy, &worked));
        if (worked || rest(proxy, monotonic_us() - busy_us))
            busy_us = monotonic_us();
    }
    return status_ok();
}

static void *run_proxy(void *argument) {
    struct proxy *proxy = argument;
    pthread_setname_np(pthread_self(), "gather-proxy");
    proxy->failure = serve(proxy);
    atomic_store(&proxy->has_failed, failed(proxy->failure));
    __atomic_store_n(&proxy->settings.signals->abort, true, __ATOMIC_SEQ_CST);
    return NULL;
}

struct proxy *proxy_start(struct proxy_settings settings) {
    struct proxy *proxy = allocate(1, sizeof *proxy);
    proxy->settings = settings;
    for (int32_t source = 0; source < MAX_RANKS; source++)
        proxy->has_cargo |= settings.wire->carries[source] != 0;
    INVARIANT(sem_init(&proxy->wakes, 0, 0) == 0);
    INVARIANT(pthread_create(&proxy->thread, NULL, run_proxy, proxy) == 0);
    return proxy;
}

void proxy_wake(struct proxy *proxy) {
    if (proxy->has_cargo)
        sem_post(&proxy->wakes);
}

struct status proxy_check(const struct proxy *proxy) {
    return atomic_load(&proxy->has_failed) ? proxy->failure : status_ok();
}

void proxy_stop(struct proxy *proxy) {
    __atomic_store_n(&proxy->settings.signals->abort, true, __ATOMIC_SEQ_CST);
    sem_post(&proxy->wakes);
    pthread_join(proxy->thread, NULL);
    sem_destroy(&proxy->wakes);
    free(proxy);
}
