#include "coordinator/group/agreement.h"

#include "base/testing.h"

enum { RANKS = 3 };

static struct step_result results[RANKS];

static void exchange_without_damage(void) {
    for (int32_t rank = 0; rank < RANKS; rank++) {
        results[rank] = (struct step_result){.step = 9, .digest = 5};
        for (int32_t other = 0; other < RANKS; other++) {
            results[rank].sent[other] = rank == other ? 0 : 100 + 10 * rank + other;
            results[rank].received[other] = rank == other ? 0 : 100 + 10 * other + rank;
        }
    }
}

TEST(each_link_has_a_digest_of_its_own) {
    int32_t dissenter;
    exchange_without_damage();
    assert_ok(check_agreement(results, RANKS, &dissenter));
}

TEST(damage_on_a_link_is_blamed_on_the_receiver_before_what_it_caused) {
    int32_t dissenter = -1;
    exchange_without_damage();
    results[1].received[2] ^= 1;
    results[0].digest++;
    assert_fails_with(check_agreement(results, RANKS, &dissenter),
                      "disagrees with rank 2 in step 9: the all-to-alls");
    assert_int_equal(dissenter, 1);
}

TEST(only_a_majority_can_blame_a_rank) {
    int32_t dissenter;
    exchange_without_damage();
    results[0].digest++;
    assert_fails_with(check_agreement(results, RANKS, &dissenter), "disagrees with rank 1");
    assert_int_equal(dissenter, 0);
    assert_fails_with(check_agreement(results, 2, &dissenter), "no majority says which is wrong");
    assert_int_equal(dissenter, NO_DISSENTER);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_link_has_a_digest_of_its_own),
        cmocka_unit_test(damage_on_a_link_is_blamed_on_the_receiver_before_what_it_caused),
        cmocka_unit_test(only_a_majority_can_blame_a_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
