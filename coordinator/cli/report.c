/* `lockstep report` writes one file for a bug report. */
#include "coordinator/ops/report/report.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/output.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/http/server.h"
#include "coordinator/ops/draft_file.h"

#define SERVICE_SETTINGS "/etc/lockstep/lockstep.conf"
#define SERVICE_PROGRAMS "/opt/lockstep/bin/"

static const char USAGE[] =
    "Usage: lockstep report [FLAGS]\n\n"
    "Writes one file for a bug report, with no key and no prompt text. A running server is not "
    "disturbed.\nOn an installed node, run it with sudo and no flags. Otherwise, also give it the "
    "flags of `serve`.\n";

struct report_flags {
    const char *output, *settings_file;
    struct report_config config;
};

/* These are the values of serve's flags, by their place in its table. */
struct serve_values {
    const char *texts[MAX_FLAGS];
    bool switches[MAX_FLAGS];
};

/* Any text is taken for a flag of `serve`, since a bad value may be the fault to report. */
static void parse(const struct option_spec *own_flags, const struct option_spec *serve_flags,
                  int argc, char **argv, struct serve_values *values) {
    struct option_spec table[MAX_FLAGS] = {0};
    int32_t count = 0;
    for (; serve_flags[count].name != NULL; count++) {
        table[count] = (struct option_spec){serve_flags[count].name, OPTION_TEXT,
                                            .value = (void *)&values->texts[count]};
        if (serve_flags[count].kind == OPTION_SWITCH)
            table[count] = (struct option_spec){serve_flags[count].name, OPTION_SWITCH,
                                                .value = &values->switches[count]};
    }
    append_flags(table, own_flags);
    struct operands operands;
    check_usage(options_parse(table, argc, argv, &operands));
    if (operands.wants_help) {
        puts(USAGE);
        options_print_help(own_flags, stdout);
        exit(EXIT_SUCCESS);
    }
    if (operands.count > 0)
        check_usage(status_error(STATUS_INVALID,
                                 "unexpected argument '%s'; to name the file, use --output",
                                 operands.words[0]));
}

/* A value that is the environment's own did not come from the command line. */
static void take_flags(const struct serve_values *values, struct variables *variables) {
    for (int32_t i = 0; variables->serve_flags[i].name != NULL; i++) {
        const char *flag = variables->serve_flags[i].name;
        const char *value = values->switches[i] ? "1" : values->texts[i];
        if (value != NULL && value != flag_value(flag, NULL))
            variables_take_flag(variables, flag, value);
    }
}

static bool is_standard_output(const char *path) {
    return path != NULL && strcmp(path, "-") == 0;
}

static struct status replace_file(const char *path, const struct buffer *text) {
    struct draft_file draft;
    TRY(draft_file_open(path, &draft));
    fwrite(text->bytes, 1, text->length, draft.stream);
    return draft_file_commit(&draft);
}

/* Root must not write through a link that another user has left under a name that we chose. */
static struct status create_file(const char *path, const struct buffer *text) {
    return write_whole_file(open(path, O_WRONLY | O_CREAT | O_EXCL, DEFFILEMODE), path, text->bytes,
                            text->length);
}

static struct status save(const char *given_path, const struct buffer *text) {
    if (is_standard_output(given_path)) {
        fwrite(text->bytes, 1, text->length, stdout);
        flush_output();
        return status_ok();
    }
    char dated[64];
    strftime(dated, sizeof dated, "lockstep-report-%Y%m%d-%H%M%S.txt",
             gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    TRY(given_path != NULL ? replace_file(given_path, text) : create_file(dated, text));
    log_line("wrote %s; it names hosts, addresses and paths, so read it before you share it",
             given_path != NULL ? given_path : dated);
    return status_ok();
}

static struct status write_report(const struct report_flags *flags, struct variables *variables) {
    struct report_config config = flags->config;
    char program[PATH_MAX], worker_program[PATH_MAX], service_settings[PATH_MAX];
    if (!is_standard_output(flags->output))
        TRY(check_file_can_be_written(flags->output, SHORT_REPORT_BYTES));
    TRY(installed_path("lockstep", program));
    TRY(installed_path("lockstep-worker", worker_program));
    snprintf(service_settings, sizeof service_settings, "%s" SERVICE_SETTINGS, config.system_root);
    variables_take_file(variables,
                        flags->settings_file != NULL ? flags->settings_file : service_settings);
    config.variables = variables;
    config.as_service = geteuid() == 0 && strcmp(variables->file, SERVICE_SETTINGS) == 0 &&
                        !failed(variables->file_outcome);
    config.program = config.as_service ? SERVICE_PROGRAMS "lockstep" : program;
    config.worker_program = config.as_service ? SERVICE_PROGRAMS "lockstep-worker" : worker_program;
    if (failed(variables->file_outcome) &&
        (flags->settings_file != NULL || access(service_settings, F_OK) == 0))
        log_line("warning: %s", variables->file_outcome.message);

    struct buffer text = make_report(&config);
    struct status status = save(flags->output, &text);
    buffer_free(&text);
    return status;
}

int report_command(int argc, char **argv) {
    struct report_flags flags = {.config = {.system_root = "",
                                            .wait_s = 10,
                                            .log = {.lines = 300, .find_route = http_route_path}}};
    const struct option_spec own_flags[] = {
        {"output", OPTION_TEXT, &flags.output, "FILE",
         .help = "where to write, or - for standard output (default: lockstep-report-TIME.txt)"},
        {"log", OPTION_TEXTS, &flags.config.log.files, "FILE",
         .help = "a saved standard error; may be repeated (default: the services' journal)"},
        {"lines", OPTION_INTEGER, &flags.config.log.lines, "N",
         "how many lines to keep of each log (default: 300)", 1, 20000, NULL},
        {"settings", OPTION_TEXT, &flags.settings_file, "FILE",
         .help = "NAME=VALUE lines that flags override (default: " SERVICE_SETTINGS ")"},
        {"wait", OPTION_NUMBER, &flags.config.wait_s, "SECONDS",
         "how long the server and remote workers have to answer (default: 10)", 0.001, 1e6, NULL},
        {"system-root", OPTION_TEXT, &flags.config.system_root, "DIR",
         .help = "where to look for etc/ and proc/ (default: /)"},
        {0},
    };
    struct variables variables = {.serve_flags = settings_flags()};
    struct serve_values values = {0};
    parse(own_flags, variables.serve_flags, argc, argv, &values);
    variables_take_environment(&variables);
    take_flags(&values, &variables);
    struct status status = write_report(&flags, &variables);
    variables_free(&variables);
    return exit_code_for(status);
}
