#ifndef WORKER_TRANSPORT_KINDS_H
#define WORKER_TRANSPORT_KINDS_H

#include "worker/transport/transport.h"

/* `bytes` of zeroed memory that begin with a transport whose data members are set, and
 * whose collectives are built on its exchange() as the assignment's gather method says. */
void *transport_allocate(const struct transport_settings *settings, size_t bytes);

/* These need a path between every pair of ranks. */
collective_function all_gather_directly, all_to_all_directly;

/* This one needs paths only between neighbours in a ring of four. */
collective_function all_to_all_by_relay;

struct status zmq_transport_open(const struct transport_settings *settings,
                                 struct transport **transport);
struct status nccl_transport_open(const struct transport_settings *settings,
                                  struct transport **transport);

#endif
