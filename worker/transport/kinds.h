#ifndef WORKER_TRANSPORT_KINDS_H
#define WORKER_TRANSPORT_KINDS_H

#include "worker/transport/transport.h"

/* `bytes` of zeroed memory that begin with a transport whose data members are set. */
void *transport_allocate(const struct transport_settings *settings, size_t bytes);

struct status zmq_transport_open(const struct transport_settings *settings,
                                 struct transport **transport);
struct status nccl_transport_open(const struct transport_settings *settings,
                                  struct transport **transport);

#endif
