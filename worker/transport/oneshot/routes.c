#include "worker/transport/oneshot/routes.h"

static uint32_t subnet_mask(int32_t prefix_bits) {
    return (uint32_t)(UINT64_C(0xFFFFFFFF) << (32 - prefix_bits));
}

static bool share_a_subnet(struct port_address a, struct port_address b) {
    return ((a.address ^ b.address) & (subnet_mask(a.prefix_bits) | subnet_mask(b.prefix_bits))) ==
           0;
}

/* No port is on two rails to the same rank. */
static void pair_ports(const struct node_ports *nodes, int32_t a, int32_t b,
                       struct routes *routes) {
    bool is_paired[MAX_NODE_PORTS] = {false};
    int32_t rails = 0;
    for (int32_t near = 0; near < nodes[a].count && rails < MAX_RAILS; near++) {
        int32_t far = 0;
        while (far < nodes[b].count &&
               (is_paired[far] || !share_a_subnet(nodes[a].ports[near], nodes[b].ports[far])))
            far++;
        if (far == nodes[b].count)
            continue;
        is_paired[far] = true;
        routes->ports[a][b][rails] = near;
        routes->ports[b][a][rails++] = far;
    }
    routes->rails[a][b] = routes->rails[b][a] = rails;
}

/* The source comes first, and then the ranks after it, so that in a ring each relays for one. */
static struct status find_carrier(struct routes *routes, int32_t ranks, int32_t source,
                                  int32_t target) {
    for (int32_t step = 0; step < ranks; step++) {
        int32_t carrier = (source + step) % ranks;
        if ((step == 0 || routes->rails[source][carrier] > 0) &&
            routes->rails[carrier][target] > 0) {
            routes->carries[carrier][source] |= 1U << target;
            return status_ok();
        }
    }
    return status_error(STATUS_UNSUPPORTED,
                        "ranks %d and %d have no RDMA ports in one subnet, and no neighbour in "
                        "common; put both ends of each cable in a subnet of their own",
                        source, target);
}

struct status routes_find(const struct node_ports *nodes, int32_t ranks, struct routes *routes) {
    *routes = (struct routes){0};
    for (int32_t a = 0; a < ranks; a++)
        for (int32_t b = a + 1; b < ranks; b++)
            pair_ports(nodes, a, b, routes);
    for (int32_t source = 0; source < ranks; source++)
        for (int32_t target = 0; target < ranks; target++)
            if (target != source)
                TRY(find_carrier(routes, ranks, source, target));
    return status_ok();
}
