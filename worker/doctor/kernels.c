#include <stdio.h>

#include "kernels/testing/cases.h"
#include "worker/doctor/checks.h"

struct score {
    int32_t passed, failed;
};

/* The subjects of the report's facts are released, so three operations keep older names there. */
static void report_pass(const struct reporter *reporter, const char *name) {
    static const char *const RELEASED[][2] = {
        {"gemm_", "linear_"}, {"mhc_", "hyper_"}, {"kv_append_", "latent_"}};
    char subject[SUBJECT_BYTES];
    snprintf(subject, sizeof subject, "%s", name);
    for (size_t i = 0; i < sizeof RELEASED / sizeof *RELEASED; i++)
        if (strncmp(name, RELEASED[i][0], strlen(RELEASED[i][0])) == 0)
            snprintf(subject, sizeof subject, "%s%s", RELEASED[i][1],
                     name + strlen(RELEASED[i][0]));
    report_fact(reporter, "kernels", subject, "passed");
}

static struct status run_cases(const struct reporter *reporter, struct device *device,
                               bool thorough, struct score *score) {
    for (const struct kernel_case *test = kernel_cases(); test; test = test->next) {
        if (!kernel_case_suits(test, device->kind))
            continue;
        TRY(reporter->progress(reporter->context, (struct progress){0}));
        struct status status = run_kernel_case(test, device, thorough);
        if (!failed(status)) {
            score->passed++;
            report_pass(reporter, test->name);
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
