#include "coordinator/tuning/expert_race.h"

#include <math.h>

#include "base/testing.h"

/* Shares by which a step is slowed. */
struct machine {
    double noise;      /* at most, evenly spread */
    double slow_start; /* at first, fading over about a second */
    double drift;      /* each second */
    double switching;  /* when the last step had the other form */
    double cold;       /* when it had another width */
    int32_t spike_odds;
    double base_us;
};

/* Tiled against streamed, by width. Those within 2% may fall either way. */
static const double RATIOS[RACE_WIDTHS] = {1.3,   1.05,  1.021, 1,   0.995,
                                           0.985, 0.979, 0.95,  0.8, 1.03};

static struct race_prices run(struct machine machine, uint64_t seed, double *spent_us) {
    struct expert_race race;
    struct trial last = {0};
    *spent_us = 0;
    for (race_begin(&race, MAX_DECODE_ROWS); !race.over;) {
        struct trial trial = race_trial(&race);
        double us = machine.base_us * (1 + 0.1 * trial.rows), seconds = *spent_us / 1e6;
        us *= trial.form == EXPERTS_TILED ? RATIOS[race.width] : 1;
        us *= 1 + machine.noise * random_below(&seed, 1000) / 1000;
        us *= 1 + machine.slow_start * exp(-seconds) + machine.drift * seconds;
        us *= 1 + machine.switching * (trial.form != last.form) +
              machine.cold * (trial.rows != last.rows);
        us *= machine.spike_odds > 0 && random_below(&seed, machine.spike_odds) == 0 ? 3 : 1;
        race_note(&race, us);
        *spent_us += us;
        last = trial;
    }
    return race_prices(&race);
}

TEST(launches_agree_wherever_the_forms_differ_by_two_percent) {
    static const struct machine machines[] = {
        {.noise = 0.04, .base_us = 4000},
        {.noise = 0.01, .slow_start = 2, .base_us = 4000},
        {.noise = 0.01, .drift = 0.5, .base_us = 4000},
        {.noise = 0.01, .switching = 0.2, .cold = 0.5, .base_us = 4000},
        {.noise = 0.01, .spike_odds = 40, .base_us = 4000},
        {0.02, 1, 0.05, 0.1, 0.2, 100, 25000},
    };
    for (size_t m = 0; m < COUNT_OF(machines); m++) {
        for (uint64_t launch = 0; launch < 20; launch++) {
            double spent_us;
            struct race_prices prices = run(machines[m], launch, &spent_us);
            for (int32_t i = 0; i < RACE_WIDTHS; i++)
                if (fabs(RATIOS[i] - 1) > 0.02)
                    assert_int_equal(form_for(&prices, RACED_ROWS[i]),
                                     RATIOS[i] < 1 ? EXPERTS_TILED : EXPERTS_STREAMED);
        }
    }
}

TEST(streamed_is_kept_unless_tiled_is_a_percent_faster) {
    double spent_us;
    struct race_prices prices = run((struct machine){.base_us = 1000}, 0, &spent_us);
    assert_int_equal(form_for(&prices, 6), EXPERTS_STREAMED);
    assert_int_equal(form_for(&prices, 7), EXPERTS_TILED);
    assert_int_equal(form_for(&prices, 24), EXPERTS_TILED);
    assert_int_equal(form_for(&prices, 25), EXPERTS_STREAMED);
    assert_true(fabs(prices.streamed_us[0] - 1100) < 1e-6);
    assert_true(spent_us < RACE_CAP_US / 8.0);
}

TEST(noise_lengthens_the_race_only_up_to_the_cap) {
    double spent_us;
    run((struct machine){.noise = 1, .base_us = 25000}, 0, &spent_us);
    assert_true(spent_us >= RACE_CAP_US && spent_us < 1.05 * RACE_CAP_US);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(launches_agree_wherever_the_forms_differ_by_two_percent),
        cmocka_unit_test(streamed_is_kept_unless_tiled_is_a_percent_faster),
        cmocka_unit_test(noise_lengthens_the_race_only_up_to_the_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
