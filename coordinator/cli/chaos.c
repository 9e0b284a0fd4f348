#include <errno.h>
#include <ftw.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/ops/chaos/page.h"
#include "coordinator/ops/chaos/report.h"
#include "coordinator/ops/draft_file.h"

static const char USAGE[] =
    "Usage: lockstep chaos [FLAGS]\n\n"
    "Injects faults into a group while it answers, and compares every "
    "reply with a fault-free run.\n"
    "Faults of one worker, as KIND:RANK:PHASE: kill, freeze, stall, delay, cut, flip, alloc.\n"
    "Deaths of the coordinator or of all workers, as KIND:PHASE: coordinator, group.\n"
    "Faults of the disk cache: disk-damage, disk-full, disk-slow.\n"
    "Phases: load, prefill, gather, decode, idle, recovery.\n"
    "Here the defaults are --tp 3 --parallel 4 --chunk 64 "
    "--sequence-parallel-from 48 --overlap-from 60 --recovery-interval 64 --step-deadline 2.\n"
    "--parallel grows with --streams.";

enum { LEAST_DEFAULT_SLOTS = 4, SLOTS_UNSET = 0 };

struct chaos_flags {
    int64_t seed;
    int32_t trials;
    struct workload_size size;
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
    struct draft_file draft;
    TRY(draft_file_open(path, &draft));
    write(draft.stream, report);
    return draft_file_commit(&draft);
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

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

/* Local workers need a disk cache to be struck, so they get a temporary one if they have none. */
static struct status run_campaign(const struct runtime *runtime, const struct chaos_flags *flags,
                                  struct campaign_report *report) {
    struct engine_config config = runtime->engine_config;
    const char *temporary = getenv("TMPDIR");
    char folder[PATH_MAX];
    if (config.channel.listen == NULL && config.channel.command.cache_dir == NULL) {
        snprintf(folder, sizeof folder, "%s/lockstep-XXXXXX",
                 temporary != NULL ? temporary : "/tmp");
        config.channel.command.cache_dir = mkdtemp(folder);
        if (config.channel.command.cache_dir == NULL)
            return status_error(STATUS_IO, "cannot make the folder %.400s: %s; give a --cache-dir",
                                folder, strerror(errno));
    }
    struct status status =
        campaign_run(runtime->loop, &runtime->model, &config, flags->trial_limit_s, report);
    if (config.channel.command.cache_dir == folder)
        nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return status;
}

static struct status run_and_report(const struct runtime *runtime, const struct chaos_flags *flags,
                                    struct campaign_report *report, int argc, char **argv) {
    TRY(check_file_can_be_written(flags->json, SHORT_REPORT_BYTES));
    TRY(check_file_can_be_written(flags->html, SHORT_REPORT_BYTES));
    struct status status = run_campaign(runtime, flags, report);
    if (!failed(status)) {
        write_chaos_table(stdout, report);
        int32_t passed = report->count - print_failures(report, argc, argv);
        printf("%d of %d trials gave the same replies\n", passed, report->scenario.count);
        if (passed < report->count)
            status = status_error(STATUS_ABORTED, "the campaign failed");
        else if (passed < report->scenario.count)
            status = status_error(
                STATUS_ABORTED, "the campaign ended after %d trials, none of which failed", passed);
    }
    /* Even with no trial, so that an earlier campaign's report does not pass for this one's. */
    TRY(save(flags->json, write_chaos_json, report));
    TRY(save(flags->html, write_chaos_page, report));
    return status;
}

static struct status run(const struct settings *settings, const struct chaos_flags *flags,
                         struct scenario scenario, int argc, char **argv) {
    struct runtime runtime;
    TRY(runtime_open(settings, &runtime));
    struct campaign_report report = {.model = runtime.model.name,
                                     .date = time(NULL),
                                     .size = flags->size,
                                     .scenario = scenario,
                                     .outcomes =
                                         allocate((size_t)scenario.count, sizeof *report.outcomes)};
    struct status status = run_and_report(&runtime, flags, &report, argc, argv);
    free(report.outcomes);
    runtime_close(&runtime);
    return status;
}

int chaos_command(int argc, char **argv) {
    struct chaos_flags flags = {
        .trials = 20, .size = {.streams = 3, .reply_tokens = 32}, .trial_limit_s = 900};
    const struct option_spec own_flags[] = {
        {"seed", OPTION_LONG, &flags.seed, "N", "draws the trials (default: 0)", 0,
         (double)INT64_MAX, NULL},
        {"trials", OPTION_INTEGER, &flags.trials, "N", "how many to draw (default: 20)", 1,
         MAX_TRIALS, NULL},
        {"faults", OPTION_TEXT, &flags.faults, "KIND,...",
         .help = "the faults to draw from (default: all)"},
        {"scenario", OPTION_TEXT, &flags.scenario, "TRIAL,...",
         .help = "trials instead, such as group:decode,flip:0:gather+freeze:2:gather"},
        {"prompt-tokens", OPTION_INTEGER, &flags.size.prompt_tokens, "TOKENS",
         "the length of a trial's long prompts (default: three chunks)", 1, MAX_CONTEXT, NULL},
        {"reply-tokens", OPTION_INTEGER, &flags.size.reply_tokens, "TOKENS",
         "the length of its replies (default: 32)", 2, MAX_CONTEXT, NULL},
        {"streams", OPTION_INTEGER, &flags.size.streams, "N",
         "how many requests it sends at once (default: 3)", 1, MAX_QUEUED_REQUESTS, NULL},
        {"trial-limit", OPTION_NUMBER, &flags.trial_limit_s, "SECONDS",
         "after which a trial counts as stuck (default: 900)", 0.001, 1e6, NULL},
        {"json", OPTION_TEXT, &flags.json, "FILE", .help = "where to write every trial's outcome"},
        {"html", OPTION_TEXT, &flags.html, "FILE", .help = "where to write a timeline"},
        {0},
    };
    const struct command_line command = {USAGE, own_flags, .default_slots = SLOTS_UNSET,
                                         .set_defaults = set_defaults};
    struct settings settings = settings_parse(&command, argc, argv);
    settings.engine.hold_s = settings.hold_s;
    if (settings.engine.slots == SLOTS_UNSET)
        settings.engine.slots = MAX(flags.size.streams, LEAST_DEFAULT_SLOTS);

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
