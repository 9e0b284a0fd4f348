/* The history of tokens a second, on a made-up clock. */
#include "coordinator/engine/throughput.h"

#include "base/testing.h"

enum { ORIGIN_MS = 77777 };

static void run_step(struct throughput *history, int64_t from_ms, int64_t to_ms,
                     struct token_counts tokens) {
    throughput_begin_step(history, ORIGIN_MS + from_ms);
    throughput_end_step(history, tokens, ORIGIN_MS + to_ms);
}

static struct throughput_report report_at(const struct throughput *history, int64_t at_ms) {
    struct throughput_report report;
    throughput_report(history, ORIGIN_MS + at_ms, &report);
    return report;
}

TEST(a_long_step_is_spread_over_its_seconds_and_an_instant_one_is_not_lost) {
    struct throughput history = {.origin_ms = ORIGIN_MS};
    run_step(&history, 1500, 3500, (struct token_counts){8000, 4});
    run_step(&history, 4000, 4000, (struct token_counts){0, 3});
    const struct token_counts expected[] = {{0, 0}, {2000, 1}, {4000, 2}, {2000, 1}, {0, 3}};
    struct throughput_report report = report_at(&history, 5999);
    assert_true(report.count == 5 && report.settled == 5);
    assert_memory_equal(report.seconds, expected, sizeof expected);
}

TEST(the_seconds_of_a_step_in_flight_are_unsettled) {
    struct throughput history = {.origin_ms = ORIGIN_MS};
    throughput_begin_step(&history, ORIGIN_MS + 2500);
    throughput_begin_step(&history, ORIGIN_MS + 4000);
    assert_int_equal(report_at(&history, 2600).settled, 2);
    assert_int_equal(report_at(&history, 6000).settled, 2);
    assert_int_equal(report_at(&history, 1000000).settled, 0);
    throughput_drop_step(&history);
    assert_int_equal(report_at(&history, 6000).settled, 6);
}

TEST(a_second_is_kept_for_the_whole_history_and_does_not_come_round_again) {
    struct throughput history = {.origin_ms = ORIGIN_MS};
    int64_t span_ms = 1000 * THROUGHPUT_SECONDS;
    run_step(&history, 0, 10, (struct token_counts){0, 5});
    run_step(&history, span_ms, span_ms + 10, (struct token_counts){0, 7});
    assert_true(report_at(&history, span_ms + 10).seconds[0].decode == 5);
    struct throughput_report report = report_at(&history, span_ms + 5000);
    assert_int_equal(report.count, THROUGHPUT_SECONDS);
    for (int32_t i = 0; i < report.count; i++)
        assert_true(report.seconds[i].decode == (i == THROUGHPUT_SECONDS - 5 ? 7 : 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_step_is_spread_over_its_seconds_and_an_instant_one_is_not_lost),
        cmocka_unit_test(the_seconds_of_a_step_in_flight_are_unsettled),
        cmocka_unit_test(a_second_is_kept_for_the_whole_history_and_does_not_come_round_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
