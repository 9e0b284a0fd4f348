#include <errno.h>

#include "base/alloc.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/ops/chaos/report.h"

static const char USAGE[] =
    "Usage: lockstep chaos [FLAGS]\n\n"
    "Injects faults into workers while they answer, and compares every "
    "reply with a fault-free run.\n"
    "Faults: kill, freeze, stall, delay, cut, flip, alloc.\n"
    "Phases: load, prefill, gather, decode, idle, recovery.\n"
    "Here the defaults are --tp 3 --parallel 4 --chunk 64 "
    "--sequence-parallel-from 48 --overlap-from 60 --recovery-interval 64 --step-deadline 2.";

struct chaos_flags {
    int64_t seed;
    int32_t trials;
    const char *faults, *scenario, *json, *html;
    double trial_limit_s;
};

static void set_defaults(struct engine_config *config) {
    config->ranks = 3;
    config->chunk = config->recovery_interval = 64;
    config->sequence_parallel_from = 48; /* Faults then meet every kind of step. */
    config->overlap_from = 60;
    config->step_deadline_s = 2;
    config->channel.command.allow_faults = true;
}

static struct status save(const char *path, void (*write)(FILE *, const struct campaign_report *),
                          const struct campaign_report *report) {
    if (path == NULL)
        return status_ok();
    FILE *file = fopen(path, "w");
    if (file != NULL)
        write(file, report);
    if (file == NULL || fclose(file) != 0)
        return status_error(STATUS_IO, "cannot write %s: %s", path, strerror(errno));
    return status_ok();
}

static struct status save_all(const struct chaos_flags *flags,
                              const struct campaign_report *report) {
    TRY(save(flags->json, write_json, report));
    return save(flags->html, write_timeline, report);
}

static void print_word(const char *word) {
    static const char PLAIN[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=+.,:/";
    if (word[0] != '\0' && word[strspn(word, PLAIN)] == '\0') {
        printf(" %s", word);
        return;
    }
    printf(" '");
    for (; *word != '\0'; word++)
        printf(*word == '\'' ? "'\\''" : "%c", *word);
    printf("'");
}

/* The last --scenario counts. */
static int32_t print_failures(const struct campaign_report *report, int argc, char **argv) {
    int32_t failures = 0;
    for (int32_t i = 0; i < report->count; i++) {
        if (report->outcomes[i].verdict == TRIAL_SAME)
            continue;
        failures++;
        printf("%s; replay it with: lockstep", verdict_name(report->outcomes[i].verdict));
        for (int word = 0; word < argc; word++)
            print_word(argv[word]);
        printf(" --scenario %s\n", spell_trial(&report->scenario.trials[i]).text);
    }
    return failures;
}

static struct status run(const struct settings *settings, const struct chaos_flags *flags,
                         struct scenario scenario, int argc, char **argv) {
    struct campaign_report report = {.scenario = scenario};
    TRY(save_all(flags, &report)); /* a bad path should not cost a whole campaign */
    struct runtime runtime;
    TRY(runtime_open(settings, &runtime));
    report.outcomes = allocate((size_t)scenario.count, sizeof *report.outcomes);
    struct status status = campaign_run(runtime.loop, &runtime.model, &runtime.engine_config,
                                        flags->trial_limit_s, &report);
    runtime_close(&runtime);
    if (!failed(status)) {
        write_table(stdout, &report);
        int32_t passed = report.count - print_failures(&report, argc, argv);
        printf("%d of %d trials gave the same replies\n", passed, scenario.count);
        status = save_all(flags, &report);
        if (!failed(status) && passed < scenario.count)
            status = status_error(STATUS_ABORTED, "the campaign failed");
    }
    free(report.outcomes);
    return status;
}

int chaos_command(int argc, char **argv) {
    struct chaos_flags flags = {.trials = 20, .trial_limit_s = 900};
    const struct option_spec own_flags[] = {
        {"seed", OPTION_LONG, &flags.seed, "N", "draws the trials (default: 0)", 0,
         (double)INT64_MAX, NULL},
        {"trials", OPTION_INTEGER, &flags.trials, "N", "how many to draw (default: 20)", 1,
         MAX_TRIALS, NULL},
        {"faults", OPTION_TEXT, &flags.faults, "KIND,...",
         .help = "the faults to draw from (default: all)"},
        {"scenario", OPTION_TEXT, &flags.scenario, "TRIAL,...",
         .help = "trials instead, such as kill:1:decode,flip:0:gather+freeze:2:gather"},
        {"trial-limit", OPTION_NUMBER, &flags.trial_limit_s, "SECONDS",
         "after which a trial counts as stuck (default: 900)", 0.001, 1e6, NULL},
        {"json", OPTION_TEXT, &flags.json, "FILE", .help = "where to write every trial's outcome"},
        {"html", OPTION_TEXT, &flags.html, "FILE", .help = "where to write a timeline"},
        {0},
    };
    const struct command_line command = {USAGE, own_flags, .default_slots = 4,
                                         .set_defaults = set_defaults};
    struct settings settings = settings_parse(&command, argc, argv);

    struct scenario scenario;
    uint64_t seed = (uint64_t)flags.seed;
    int32_t ranks = settings.engine.ranks;
    check_usage(flags.scenario != NULL
                    ? scenario_parse(flags.scenario, seed, ranks, &scenario)
                    : scenario_draw(flags.faults, seed, ranks, flags.trials, &scenario));
    struct status status = run(&settings, &flags, scenario, argc, argv);
    free(scenario.trials);
    return exit_code_for(status);
}
