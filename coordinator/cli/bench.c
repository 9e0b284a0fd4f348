#include <string.h>
#include <sys/param.h>

#include "base/output.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/ops/bench/group_target.h"
#include "coordinator/ops/bench/measure.h"
#include "coordinator/ops/bench/report.h"
#include "coordinator/ops/bench/server_target.h"
#include "coordinator/ops/draft_file.h"

static const char USAGE[] =
    "Usage: lockstep bench [FLAGS]\n\n"
    "Measures prefill, decode and draft acceptance on a group that it starts as serve would, and\n"
    "shows where a step's time goes. With --url it measures a running server instead.\n"
    "Here --parallel is 8 by default, and grows with --streams.";

enum { SLOTS_UNSET = 0 };

struct bench_flags {
    const char *url, *prompts, *streams, *json_file, *html;
    bool random_weights, json;
    int32_t layers;
    struct agenda agenda;
    struct server_address address;
};

/* The first of the command's flags are those that go with --url too. */
enum { SERVER_FLAGS = 8, BENCH_FLAGS = SERVER_FLAGS + 2 };

static void list_flags(struct bench_flags *flags, struct option_spec table[BENCH_FLAGS + 1]) {
    const struct option_spec own_flags[BENCH_FLAGS + 1] = {
        {"url", OPTION_TEXT, &flags->url, "http://HOST:PORT",
         .help = "measure this running server, with --api-key if it has one"},
        {"prompts", OPTION_TEXT, &flags->prompts, "N,...",
         .help = "the prompts' lengths (default: 512,2k,8k,32k, as context and time allow)"},
        {"streams", OPTION_TEXT, &flags->streams, "N,...",
         .help = "how many replies are generated at once (default: 1,4,8)"},
        {"reply-tokens", OPTION_INTEGER, &flags->agenda.reply_tokens, "TOKENS",
         "the length of those replies (default: 256, or what fits)", 2, MAX_REPLY_TOKENS, NULL},
        {"runs", OPTION_INTEGER, &flags->agenda.runs, "N",
         "how often each is measured (default: 3, or fewer once that has taken 10 s)", 1, MAX_RUNS,
         NULL},
        {"json", OPTION_SWITCH, &flags->json, .help = "print JSON instead of the tables"},
        {"json-file", OPTION_TEXT, &flags->json_file, "FILE", .help = "where to write that JSON"},
        {"html", OPTION_TEXT, &flags->html, "FILE", .help = "where to write a page with charts"},
        [SERVER_FLAGS] = {"random-weights", OPTION_SWITCH, &flags->random_weights,
                          .help =
                              "need no checkpoint: run GLM-5.3-Flash's shape, or that of --model"},
        {"layers", OPTION_INTEGER, &flags->layers, "N",
         "with --random-weights, run only the first N layers (default: all)", 1, MAX_LAYERS, NULL},
    };
    memcpy(table, own_flags, sizeof own_flags);
}

/* A server has its own settings, so a flag such as --tp would silently do nothing. Variables are
 * not refused, since a shell may have them for serve. */
static struct status refuse_group_flags(int argc, char **argv) {
    struct bench_flags unused;
    const char *api_key;
    struct option_spec table[BENCH_FLAGS + 1];
    list_flags(&unused, table);
    table[SERVER_FLAGS] = (struct option_spec){"api-key", OPTION_TEXT, .value = &api_key};
    table[SERVER_FLAGS + 1] = (struct option_spec){0};
    return status_within(options_parse(table, argc, argv, &(struct operands){0}),
                         "--url measures a server as it is, and takes no flags for a group");
}

