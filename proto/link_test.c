#include "proto/link.h"

#include <zmq.h>

#include "proto/testing.h"

static void *context, *router, *dealer;

/* In-process sockets deliver at once, so no test has to wait. */
static int open_pair(void **state) {
    (void)state;
    char bound[ENDPOINT_BYTES];
    context = zmq_ctx_new();
    return failed(link_listen(context, "inproc://link", &router, bound)) ||
           failed(link_connect(context, bound, &dealer));
}

static int close_pair(void **state) {
    (void)state;
    return zmq_close(router) || zmq_close(dealer) || zmq_ctx_term(context);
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
    void *socket;
    assert_fails_with(link_connect(context, "nowhere", &socket), "nowhere");
    assert_null(socket);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_pass_both_ways_and_malformed_ones_are_dropped),
        cmocka_unit_test(an_absent_peer_is_an_error),
        cmocka_unit_test(a_full_queue_drops_only_what_is_repeated),
        cmocka_unit_test(a_bad_endpoint_is_named),
    };
    return cmocka_run_group_tests(tests, open_pair, close_pair);
}
