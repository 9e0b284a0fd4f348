#include "coordinator/group/compatibility.h"

#include "base/testing.h"

TEST(only_8_bit_activations_need_one_type_of_gpu) {
    const struct hello member = {PROTOCOL_VERSION, .device = DEVICE_CUDA, .host = "first",
                                 .device_name = "NVIDIA H100"};
    const struct hello other = {PROTOCOL_VERSION, .device = DEVICE_CUDA,
                                .device_name = "NVIDIA GeForce RTX 5090"};
    struct compatibility_rules rules = {.any_device = true,
                                        .precision = preset_precision(PRECISION_BALANCED)};
    assert_ok(check_compatibility(&rules, &member, &other));

    rules.precision = preset_precision(PRECISION_FAST);
    assert_ok(check_compatibility(&rules, NULL, &other));
    assert_ok(check_compatibility(&rules, &member, &member));
    assert_fails_with(check_compatibility(&rules, &member, &other),
                      "GPU is NVIDIA GeForce RTX 5090 and that on first is NVIDIA H100");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_8_bit_activations_need_one_type_of_gpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
