#include "coordinator/text/grammar/bounded_thread.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/testing.h"
#include "coordinator/text/grammar/grammar.h"

static atomic_bool released;

static void spin_until_released(void *context) {
    (void)context;
    while (!released)
        continue;
}

static void discard_nothing(void *context) {
    (void)context;
}

TEST(calls_left_behind_take_up_room_until_they_end) {
    struct bounded_thread *thread = NULL;
    struct bounded_call call = {spin_until_released, discard_nothing, NULL};
    for (int32_t i = 0; i < 4; i++) {
        assert_ok(grammar_check_room());
        assert_false(run_bounded(&thread, call, &(int64_t){1000}));
    }
    assert_fails_with(grammar_check_room(), "4 earlier grammars ran out of time");
    released = true;
    while (count_calls_left_behind() > 0)
        usleep(1000);
    assert_ok(grammar_check_room());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_left_behind_take_up_room_until_they_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
