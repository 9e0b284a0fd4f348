#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/printer.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/engine/user_turn.h"
#include "proto/clock.h"
#include "proto/log.h"

enum { UNSET = -1, EXIT_SIGNAL_BASE = 128 };

struct sampling_flags {
    double temperature, top_p;
    int64_t seed;
    bool raw;
};

struct generation {
    struct runtime runtime;
    struct engine *engine;
    struct request request;
    int32_t reasoning_end; /* the token that ends the reasoning; TOKEN_NONE outside it */
    struct printer reasoning, answer;
    struct status outcome;
    enum finish_reason finish;
    int32_t generated;
    int64_t began_us, first_token_us, last_token_us;
};

static void conclude(struct generation *generation, struct status outcome) {
    if (!failed(generation->outcome) && generation->runtime.signal == 0)
        generation->outcome = outcome;
    event_base_loopbreak(generation->runtime.loop);
}

static struct status check_output(const struct printer *answer) {
    if (answer->error != 0)
        return status_error(STATUS_IO, "cannot write the reply: %s", strerror(answer->error));
    return status_ok();
}

static void take_token(struct generation *generation, const struct reply_event *event) {
    generation->last_token_us = monotonic_us();
    if (generation->generated++ == 0)
        generation->first_token_us = generation->last_token_us;

    if (event->token == generation->reasoning_end) {
        generation->reasoning_end = TOKEN_NONE;
        printer_end_line(&generation->reasoning);
        return;
    }
    bool reasons = generation->reasoning_end != TOKEN_NONE;
    printer_write(reasons ? &generation->reasoning : &generation->answer, event->text->bytes,
                  event->text->length);
    if (generation->answer.error != 0)
        conclude(generation, check_output(&generation->answer));
}

static void on_reply(void *context, const struct reply_event *event) {
    struct generation *generation = context;
    if (event->kind == REPLY_TOKEN) {
        take_token(generation, event);
    } else {
        generation->finish = event->finish;
        conclude(generation, event->kind == REPLY_ERROR ? *event->cause : status_ok());
    }
}

static void on_ready(void *context) {
    struct generation *generation = context;
    generation->began_us = monotonic_us();
    struct job *job;
    struct status refusal;
    struct reply_listener listener = {on_reply, generation};
    if (engine_submit(generation->engine, &generation->request, listener, &job, &refusal) !=
        VERDICT_ADMITTED)
        conclude(generation, refusal);
}

static void on_failure(void *context, const struct status *cause) {
    conclude(context, *cause);
}

static struct status build_request(struct generation *generation, const char *prompt,
                                   const struct sampling_flags *flags) {
    const struct model *model = &generation->runtime.model;
    struct request *request = &generation->request;
    *request = (struct request){
        .max_tokens = TOKENS_UNSET,
        .temperature = flags->temperature != UNSET ? flags->temperature : model->temperature,
        .top_p = flags->top_p != UNSET ? flags->top_p : model->top_p,
        .has_seed = flags->seed != UNSET,
        .seed = (uint64_t)flags->seed,
    };
    generation->reasoning_end = flags->raw ? TOKEN_NONE : reasoning_end_token(model->tokenizer);
    struct status status = generation->reasoning_end != TOKEN_NONE
                               ? encode_user_turn(model->tokenizer, prompt, &request->prompt)
                               : tokenizer_encode(model->tokenizer, prompt, strlen(prompt),
                                                  ADDED_TOKENS_RECOGNISED, &request->prompt);
    if (!failed(status) && request->prompt.count == 0)
        return status_error(STATUS_INVALID, "PROMPT is empty");
    return status_within(status, "PROMPT");
}

static struct status generate(struct generation *generation) {
    struct runtime *runtime = &generation->runtime;
    struct engine_listener listener = {on_ready, on_failure, generation};
    TRY(engine_open(runtime->loop, &runtime->model, &runtime->engine_config, listener,
                    &generation->engine));
    event_base_dispatch(runtime->loop);
    engine_close(generation->engine);
    return generation->outcome;
}

static double per_second(int32_t tokens, int64_t elapsed_us) {
    return 1e6 * tokens / (double)MAX(elapsed_us, 1);
}

static void log_speed(const struct generation *generation) {
    int32_t prompt = generation->request.prompt.count;
    if (generation->finish == FINISH_LENGTH)
        log_line("the reply was cut off by --max-tokens or the context%s",
                 generation->reasoning_end != TOKEN_NONE ? ", before its reasoning ended" : "");
    char rate[32] = "";
    if (generation->generated > 1)
        snprintf(rate, sizeof rate, " at %.1f tok/s",
                 per_second(generation->generated - 1,
                            generation->last_token_us - generation->first_token_us));
    log_line("read %d tokens at %.1f tok/s, wrote %d%s", prompt,
             per_second(prompt, generation->first_token_us - generation->began_us),
             generation->generated, rate);
}

static int report(struct generation *generation, struct status status) {
    int signal = generation->runtime.signal;
    printer_end_line(&generation->reasoning);
    printer_end_line(&generation->answer);
    printer_close(&generation->reasoning, signal == 0);
    printer_close(&generation->answer, signal == 0);
    if (signal != 0)
        return EXIT_SIGNAL_BASE + signal;
    if (!failed(status))
        status = check_output(&generation->answer);
    if (failed(status)) {
        log_line("%s", status.message);
        return EXIT_FAILURE;
    }
    log_speed(generation);
    return EXIT_SUCCESS;
}

int generate_command(int argc, char **argv) {
    struct sampling_flags flags = {.temperature = UNSET, .top_p = UNSET, .seed = UNSET};
    const struct option_spec own_flags[] = {
        {"temperature", OPTION_NUMBER, &flags.temperature, "T",
         "0 is greedy (default: the model's)", 0, MAX_TEMPERATURE, NULL},
        {"top-p", OPTION_NUMBER, &flags.top_p, "P",
         "sample from this much of the probability (default: the model's)", 0, 1, NULL},
        {"seed", OPTION_LONG, &flags.seed, "N", "makes sampling repeatable (default: random)", 0,
         (double)INT64_MAX, NULL},
        {"raw", OPTION_SWITCH, &flags.raw, .help = "continue PROMPT as it is, not as a chat turn"},
        {0},
    };
    const struct command_line command = {
        .usage = "Usage: lockstep generate [FLAGS] PROMPT\n\nWrites one reply to standard output, "
                 "and its reasoning and progress to standard error.",
        .own_flags = own_flags,
        .operand = "PROMPT",
        .default_slots = 1};
    struct settings settings;
    const char *prompt;
    int exit_code;
    if (!settings_parse(&command, argc, argv, &settings, &prompt, &exit_code))
        return exit_code;

    struct generation generation = {.reasoning.descriptor = STDERR_FILENO,
                                    .answer.descriptor = STDOUT_FILENO};
    struct status status = runtime_open(&settings, &generation.runtime);
    if (!failed(status)) {
        status = build_request(&generation, prompt, &flags);
        if (!failed(status))
            status = generate(&generation);
        free(generation.request.prompt.ids);
        runtime_close(&generation.runtime);
    }
    return report(&generation, status);
}
