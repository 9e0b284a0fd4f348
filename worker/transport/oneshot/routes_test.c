#include "worker/transport/oneshot/routes.h"

#include "base/testing.h"

static void add_port(struct node_ports *node, uint32_t address, int32_t prefix_bits) {
    node->ports[node->count++] = (struct port_address){address, prefix_bits};
}

/* A cable is two /30 subnets, all of them inside one /24. */
static void add_cable(struct node_ports *nodes, int32_t a, int32_t b, uint32_t number) {
    for (uint32_t device = 0; device < 2; device++) {
        uint32_t subnet = 0x0A000000 + 8 * number + 4 * device;
        add_port(&nodes[a], subnet + 1, 30);
        add_port(&nodes[b], subnet + 2, 30);
    }
}

static void assert_rails(const struct node_ports *nodes, const struct routes *routes, int32_t a,
                         int32_t b, int32_t rails) {
    assert_int_equal(routes->rails[a][b], rails);
    assert_int_equal(routes->rails[b][a], rails);
    for (int32_t rail = 0; rail < rails; rail++)
        assert_int_equal(nodes[a].ports[routes->ports[a][b][rail]].address >> 2,
                         nodes[b].ports[routes->ports[b][a][rail]].address >> 2);
}

TEST(a_triangle_pairs_both_devices_of_each_cable) {
    struct node_ports nodes[3] = {0};
    struct routes routes;
    for (int32_t rank = 0; rank < 3; rank++)
        add_cable(nodes, rank, (rank + 1) % 3, rank);
    assert_ok(routes_find(nodes, 3, &routes));
    for (int32_t rank = 0; rank < 3; rank++) {
        assert_rails(nodes, &routes, rank, (rank + 1) % 3, 2);
        for (int32_t source = 0; source < 3; source++)
            assert_int_equal(routes.carries[rank][source], source == rank ? 7 & ~(1 << rank) : 0);
    }
}

TEST(devices_in_one_subnet_are_each_used_once) {
    struct node_ports nodes[MAX_RANKS] = {0};
    struct routes routes;
    for (uint32_t port = 0; port < 7; port++)
        add_port(&nodes[port / 2], 0x0A000001 + port, 24);
    assert_ok(routes_find(nodes, MAX_RANKS, &routes));
    assert_int_equal(routes.rails[0][2], 2);
    assert_int_equal(routes.ports[0][2][1], 1);
    assert_int_equal(routes.ports[2][0][1], 1);
    assert_int_equal(routes.rails[1][3], 1);
}

TEST(a_ring_in_any_order_brings_each_shard_to_each_rank_once) {
    static const int32_t ORDERS[][MAX_RANKS] = {{0, 1, 2, 3}, {0, 2, 1, 3}, {0, 1, 3, 2}};
    for (size_t i = 0; i < COUNT_OF(ORDERS); i++) {
        struct node_ports nodes[MAX_RANKS] = {0};
        struct routes routes;
        for (int32_t place = 0; place < MAX_RANKS; place++)
            add_cable(nodes, ORDERS[i][place], ORDERS[i][(place + 1) % MAX_RANKS], place);
        assert_ok(routes_find(nodes, MAX_RANKS, &routes));
        assert_rails(nodes, &routes, ORDERS[i][0], ORDERS[i][2], 0);
        for (int32_t source = 0; source < MAX_RANKS; source++) {
            uint32_t reached = 1U << source;
            for (int32_t carrier = 0; carrier < MAX_RANKS; carrier++) {
                uint32_t targets = routes.carries[carrier][source];
                assert_int_equal(reached & targets, 0);
                reached |= targets;
                assert_true(!targets || carrier == source || routes.rails[source][carrier]);
                for (int32_t target = 0; target < MAX_RANKS; target++)
                    assert_true(!(targets >> target & 1) || routes.rails[carrier][target]);
            }
            assert_int_equal(reached, 15);
        }
    }
}

TEST(ranks_that_are_two_relays_apart_are_named) {
    struct node_ports nodes[MAX_RANKS] = {0};
    struct routes routes;
    for (int32_t rank = 0; rank + 1 < MAX_RANKS; rank++)
        add_cable(nodes, rank, rank + 1, rank);
    assert_ok(routes_find(nodes, 3, &routes));
    assert_fails_with(routes_find(nodes, MAX_RANKS, &routes), "ranks 0 and 3 have no RDMA ports");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_triangle_pairs_both_devices_of_each_cable),
        cmocka_unit_test(devices_in_one_subnet_are_each_used_once),
        cmocka_unit_test(a_ring_in_any_order_brings_each_shard_to_each_rank_once),
        cmocka_unit_test(ranks_that_are_two_relays_apart_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
