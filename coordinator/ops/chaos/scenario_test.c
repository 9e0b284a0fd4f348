#include "coordinator/ops/chaos/scenario.h"

#include <stdlib.h>

#include "base/testing.h"

enum { RANKS = 3, TRIALS = 500 };

static int32_t count_trials(const struct scenario *scenario, enum target target) {
    int32_t count = 0;
    for (int32_t i = 0; i < scenario->count; i++)
        count += trial_strikes(&scenario->trials[i], target);
    return count;
}

TEST(every_drawn_trial_can_be_replayed_from_its_spelling) {
    struct scenario drawn, parsed;
    assert_ok(scenario_draw(NULL, 1, RANKS, TRIALS, &drawn));
    for (enum target target = TARGET_WORKER; target <= TARGET_DISKS; target++)
        assert_true(count_trials(&drawn, target) > 0);
    for (int32_t i = 0; i < TRIALS; i++) {
        struct trial_text spelled = spell_trial(&drawn.trials[i]);
        assert_ok(scenario_parse(spelled.text, 0, RANKS, &parsed));
        assert_string_equal(spell_trial(parsed.trials).text, spelled.text);
        assert_int_equal(parsed.trials->phase, drawn.trials[i].phase);
        free(parsed.trials);
    }
    free(drawn.trials);
}

TEST(a_default_campaign_does_without_disks_that_the_group_lacks) {
    struct scenario scenario;
    assert_ok(scenario_draw(NULL, 1, RANKS, TRIALS, &scenario));
    assert_ok(scenario_leave_out_disks(&scenario, RANKS));
    assert_int_equal(scenario.count, TRIALS);
    assert_int_equal(count_trials(&scenario, TARGET_DISKS), 0);
    assert_true(count_trials(&scenario, TARGET_COORDINATOR) > 0);
    free(scenario.trials);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_drawn_trial_can_be_replayed_from_its_spelling),
        cmocka_unit_test(a_default_campaign_does_without_disks_that_the_group_lacks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
