/* Collectives that are built on a transport's exchange(). */
#include "worker/transport/kinds.h"

struct status all_gather_directly(struct transport *transport, void *buffer, size_t stride_bytes,
                                  const size_t *shard_bytes) {
    struct peer_transfer transfers[MAX_RANKS];
    int32_t me = transport->rank;
    char *shards = buffer;
    for (int32_t peer = 0; peer < transport->ranks; peer++)
        transfers[peer] = (struct peer_transfer){shards + me * stride_bytes, shard_bytes[me],
                                                 shards + peer * stride_bytes, shard_bytes[peer]};
    return transport->exchange(transport, transfers);
}

static void plan_all_to_all(const struct transport *transport, char *buffer, size_t stride_bytes,
                            const size_t *shard_bytes, struct peer_transfer *transfers) {
    size_t own_bytes = shard_bytes[transport->rank];
    for (int32_t peer = 0; peer < transport->ranks; peer++)
        transfers[peer] = (struct peer_transfer){buffer + peer * own_bytes, own_bytes,
                                                 buffer + (transport->ranks + peer) * stride_bytes,
                                                 shard_bytes[peer]};
}

struct status all_to_all_directly(struct transport *transport, void *buffer, size_t stride_bytes,
                                  const size_t *shard_bytes) {
    struct peer_transfer transfers[MAX_RANKS];
    plan_all_to_all(transport, buffer, stride_bytes, shard_bytes, transfers);
    return transport->exchange(transport, transfers);
}

/* The shard for the opposite rank goes by way of the next one, which holds it in the place that its
 * own shard does not use. Its two hops and the next rank's own shard take a round each. */
struct status all_to_all_by_relay(struct transport *transport, void *buffer, size_t stride_bytes,
                                  const size_t *shard_bytes) {
    int32_t me = transport->rank, next = (me + 1) % 4, opposite = (me + 2) % 4, last = (me + 3) % 4;
    struct peer_transfer direct[MAX_RANKS];
    plan_all_to_all(transport, buffer, stride_bytes, shard_bytes, direct);
    void *relayed = direct[me].receive;

    struct peer_transfer round[MAX_RANKS] = {0};
    round[next] = (struct peer_transfer){direct[opposite].send, shard_bytes[me],
                                         direct[next].receive, shard_bytes[next]};
    round[last] =
        (struct peer_transfer){direct[last].send, shard_bytes[me], relayed, shard_bytes[last]};
    TRY(transport->exchange(transport, round));
    round[next] = (struct peer_transfer){relayed, shard_bytes[last], NULL, 0};
    round[last] = (struct peer_transfer){NULL, 0, direct[opposite].receive, shard_bytes[opposite]};
    TRY(transport->exchange(transport, round));
    round[next] = (struct peer_transfer){direct[next].send, shard_bytes[me], NULL, 0};
    round[last] = (struct peer_transfer){NULL, 0, direct[last].receive, shard_bytes[last]};
    return transport->exchange(transport, round);
}
