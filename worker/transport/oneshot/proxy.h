/* The proxy is a thread that does on the host what a waiting gather needs. It carries slots over
 * the wire as their flags go up, whether this rank's device raised them or a rank that it relays
 * for. It also sets the abort word, since the worker's own thread may be blocked behind the gather.
 *
 * A device cannot wake a thread, so the proxy polls. It spins just after work, and then sleeps for
 * longer and longer. It never misses a flag, but is late for one unless it has been woken. */
#ifndef WORKER_TRANSPORT_ONESHOT_PROXY_H
#define WORKER_TRANSPORT_ONESHOT_PROXY_H

#include "worker/transport/oneshot/wire.h"

struct proxy;

struct proxy_settings {
    struct wire *wire;
    struct gather_signals *signals;
    const atomic_bool *aborted;
    int64_t spin_us;
};

/* The proxy ends once the abort word is set, by itself or by the caller. */
struct proxy *proxy_start(struct proxy_settings settings);

/* Says that gathers are about to run. */
void proxy_wake(struct proxy *proxy);

/* Gives the wire's failure, if the proxy has set the abort word because of one. */
struct status proxy_check(const struct proxy *proxy);

/* Sets the abort word, waits for the thread, and frees the proxy. */
void proxy_stop(struct proxy *proxy);

#endif