static struct status read_flags(struct bench_flags *flags, struct settings *settings, int argc,
                                char **argv) {
    struct agenda *agenda = &flags->agenda;
    TRY(number_list_parse("--prompts", flags->prompts, 1, MAX_CONTEXT, &agenda->prompts));
    TRY(number_list_parse("--streams", flags->streams, 1, MAX_STREAMS, &agenda->streams));
    if (flags->json_file != NULL && flags->html != NULL &&
        strcmp(flags->json_file, flags->html) == 0)
        return status_error(STATUS_INVALID, "--json-file and --html name the same file");
    if (flags->url != NULL) {
        TRY(refuse_group_flags(argc, argv));
        TRY(settings_check_http(settings));
        return status_within(server_address_parse(flags->url, &flags->address), "--url");
    }
    if (flags->layers > 0 && !flags->random_weights)
        return status_error(STATUS_INVALID, "--layers needs --random-weights");
    int32_t streams = largest_number(&agenda->streams), *slots = &settings->engine.slots;
    if (*slots == SLOTS_UNSET)
        *slots = MAX(streams, DEFAULT_SERVING_SLOTS);
    if (*slots < streams)
        return status_error(STATUS_INVALID,
                            "--parallel %d cannot run %d streams at once; give --streams too",
                            *slots, streams);
    return status_ok();
}

static struct status save(const char *path,
                          void (*write_report)(FILE *, const struct bench_results *),
                          const struct bench_results *results) {
    if (path == NULL)
        return status_ok();
    struct draft_file draft;
    TRY(draft_file_open(path, &draft));
    write_report(draft.stream, results);
    return draft_file_commit(&draft);
}

/* One form that cannot be written does not hold back the others. Returns the exit code. */
static int publish(const struct bench_flags *flags, const struct bench_results *results) {
    if (flags->json)
        write_bench_json(stdout, results);
    else
        write_bench_tables(stdout, results);
    flush_output();
    int saved = exit_code_for(save(flags->json_file, write_bench_json, results));
    int drawn = exit_code_for(save(flags->html, write_bench_page, results));
    return MAX(saved, drawn);
}

static struct status open_runtime(const struct bench_flags *flags, const struct settings *settings,
                                  struct runtime *runtime) {
    if (flags->url == NULL)
        return flags->random_weights ? runtime_open_random(settings, flags->layers, runtime)
                                     : runtime_open(settings, runtime);
    *runtime = (struct runtime){0};
    runtime_open_loop(runtime);
    return status_ok();
}

static struct status open_target(const struct bench_flags *flags, const struct settings *settings,
                                 struct runtime *runtime, struct bench_target **target) {
    struct command_loop loop = runtime_loop(runtime);
    if (flags->url != NULL)
        return server_target_open(loop, &flags->address, settings->api_key, target);
    /* The context may yet be lowered, but what is too long already need not wait for the load. */
    int32_t context = settings->engine.context;
    TRY(agenda_check_prompts(&flags->agenda, context != CONTEXT_AUTOMATIC
                                                 ? context
                                                 : runtime->model.shape.max_positions));
    struct status status =
        group_target_open(loop, &runtime->model, &runtime->engine_config, target);
    if (flags->random_weights && status.code == STATUS_EXHAUSTED)
        return status_error(status.code, "%.440s; random weights can also take fewer --layers",
                            status.message);
    return status;
}

static int run(const struct bench_flags *flags, const struct settings *settings,
               struct runtime *runtime) {
    struct bench_target *target = NULL;
    struct bench_results results;
    struct status status = open_target(flags, settings, runtime, &target);
    if (!failed(status))
        status = measure(target, &flags->agenda, &results);
    int code = failed(status) ? exit_code_for(status) : publish(flags, &results);
    if (failed(status) && runtime->signal != 0)
        code = EXIT_SIGNAL_BASE + runtime->signal;
    if (target != NULL)
        target->close(target);
    return code;
}

int bench_command(int argc, char **argv) {
    struct bench_flags flags = {.streams = "1,4,8"};
    struct option_spec own_flags[BENCH_FLAGS + 1];
    list_flags(&flags, own_flags);
    const struct command_line command = {USAGE, own_flags, .default_slots = SLOTS_UNSET};
    struct settings settings = settings_parse(&command, argc, argv);
    check_usage(read_flags(&flags, &settings, argc, argv));

    struct runtime runtime;
    struct status status = check_file_can_be_written(flags.json_file, SHORT_REPORT_BYTES);
    if (!failed(status))
        status = check_file_can_be_written(flags.html, SHORT_REPORT_BYTES);
    if (!failed(status))
        status = open_runtime(&flags, &settings, &runtime);
    if (failed(status))
        return exit_code_for(status);
    int code = run(&flags, &settings, &runtime);
    runtime_close(&runtime);
    return code;
}
