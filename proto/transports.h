/* The transports' names, which the flags, the log and the metrics share. */
#ifndef PROTO_TRANSPORTS_H
#define PROTO_TRANSPORTS_H

#include "proto/message.h"

/* These are the words of --small-gathers, by enum small_gathers_choice. NULL ends them. */
extern const char *const SMALL_GATHERS_CHOICES[];

enum transport_kind {
    TRANSPORT_NCCL,
    TRANSPORT_RDMA,
    TRANSPORT_SHM,
    TRANSPORT_ZMQ,
    TRANSPORT_KINDS
};

const char *transport_name(enum transport_kind kind);

/* A group's bulk transport carries all that its one-shot transport does not. */
enum transport_kind bulk_transport_kind(enum device_kind device);
enum transport_kind oneshot_transport_kind(const struct assignment *assignment);

#endif
