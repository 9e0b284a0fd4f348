#ifndef WORKER_TRANSPORT_LOCAL_ADDRESS_H
#define WORKER_TRANSPORT_LOCAL_ADDRESS_H

#include "proto/status.h"

enum { LOCAL_ADDRESS_BYTES = 16 };

/* This machine's IPv4 address on the route to tcp://HOST:PORT. Any other kind of endpoint is on
 * this machine, and gives the loopback address. Nothing is sent. */
struct status local_address_towards(const char *endpoint, char address[LOCAL_ADDRESS_BYTES]);

#endif
