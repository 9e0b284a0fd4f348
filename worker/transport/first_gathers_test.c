/* A group's ranks are threads, joined by ZeroMQ on loopback. The last rank's link can be made to
 * flip the last bit of what it receives in one kind of collective. */
#include <pthread.h>
#include <stdlib.h>

#include "base/testing.h"
#include "worker/transport/nccl/gather_race.h"
#include "worker/transport/small_gathers.h"

enum { LARGE_BYTES = 128 << 10 };

enum damage { NO_DAMAGE, TO_GATHERS, TO_LARGE_GATHERS, TO_ALL_TO_ALLS };

struct rank {
    struct device device;
    struct assignment assignment;
    struct transport *transport, *bulk;
    struct status outcome;
};

static struct {
    struct rank ranks[MAX_RANKS];
    struct start start;
    atomic_bool over;
    enum damage damage;
    collective_function *gather, *all_to_all; /* These are the sound ones. */
    struct status (*exchange)(struct transport *, const struct peer_transfer *);
    struct status (*work)(struct rank *);
} group;

static _Thread_local bool is_damaging;

static struct status exchange_badly(struct transport *transport,
                                    const struct peer_transfer *by_peer) {
    TRY(group.exchange(transport, by_peer));
    struct peer_transfer first = by_peer[0];
    size_t least_bytes = group.damage == TO_LARGE_GATHERS ? LARGE_BYTES : 1;
    if (is_damaging && first.receive_bytes >= least_bytes)
        ((char *)first.receive)[first.receive_bytes - 1] ^= 1;
    return status_ok();
}

static struct status gather_badly(struct transport *transport, void *buffer, size_t stride_bytes,
                                  const size_t *shard_bytes) {
    is_damaging = true;
    struct status status = group.gather(transport, buffer, stride_bytes, shard_bytes);
    is_damaging = false;
    return status;
}

static struct status all_to_all_badly(struct transport *transport, void *buffer,
                                      size_t stride_bytes, const size_t *shard_bytes) {
    is_damaging = true;
    struct status status = group.all_to_all(transport, buffer, stride_bytes, shard_bytes);
    is_damaging = false;
    return status;
}

/* Every collective is built on exchange(), so the damage goes in there. */
static void open_group(int32_t ranks, enum gather_method method, enum damage damage) {
    group.start.ranks = ranks;
    group.damage = damage;
    atomic_store(&group.over, false);
    for (int32_t i = 0; i < ranks; i++) {
        struct rank *rank = &group.ranks[i];
        rank->assignment = (struct assignment){.rank = i,
                                               .ranks = ranks,
                                               .sequence_parallel = true,
                                               .gather = method,
                                               .small_gathers = SMALL_GATHERS_NCCL};
        device_open_cpu(&rank->device);
        struct transport_settings settings = {
            &rank->device, &rank->assignment, &group.over, 1, "", ""};
        assert_ok(transport_open(&settings, &rank->transport));
        rank->bulk = small_gathers_of(rank->transport)->bulk;
        group.start.addresses[i] = rank->transport->address;
    }
    struct transport *last = group.ranks[ranks - 1].bulk;
    group.gather = last->all_gather;
    group.all_to_all = last->all_to_all;
    group.exchange = last->exchange;
    last->exchange = exchange_badly;
    if (damage == TO_ALL_TO_ALLS)
        last->all_to_all = all_to_all_badly;
}

/* A failure ends the group, as the coordinator would. */
static void *run_rank(void *argument) {
    struct rank *rank = argument;
    rank->outcome = group.work(rank);
    if (failed(rank->outcome))
        atomic_store(&group.over, true);
    return NULL;
}

/* Gives the last rank's outcome, after demanding that all the ranks passed or that none did. */
static struct status run_group(struct status (*work)(struct rank *)) {
    pthread_t threads[MAX_RANKS];
    int32_t ranks = group.start.ranks;
    group.work = work;
    for (int32_t i = 0; i < ranks; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_rank, &group.ranks[i]), 0);
    for (int32_t i = 0; i < ranks; i++)
        pthread_join(threads[i], NULL);
    struct status last = group.ranks[ranks - 1].outcome;
    for (struct rank *rank = group.ranks; rank < group.ranks + ranks; rank++) {
        rank->transport->close(rank->transport);
        rank->device.ops->close(&rank->device);
        assert_int_equal(failed(rank->outcome), failed(last));
    }
    return last;
}

static struct status connect_rank(struct rank *rank) {
    is_damaging = group.damage == TO_GATHERS || group.damage == TO_LARGE_GATHERS;
    return rank->transport->connect(rank->transport, &group.start);
}

static struct status connect_group(int32_t ranks, enum gather_method method, enum damage damage) {
    open_group(ranks, method, damage);
    return run_group(connect_rank);
}

TEST(one_wrong_bit_in_any_collective_stops_every_rank_of_any_group) {
    static const char *const CAUSES[] = {
        [TO_GATHERS] = "the first gathers by zmq: rank 0's shard of 2048 bytes arrived damaged",
        [TO_LARGE_GATHERS] = "the first large gather by zmq: rank 0's shard",
        [TO_ALL_TO_ALLS] = "the first all-to-all by zmq"};
    for (int32_t ranks = 2; ranks <= MAX_RANKS; ranks++) {
        assert_ok(connect_group(ranks, GATHER_DIRECT, NO_DAMAGE));
        for (enum damage damage = TO_GATHERS; damage <= TO_ALL_TO_ALLS; damage++)
            assert_fails_with(connect_group(ranks, GATHER_DIRECT, damage), CAUSES[damage]);
    }
}

TEST(a_ring_of_four_checks_its_relay) {
    assert_ok(connect_group(4, GATHER_RING, NO_DAMAGE));
    assert_fails_with(connect_group(4, GATHER_RING, TO_ALL_TO_ALLS), "the first all-to-all");
}

static enum gather_method damaged_method;

static struct status race_rank(struct rank *rank) {
    TRY(rank->bulk->connect(rank->bulk, &group.start));
    collective_function *gathers[] = {group.gather, group.gather};
    gathers[damaged_method] = gather_badly;
    struct gather_trial trial = {rank->bulk, NULL, &rank->device, malloc(RACE_BUFFER_BYTES),
                                 RACE_BUFFER_BYTES};
    struct status status = race_gathers(trial, gathers, &(struct gather_choices){0});
    free(trial.buffer);
    return status;
}

TEST(the_race_checks_both_methods_whichever_would_win) {
    damaged_method = GATHER_RING;
    open_group(2, GATHER_RACE, TO_GATHERS);
    assert_fails_with(run_group(race_rank), "--gather ring makes them: rank 0's shard of 2048");
    damaged_method = GATHER_DIRECT;
    open_group(3, GATHER_RACE, TO_LARGE_GATHERS);
    assert_fails_with(run_group(race_rank), "--gather direct makes them: rank 0's shard of 524288");
    open_group(2, GATHER_RACE, NO_DAMAGE);
    group.ranks[1].bulk->exchange = group.exchange;
    assert_ok(run_group(race_rank));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_wrong_bit_in_any_collective_stops_every_rank_of_any_group),
        cmocka_unit_test(a_ring_of_four_checks_its_relay),
        cmocka_unit_test(the_race_checks_both_methods_whichever_would_win),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
