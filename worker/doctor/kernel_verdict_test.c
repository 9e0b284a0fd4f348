/* tests/test_start_checks.py has the runs in which every case passes, since those take seconds. */
#include "worker/doctor/kernel_verdict.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/testing.h"
#include "worker/doctor/checks.h"

static struct verdict_key key = {.device = "GPU", .driver = "590.48.01"};
static struct device device;
static struct device_ops ops;
static int32_t cases_begun;

static struct status count_case(void *context, struct progress progress) {
    (void)context;
    cases_begun += progress.kernel_case[0] != '\0';
    return status_ok();
}

static struct status start(void) {
    cases_begun = 0;
    return require_sound_kernels(&(struct reporter){.progress = count_case}, &device, &key);
}

static int open_new_build(void **state) {
    (void)state;
    const char *folder = getenv("TEST_TMPDIR");
    INVARIANT(folder != NULL);
    setenv("XDG_CACHE_HOME", folder, 1);
    key.build++;
    device_open_cpu(&device);
    ops = *device.ops;
    device.ops = &ops;
    return 0;
}

static int close_device(void **state) {
    (void)state;
    ops.close(&device);
    return 0;
}

/* Attention's cases come first, so a start that has this kernel ends soon. */
static void attend_wrongly(struct device *unused, const struct attention_args *args) {
    (void)unused;
    *(float *)args->queries = NAN;
}

static void overwrite(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

TEST(a_pass_holds_for_one_build_gpu_and_driver) {
    assert_ok(verdict_remember(&key, NULL));
    assert_ok(start());
    assert_int_equal(cases_begun, 0);
    struct verdict_key others[] = {key, key, key};
    others[0].build += 100;
    others[1].device[0]++;
    others[2].driver[0]++;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_int_equal(verdict_recall(&others[i]).kind, VERDICT_UNKNOWN);
}

TEST(a_disagreement_outranks_a_later_pass_until_it_is_deleted) {
    ops.attention = attend_wrongly;
    assert_fails_with(start(), "the kernel case attention_");
    assert_ok(verdict_remember(&key, NULL));
    struct kernel_verdict verdict = verdict_recall(&key);
    assert_fails_with(start(), "at an earlier start, the kernel case attention_");
    assert_null(strstr(start().message, "--activations"));
    assert_int_equal(cases_begun, 0);
    assert_int_equal(remove(verdict.path), 0);
    assert_ok(start());
}

static void multiply_nothing(struct device *unused, const struct gemm_args *args) {
    (void)unused, (void)args;
}

TEST(the_scaled_cases_have_a_verdict_of_their_own) {
    assert_ok(verdict_remember(&key, NULL));
    ops.gemm = multiply_nothing;
    key.cases = SCALED_CASES;
    assert_fails_with(start(), "the kernel case scaled_");
    assert_fails_with(start(), "use --activations bf16");
    assert_int_equal(cases_begun, 0);
    key.cases = COMMON_CASES;
    assert_ok(start());
}

static struct status report_a_stray_address(struct device *unused, bool *idle) {
    (void)unused;
    *idle = false;
    return status_error(STATUS_IO, "an illegal memory access was encountered");
}

TEST(a_kernel_that_fails_the_gpu_is_remembered_as_a_disagreement) {
    ops.poll = report_a_stray_address;
    assert_fails_with(start(), "an illegal memory access");
    assert_int_equal(verdict_recall(&key).kind, VERDICT_FAILED);
}

TEST(a_damaged_or_foreign_record_is_no_verdict) {
    assert_ok(verdict_remember(&key, NULL));
    struct kernel_verdict verdict = verdict_recall(&key);
    static const struct {
        const char *version, *device, *ending;
        enum verdict_kind kind;
    } RECORDS[] = {{"1", "GPU", "null}", VERDICT_PASSED},
                   {"1", "GPU", "nu", VERDICT_UNKNOWN},
                   {"2", "GPU", "null}", VERDICT_UNKNOWN},
                   {"1", "other", "null}", VERDICT_UNKNOWN},
                   {"1", "GPU", "\"wrong\"}", VERDICT_UNKNOWN}};
    for (size_t i = 0; i < COUNT_OF(RECORDS); i++) {
        char text[256];
        snprintf(text, sizeof text,
                 "{\"version\": %s, \"build\": \"%016x\", \"device\": \"%s\", "
                 "\"driver\": \"590.48.01\", \"failure\": %s",
                 RECORDS[i].version, (unsigned)key.build, RECORDS[i].device, RECORDS[i].ending);
        overwrite(verdict.path, text);
        assert_int_equal(verdict_recall(&key).kind, RECORDS[i].kind);
    }
    assert_ok(verdict_remember(&key, NULL));
    assert_int_equal(verdict_recall(&key).kind, VERDICT_PASSED);
}

TEST(without_a_place_for_the_record_the_cases_run_each_time) {
    setenv("XDG_CACHE_HOME", "/dev/null", 1);
    assert_fails_with(verdict_remember(&key, NULL), "cannot create /dev/null/lockstep/kernels-");
    ops.attention = attend_wrongly;
    for (int32_t attempt = 0; attempt < 2; attempt++) {
        assert_fails_with(start(), "disagrees");
        assert_true(cases_begun > 0);
    }
}

static struct status allocate_nothing(struct device *unused, size_t bytes, void **memory) {
    (void)unused, (void)bytes, (void)memory;
    return status_error(STATUS_EXHAUSTED, "no memory");
}

TEST(a_lack_of_memory_stops_the_start_but_is_no_verdict) {
    ops.allocate = allocate_nothing;
    assert_fails_with(start(), "could not run: no memory");
    assert_int_equal(verdict_recall(&key).kind, VERDICT_UNKNOWN);
}

int main(void) {
#define WITH_NEW_BUILD(test) cmocka_unit_test_setup_teardown(test, open_new_build, close_device)
    const struct CMUnitTest tests[] = {
        WITH_NEW_BUILD(a_pass_holds_for_one_build_gpu_and_driver),
        WITH_NEW_BUILD(a_disagreement_outranks_a_later_pass_until_it_is_deleted),
        WITH_NEW_BUILD(the_scaled_cases_have_a_verdict_of_their_own),
        WITH_NEW_BUILD(a_kernel_that_fails_the_gpu_is_remembered_as_a_disagreement),
        WITH_NEW_BUILD(a_damaged_or_foreign_record_is_no_verdict),
        WITH_NEW_BUILD(without_a_place_for_the_record_the_cases_run_each_time),
        WITH_NEW_BUILD(a_lack_of_memory_stops_the_start_but_is_no_verdict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
