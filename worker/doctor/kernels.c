#include <malloc.h>
#include <stdio.h>

#include "base/log.h"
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

static struct status announce(const struct reporter *reporter, const struct kernel_case *test) {
    struct progress progress = {0};
    snprintf(progress.kernel_case, sizeof progress.kernel_case, "%s", test->name);
    return reporter->progress(reporter->context, progress);
}

static enum case_set set_of(const struct kernel_case *test) {
    return strncmp(test->name, "scaled_", strlen("scaled_")) == 0 ? SCALED_CASES : COMMON_CASES;
}

static const char *way_round(enum case_set cases) {
    return cases == SCALED_CASES ? "; until it is mended, use --activations bf16" : "";
}

static void report_disagreement(const struct reporter *reporter, const struct device *device,
                                const struct kernel_case *test, const char *failure,
                                struct case_choice choice) {
    bool is_scaled = set_of(test) == SCALED_CASES;
    report(reporter, is_scaled && !choice.needs_scaled_cases ? GRADE_WARNING : GRADE_FAILURE,
           "kernels", "%s: %.250s; do not %s on this %.40s, and report this line as a bug",
           test->name, failure, is_scaled ? "use --activations 8bit" : "serve", device->name);
}

static struct status run_cases(const struct reporter *reporter, struct device *device,
                               struct case_choice choice, struct score *score) {
    for (const struct kernel_case *test = kernel_cases(); test; test = test->next) {
        if (!kernel_case_suits(test, device->kind))
            continue;
        TRY(announce(reporter, test));
        struct status status = run_kernel_case(test, device, choice.is_thorough);
        if (!failed(status)) {
            score->passed++;
            report_pass(reporter, test->name);
        } else if (status.code == STATUS_EXHAUSTED) {
            score->failed++;
            report(reporter, GRADE_FAILURE, "kernels", "%s could not run: %.300s; free some memory",
                   test->name, status.message);
        } else if (status.code != STATUS_UNSUPPORTED) {
            score->failed++;
            report_disagreement(reporter, device, test, status.message, choice);
            TRY(status_within(device_finish(device), "after %s", test->name));
        }
    }
    return status_ok();
}

struct status check_kernels(const struct reporter *reporter, struct device *device,
                            struct case_choice choice) {
    struct score score = {0};
    TRY(run_cases(reporter, device, choice, &score));
    INVARIANT(score.passed + score.failed > 0);
    if (score.failed == 0)
        report_measure(reporter, GRADE_OK, "kernels", score.passed,
                       "all %d cases agree with their references on the %s", score.passed,
                       device->name);
    return status_ok();
}

/* Only a disagreement gives STATUS_INVALID. */
static struct status pass_quick_cases(const struct reporter *reporter, struct device *device,
                                      enum case_set cases) {
    for (const struct kernel_case *test = kernel_cases(); test; test = test->next) {
        if (!kernel_case_suits(test, device->kind) || set_of(test) != cases)
            continue;
        TRY(announce(reporter, test));
        struct status status = run_kernel_case(test, device, false);
        if (status.code != STATUS_UNSUPPORTED)
            TRY(status_within(status, "the kernel case %s %s", test->name,
                              status.code == STATUS_INVALID ? "disagrees" : "could not run"));
    }
    return status_ok();
}

static struct status refusal(const struct verdict_key *key, const char *failure) {
    return status_error(STATUS_INVALID,
                        "this build may compute wrongly on the %.40s: %.240s; `lockstep doctor` "
                        "runs every case; report its lines as a bug%s",
                        key->device, failure, way_round(key->cases));
}

static struct status recalled_refusal(const struct verdict_key *key,
                                      const struct kernel_verdict *verdict) {
    return status_error(STATUS_INVALID,
                        "this build may compute wrongly on the %.40s: at an earlier start, %.160s; "
                        "to check again, delete %.200s%s",
                        key->device, verdict->failure, verdict->path, way_round(key->cases));
}

struct status require_sound_kernels(const struct reporter *reporter, struct device *device,
                                    const struct verdict_key *key) {
    struct kernel_verdict verdict = verdict_recall(key);
    if (verdict.kind != VERDICT_UNKNOWN)
        return verdict.kind == VERDICT_PASSED ? status_ok() : recalled_refusal(key, &verdict);
    struct status status = pass_quick_cases(reporter, device, key->cases);
    /* The memory plan has no room for what the cases leave in the heap. */
    malloc_trim(0);
    if (failed(status) && status.code != STATUS_INVALID)
        return status;
    struct status saved = verdict_remember(key, failed(status) ? status.message : NULL);
    if (failed(saved))
        log_line("the kernels' verdict is not remembered, so the next start checks again: %s",
                 saved.message);
    if (failed(status))
        return refusal(key, status.message);
    return reporter->progress(reporter->context, (struct progress){0});
}

struct status check_kernel_verdict(const struct verdict_key *key) {
    struct kernel_verdict verdict = verdict_recall(key);
    return verdict.kind == VERDICT_FAILED ? recalled_refusal(key, &verdict) : status_ok();
}
