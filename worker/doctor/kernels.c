#include "kernels/testing/cases.h"
#include "worker/doctor/checks.h"

struct score {
    int32_t passed, failed;
};

static struct status run_cases(const struct reporter *reporter, struct device *device,
                               bool thorough, struct score *score) {
    for (const struct kernel_case *test = kernel_cases(); test; test = test->next) {
        if (!kernel_case_suits(test, device->kind))
            continue;
        TRY(reporter->progress(reporter->context, (struct progress){0}));
        struct status status = run_kernel_case(test, device, thorough);
        if (!failed(status)) {
            score->passed++;
            report_fact(reporter, "kernels", test->name, "passed");
        } else if (status.code != STATUS_UNSUPPORTED) {
            score->failed++;
            report(reporter, GRADE_FAILURE, "kernels",
                   "%s: %.300s; do not serve on this %s, and report this line as a bug", test->name,
                   status.message, device->name);
            TRY(status_within(device_finish(device), "after %s", test->name));
        }
    }
    return status_ok();
}

struct status check_kernels(const struct reporter *reporter, struct device *device, bool thorough) {
    struct score score = {0};
    TRY(run_cases(reporter, device, thorough, &score));
    INVARIANT(score.passed + score.failed > 0);
    if (score.failed == 0)
        report_measure(reporter, GRADE_OK, "kernels", score.passed,
                       "all %d cases agree with their references on the %s", score.passed,
                       device->name);
    return status_ok();
}
