#include "base/output.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/ops/eval/report.h"
#include "coordinator/ops/eval/text_file.h"

static const char USAGE[] =
    "Usage: lockstep eval [FLAGS]\n\n"
    "Measures the model's quality on a group of its own, and checks that steps of other sizes and "
    "layouts give the same bits.\n\n"
    "  lockstep eval                                    that check alone\n"
    "  lockstep eval --text FILE --save RUN             a text's perplexity\n"
    "  lockstep eval --text FILE --compare RUN --precision fast\n"
    "                                                   what a setting or another pack costs\n"
    "  lockstep eval --needle 8k,128k                   whether a code is found in a long prompt";

static const char *const NONE[] = {"none", NULL};
_Static_assert(CHECK_NONE == -1, "an integer flag's first word is stored as -1");

static struct status complete_options(struct eval_options *options, const char *lengths,
                                      const char *depths) {
    bool needs_text = options->save_path != NULL || options->compare_path != NULL ||
                      options->window != WINDOW_AUTOMATIC;
    if (options->text_path == NULL && needs_text)
        return status_error(STATUS_INVALID, "--save, --compare and --window need --text FILE");
    if (lengths == NULL && depths != NULL)
        return status_error(STATUS_INVALID, "--needle-depths needs --needle TOKENS,...");
    if (options->text_path == NULL && lengths == NULL && options->check_tokens == CHECK_NONE)
        return status_error(STATUS_INVALID, "nothing is left to do; give --text or --needle");
    TRY(number_list_parse("--needle", lengths, LEAST_NEEDLE_LENGTH, MAX_CONTEXT,
                          &options->needle_lengths));
    return number_list_parse("--needle-depths", depths != NULL ? depths : "10,50,90", 0, 100,
                             &options->needle_depths);
}

static void print_report(const struct evaluation *evaluation, bool as_json) {
    if (!evaluation->is_scored && evaluation->check.count == 0 && evaluation->needles_asked == 0)
        return;
    struct buffer report = {0};
    (as_json ? put_eval_json : put_eval_tables)(&report, evaluation);
    fwrite(report.bytes, 1, report.length, stdout);
    flush_output();
    buffer_free(&report);
}

/* What was finished is saved and printed however the run ends, and each failure is logged. */
static int run_and_report(struct runtime *runtime, struct evaluation *evaluation, bool as_json) {
    struct status outcome = evaluation_run(evaluation, runtime_loop(runtime));
    bool is_interrupted = failed(outcome) && runtime->signal != 0;
    int code = is_interrupted ? EXIT_SUCCESS : exit_code_for(outcome);
    code |= exit_code_for(evaluation_save(evaluation));
    print_report(evaluation, as_json);
    code |= exit_code_for(layout_check_outcome(&evaluation->check, evaluation->model));
    return is_interrupted ? EXIT_SIGNAL_BASE + runtime->signal : code;
}

static int evaluate(const struct settings *settings, const struct eval_options *options,
                    const struct buffer *text, bool as_json) {
    struct runtime runtime;
    struct status status = runtime_open(settings, &runtime);
    if (failed(status))
        return exit_code_for(status);
    struct evaluation evaluation = {
        .options = *options, .model = &runtime.model, .config = runtime.engine_config};
    status = evaluation_prepare(&evaluation, text);
    int code =
        failed(status) ? exit_code_for(status) : run_and_report(&runtime, &evaluation, as_json);
    evaluation_free(&evaluation);
    runtime_close(&runtime);
    return code;
}

int eval_command(int argc, char **argv) {
    struct eval_options options = {.window = WINDOW_AUTOMATIC, .check_tokens = CHECK_AUTOMATIC};
    const char *lengths = NULL, *depths = NULL;
    bool as_json = false;
    const struct option_spec own_flags[] = {
        {"text", OPTION_TEXT, &options.text_path, "FILE", .help = "a UTF-8 text to score"},
        {"window", OPTION_INTEGER, &options.window, "TOKENS",
         "a longer text is scored in windows of this length (default: the context)", 3, MAX_CONTEXT,
         NULL},
        {"no-prefix", OPTION_SWITCH, &options.no_prefix,
         .help = "put no " PREFIX_TEXT " before the text, whose first token then gets no score"},
        {"save", OPTION_TEXT, &options.save_path, "RUN",
         .help = "a file in which to save the text's scores"},
        {"compare", OPTION_TEXT, &options.compare_path, "RUN",
         .help = "a saved run of the same text, from which to measure the divergence"},
        {"needle", OPTION_TEXT, &lengths, "TOKENS,...",
         .help = "the lengths of needle tests, such as 4096,128k (default: none)"},
        {"needle-depths", OPTION_TEXT, &depths, "PERCENT,...",
         .help = "how far into each prompt the needle lies (default: 10,50,90)"},
        {"check-tokens", OPTION_INTEGER, &options.check_tokens, "TOKENS|none",
         "how many are scored again in each layout (default: 4352 for GLM-5.3-Flash)",
         LEAST_CHECK_TOKENS, MAX_CONTEXT, NONE},
        {"json", OPTION_SWITCH, &as_json, .help = "print JSON instead of tables"},
        {0},
    };
    const struct command_line command = {
        .usage = USAGE, .own_flags = own_flags, .default_slots = 1};
    struct settings settings = settings_parse(&command, argc, argv);
    settings.engine.hold_s = settings.hold_s;
    check_usage(complete_options(&options, lengths, depths));

    /* The text is read before signals are caught, so that Ctrl-C ends a wait on a pipe. */
    struct buffer text = {0};
    struct status status = status_ok();
    if (options.text_path != NULL)
        status =
            status_within(text_file_read(options.text_path, &text), "--text %s", options.text_path);
    int code =
        failed(status) ? exit_code_for(status) : evaluate(&settings, &options, &text, as_json);
    buffer_free(&text);
    return code;
}
