/* A made-up target, whose clock the tests set, shows that the figures follow from its times. */
#include "coordinator/ops/bench/measure.h"

#include "base/testing.h"

enum { STEP_US = 50000, TOKENS_A_STEP = 2 };

struct fake {
    struct bench_target base;
    struct target_counters counters;
    /* Successive prompts take this long a token, in turn. The warm-up's is the first. */
    int64_t token_us[4];
    int32_t prompts_read, cached_tokens, missing_tokens, others_tokens;
};

/* Every step gives each stream one accepted draft and one token more, and rejects three drafts. */
static struct status run_fake(struct bench_target *target, struct burst *burst) {
    struct fake *fake = (struct fake *)target;
    int64_t token_us = fake->token_us[fake->prompts_read++ % COUNT_OF(fake->token_us)];
    int32_t steps = (burst->reply_tokens - 1) / TOKENS_A_STEP;
    burst->sent_us = 1000;
    burst->first_token_us = burst->sent_us + token_us * burst->prompts[0].count;
    burst->last_token_us = burst->first_token_us + steps * STEP_US;
    burst->cached_tokens = fake->cached_tokens;
    for (int32_t stream = 0; stream < burst->streams; stream++)
        burst->tokens[stream] = burst->reply_tokens - fake->missing_tokens;
    fake->counters.steps += 1 + steps;
    fake->counters.generated_tokens += burst->streams * burst->reply_tokens + fake->others_tokens;
    fake->counters.drafts_accepted += burst->streams * steps;
    fake->counters.drafts_rejected += 3 * burst->streams * steps;
    return status_ok();
}

static struct status read_fake(struct bench_target *target, struct target_counters *counters) {
    *counters = ((struct fake *)target)->counters;
    return status_ok();
}

static struct fake fake_target(int32_t context, int64_t token_us) {
    return (struct fake){.base = {.run = run_fake,
                                  .read_counters = read_fake,
                                  .subject = {.context = context, .vocabulary = 1000}},
                         .token_us = {token_us, token_us, token_us, token_us}};
}

static const struct agenda DEFAULTS = {.streams = {{1, 4, 8}, 3}};

static void assert_near(double value, double expected) {
    if (!(value > 0.999999 * expected && value < 1.000001 * expected))
        fail_msg("%g is not %g", value, expected);
}

TEST(prefill_is_the_median_of_the_runs_after_the_warm_up) {
    struct fake fake = fake_target(4096, 0);
    memcpy(fake.token_us, (int64_t[]){9000, 500, 2000, 1000}, sizeof fake.token_us);
    struct agenda agenda = {{{100}, 1}, {{1}, 1}, .reply_tokens = 3};
    struct bench_results results;
    assert_ok(measure(&fake.base, &agenda, &results));
    struct rate rate = results.prefill[0].rate;
    assert_int_equal(rate.runs, 3);
    assert_near(rate.median, 1000);
    assert_near(rate.least, 500);
    assert_near(rate.most, 2000);
}

TEST(decode_counts_every_stream_but_not_their_first_tokens) {
    struct fake fake = fake_target(4096, 1000);
    struct agenda agenda = {{{100}, 1}, {{1, 8}, 2}, .reply_tokens = 21, .runs = 2};
    struct bench_results results;
    assert_ok(measure(&fake.base, &agenda, &results));
    assert_near(results.decode[0].rate.median, 40);
    assert_near(results.decode[1].rate.median, 320);
    assert_near(step_ms(&results.decode[1]), 50);
    assert_near(draft_acceptance(&results.decode[1]), 0.25);
    assert_int_equal(results.decode[1].drafts_accepted, 2 * 8 * 10);
    assert_false(results.met_other_requests);

    fake.others_tokens = 1;
    assert_ok(measure(&fake.base, &agenda, &results));
    assert_true(results.met_other_requests);
}

TEST(default_lengths_yield_to_the_context_and_to_time) {
    const struct {
        int32_t context, token_us, longest, runs, beyond_context, too_slow;
    } cases[] = {{1 << 20, 500, 32768, 1, 0, 0},
                 {32768, 100, 8192, 3, 32768, 0},
                 {1 << 20, 4000, 2048, 2, 0, 8192},
                 {200, 100, 100, 3, 512, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct fake fake = fake_target(cases[i].context, cases[i].token_us);
        struct bench_results results;
        assert_ok(measure(&fake.base, &DEFAULTS, &results));
        const struct prefill_result *last = &results.prefill[results.prefill_count - 1];
        assert_int_equal(last->tokens, cases[i].longest);
        assert_int_equal(last->rate.runs, cases[i].runs);
        assert_int_equal(results.omitted_from[OMITTED_FOR_CONTEXT], cases[i].beyond_context);
        assert_int_equal(results.omitted_from[OMITTED_FOR_TIME], cases[i].too_slow);
    }
}

TEST(a_length_that_was_asked_for_is_measured_however_slow_or_else_refused) {
    struct fake fake = fake_target(4096, 1000000);
    struct agenda agenda = {{{100, 4095}, 2}, {{1}, 1}, .runs = 1};
    struct bench_results results;
    assert_ok(measure(&fake.base, &agenda, &results));
    assert_int_equal(results.prefill_count, 2);
    agenda.prompts.items[1] = 4096;
    assert_fails_with(measure(&fake.base, &agenda, &results), "--prompts 4096 is too long");
}

TEST(a_cache_hit_or_a_short_reply_gives_no_figure) {
    struct bench_results results;
    struct fake fake = fake_target(4096, 1000);
    fake.cached_tokens = 32;
    assert_fails_with(measure(&fake.base, &DEFAULTS, &results), "the prefix cache had 32 tokens");
    fake = fake_target(4096, 1000);
    fake.missing_tokens = 1;
    assert_fails_with(measure(&fake.base, &DEFAULTS, &results), "ended after 0 of its 1 tokens");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prefill_is_the_median_of_the_runs_after_the_warm_up),
        cmocka_unit_test(decode_counts_every_stream_but_not_their_first_tokens),
        cmocka_unit_test(default_lengths_yield_to_the_context_and_to_time),
        cmocka_unit_test(a_length_that_was_asked_for_is_measured_however_slow_or_else_refused),
        cmocka_unit_test(a_cache_hit_or_a_short_reply_gives_no_figure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
