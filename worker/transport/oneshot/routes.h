/* Works out from the ranks' addresses which ports face each other, and who relays for ranks that
 * have no link. Every rank gets the same answer. */
#ifndef WORKER_TRANSPORT_ONESHOT_ROUTES_H
#define WORKER_TRANSPORT_ONESHOT_ROUTES_H

#include <stdint.h>

#include "base/status.h"
#include "proto/model/limits.h"

/* A rail is a pair of ports in one subnet. A GB10's cable has two. */
enum { MAX_NODE_PORTS = 8, MAX_RAILS = 4 };

struct node_ports {
    int32_t count;
    struct port_address {
        uint32_t address; /* IPv4, in the host's byte order */
        int32_t prefix_bits;
    } ports[MAX_NODE_PORTS];
};

struct routes {
    /* Rail i between ranks a and b joins a's port `ports[a][b][i]` and b's `ports[b][a][i]`. */
    int32_t rails[MAX_RANKS][MAX_RANKS], ports[MAX_RANKS][MAX_RANKS][MAX_RAILS];
    /* Bit d of `carries[r][s]` is set if rank r writes rank s's shards to rank d. */
    uint32_t carries[MAX_RANKS][MAX_RANKS];
};

/* Fails if two ranks have neither a link nor a neighbour in common. */
struct status routes_find(const struct node_ports *nodes, int32_t ranks, struct routes *routes);

#endif
