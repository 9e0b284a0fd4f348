#ifndef WORKER_TRANSPORT_LOCAL_ADDRESS_H
#define WORKER_TRANSPORT_LOCAL_ADDRESS_H

#include <net/if.h>
#include <stdint.h>

#include "base/status.h"

enum { LOCAL_ADDRESS_BYTES = 16 };

/* This machine's IPv4 address on the route to tcp://HOST:PORT. Any other kind of endpoint is on
 * this machine, and gives the loopback address. Nothing is sent. */
struct status local_address_towards(const char *endpoint, char address[LOCAL_ADDRESS_BYTES]);

struct local_interface {
    char name[IF_NAMESIZE];
    int32_t prefix_bits;
};

/* The interface with this IPv4 address, in the host's byte order. If there is none, `*found` stays
 * as it is. */
void find_local_interface(uint32_t address, struct local_interface *found);

#endif
