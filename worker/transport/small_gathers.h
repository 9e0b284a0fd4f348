/* The transport of a group of several ranks. It joins two: a bulk transport, NCCL or ZeroMQ, which
 * can carry anything, and a one-shot transport for the small gathers of short steps. Its connect()
 * moves checked data through both, and chooses between them as --small-gathers says. */
#ifndef WORKER_TRANSPORT_SMALL_GATHERS_H
#define WORKER_TRANSPORT_SMALL_GATHERS_H

#include "worker/transport/transport.h"

/* They are timed at shards of 2 KiB, and then 8 times as much each. */
enum { SMALL_GATHER_SIZES = 4 };

/* What connect() has found. */
struct small_gathers {
    struct transport *bulk, *oneshot; /* The second is NULL if it is not in use. */
    const char *bulk_name, *oneshot_name;
    bool has_failed; /* Every rank had a port for it, but it did not work. */
    bool takes_oneshot[SMALL_GATHER_SIZES];
    char summary[SUMMARY_BYTES]; /* a line for the log */
};

/* Takes over `bulk`. The settings' pointers must outlive the transport. */
struct transport *small_gathers_open(const struct transport_settings *settings,
                                     struct transport *bulk);

/* Gives NULL for a transport that small_gathers_open() did not make. */
const struct small_gathers *small_gathers_of(const struct transport *transport);

/* Returns once every rank has called it. Only the bulk transport may wait for as long as ranks
 * differ in loading their weights. */
struct status small_gathers_meet(struct transport *transport);

/* Counts the one-shot gathers since connect(). The device must be idle. */
uint64_t small_gathers_count(const struct transport *transport);

#endif
