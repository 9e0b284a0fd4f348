#include "proto/link.h"

#include <zmq.h>

#include "base/testing.h"

static void *context, *router, *dealer, *monitor;
static const struct cluster_key NO_KEY;

/* In-process sockets deliver at once, so no test has to wait. */
static int open_pair(void **state) {
    (void)state;
    char bound[ENDPOINT_BYTES];
    context = zmq_ctx_new();
    return failed(link_listen(context, "inproc://link", &NO_KEY, &router, bound)) ||
           failed(link_connect(context, bound, &NO_KEY, &dealer, &monitor));
}

static int close_pair(void **state) {
    (void)state;
    return zmq_close(router) || zmq_close(dealer) || zmq_close(monitor) || zmq_ctx_term(context);
}

TEST(messages_pass_both_ways_and_malformed_ones_are_dropped) {
    struct peer_id peer, sender;
    struct message message;
    bool received;
    assert_ok(link_receive_from(router, &peer, &message, &received));
    assert_false(received);

    zmq_send(dealer, "\xFF", 1, 0);
    zmq_send(dealer, "a", 1, ZMQ_SNDMORE);
    zmq_send(dealer, "b", 1, 0);
    assert_ok(link_send(dealer, &(struct message){.kind = MESSAGE_READY, .epoch = 3}));
    assert_fails_with(link_receive_from(router, &sender, &message, &received), "do not parse");
    assert_fails_with(link_receive_from(router, &peer, &message, &received), "several frames");
    assert_false(received);
    assert_ok(link_receive_from(router, &peer, &message, &received));
    assert_true(received && message.kind == MESSAGE_READY && message.epoch == 3);
    assert_true(peer_id_equal(&peer, &sender));

    assert_ok(link_send_to(router, &peer, &(struct message){.kind = MESSAGE_RELEASE}));
    assert_ok(link_receive(dealer, &message, &received));
    assert_true(received && message.kind == MESSAGE_RELEASE);
}

TEST(an_absent_peer_is_an_error) {
    struct message beat = {.kind = MESSAGE_HEARTBEAT};
    assert_fails_with(link_send_to(router, &(struct peer_id){1, {9}}, &beat), "closed");
}

TEST(a_full_queue_drops_only_what_is_repeated) {
    for (int i = 0; i < 5000; i++)
        assert_ok(link_send(dealer, &(struct message){.kind = MESSAGE_HEARTBEAT}));
    assert_fails_with(link_send(dealer, &(struct message){.kind = MESSAGE_READY}), "full");
}

TEST(a_bad_endpoint_is_named) {
    void *own = zmq_ctx_new(), *socket, *watcher;
    assert_fails_with(link_connect(own, "nowhere", &NO_KEY, &socket, &watcher), "nowhere");
    assert_null(socket);
    assert_int_equal(zmq_ctx_term(own), 0);
}

TEST(only_loopback_goes_without_a_key) {
    static const char *const near[] = {"tcp://127.0.0.1:1", "tcp://127.9.9.9:*",
                                       "tcp://localhost:1", "tcp://[::1]:1"};
    static const char *const far[] = {"tcp://0.0.0.0:1", "tcp://*:1", "tcp://[::]:1",
                                      "tcp://127.0.0.1.example:1"};
    struct cluster_key key;
    for (size_t i = 0; i < COUNT_OF(near); i++) {
        assert_ok(cluster_key_read(NULL, near[i], &key));
        assert_fails_with(cluster_key_read(NULL, far[i], &key), "needs --key");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_pass_both_ways_and_malformed_ones_are_dropped),
        cmocka_unit_test(an_absent_peer_is_an_error),
        cmocka_unit_test(a_full_queue_drops_only_what_is_repeated),
        cmocka_unit_test(a_bad_endpoint_is_named),
        cmocka_unit_test(only_loopback_goes_without_a_key),
    };
    return cmocka_run_group_tests(tests, open_pair, close_pair);
}
