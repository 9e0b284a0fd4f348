#include <stdlib.h>

#include "base/output.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/ops/doctor/examination.h"

static const char USAGE[] =
    "Usage: lockstep doctor [FLAGS]\n\nChecks the group that `serve` would form with these flags, "
    "without loading any weights.";

static const char *const KERNEL_CHECKS[] = {"none", "quick", "all", NULL};

/* A coordinator without a tokenizer can still examine its workers. */
static void examine(struct runtime *runtime, const struct examination_config *wanted,
                    struct diagnosis *diagnosis) {
    const struct reporter *reporter = &diagnosis->group.reporter;
    struct status status = model_read_text(&runtime->model);
    if (failed(status))
        report(reporter, GRADE_FAILURE, "model", "%.400s; put the model's own on the coordinator",
               status.message);
    else
        report(reporter, GRADE_OK, "model", "the coordinator reads %s", runtime->model.dir);
    struct group_config group;
    status = engine_group_config(&runtime->model, &runtime->engine_config, &group);
    if (!failed(status))
        status = examine_group(&group, wanted, diagnosis);
    if (failed(status))
        report(reporter, GRADE_FAILURE, "workers", "%s", status.message);
}

int doctor_command(int argc, char **argv) {
    struct examination_config wanted = {.kernels = KERNELS_QUICK, .wait_s = 60};
    bool json = false;
    const struct option_spec own_flags[] = {
        {"hash", OPTION_SWITCH, &wanted.hashes_files,
         .help = "compare the checkpoint's files whole, not by their beginnings"},
        {"kernels", OPTION_CHOICE, &wanted.kernels, NULL,
         "which of the kernels' test cases to run (default: quick)", .choices = KERNEL_CHECKS},
        {"wait", OPTION_NUMBER, &wanted.wait_s, "SECONDS",
         "how long the workers have to come (default: 60)", 0.001, 1e6, NULL},
        {"json", OPTION_SWITCH, &json, .help = "print JSON"},
        {0},
    };
    const struct command_line command = {USAGE, own_flags, .default_slots = DEFAULT_SERVING_SLOTS};
    struct settings settings = settings_parse(&command, argc, argv);

    struct diagnosis diagnosis;
    struct runtime runtime;
    diagnosis_open(&diagnosis);
    struct status status = runtime_open_bare(&settings, &runtime);
    if (failed(status)) {
        report(&diagnosis.group.reporter, GRADE_FAILURE, "model", "%s", status.message);
    } else {
        examine(&runtime, &wanted, &diagnosis);
        runtime_close(&runtime);
    }
    (json ? diagnosis_print_json : diagnosis_print)(&diagnosis, stdout);
    flush_output();
    int exit_code = diagnosis_count(&diagnosis, GRADE_FAILURE) > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    diagnosis_close(&diagnosis);
    return exit_code;
}
