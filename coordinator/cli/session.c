#include "coordinator/cli/session.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/image_file.h"
#include "coordinator/text/chat/chat_format.h"

enum { UNSET = -1 };

static const char *const EFFORTS[] = {[EFFORT_MAX] = "max",
                                      [EFFORT_HIGH] = "high",
                                      [EFFORT_LOW] = "low",
                                      [EFFORT_NONE] = "none",
                                      NULL};

struct turn {
    struct session *session;
    struct sequence_params params;
    struct open_sequence *sequence; /* NULL once the reply has ended */
    bool is_chat;
    struct reply_parser parser;
    struct status outcome;
    enum finish_reason finish;
    int32_t generated, cached;
    int64_t began_us, first_token_us, last_token_us;
};

void session_list_flags(struct session *session, struct option_spec *table) {
    *session = (struct session){.temperature = UNSET,
                                .top_p = UNSET,
                                .seed = UNSET,
                                .effort = EFFORT_LOW,
                                .reasoning.descriptor = STDERR_FILENO,
                                .answer.descriptor = STDOUT_FILENO};
    const struct option_spec flags[SESSION_FLAGS] = {
        {"temperature", OPTION_NUMBER, &session->temperature, "T",
         "0 is greedy (default: the model's)", 0, MAX_TEMPERATURE, NULL},
        {"top-p", OPTION_NUMBER, &session->top_p, "P",
         "sample from this much of the probability (default: the model's)", 0, 1, NULL},
        {"seed", OPTION_LONG, &session->seed, "N", "makes sampling repeatable (default: random)", 0,
         (double)INT64_MAX, NULL},
        {"effort", OPTION_CHOICE, &session->effort, NULL, "how much to reason (default: low)",
         .choices = EFFORTS},
        {"system", OPTION_PROSE, &session->system, "TEXT", .help = "a system prompt"},
    };
    memcpy(table, flags, sizeof flags);
}

void session_clear(struct session *session) {
    conversation_drop_messages(&session->conversation);
    if (session->system != NULL)
        buffer_append_text(&add_message(&session->conversation, ROLE_SYSTEM)->content,
                           session->system);
}

struct status session_open(struct session *session, const struct settings *settings) {
    TRY(runtime_open(settings, &session->runtime));
    session->conversation.effort = (enum effort)session->effort;
    session_clear(session);
    return status_ok();
}

struct status session_start(struct session *session) {
    struct runtime *runtime = &session->runtime;
    if (session->own.engine == NULL)
        session->failure = own_engine_start(&session->own, runtime_loop(runtime), &runtime->model,
                                            &runtime->engine_config);
    return runtime->signal != 0 ? status_error(STATUS_ABORTED, "interrupted") : session->failure;
}

static struct status check_output(const struct printer *answer) {
    if (answer->error != 0)
        return status_error(STATUS_IO, "cannot write the reply: %s", strerror(answer->error));
    return status_ok();
}

static void print_news(struct turn *turn) {
    struct session *session = turn->session;
    for (struct part_news news; reply_parser_news(&turn->parser, &news);) {
        bool reasons = news.part->kind == PART_REASONING;
        printer_write(reasons ? &session->reasoning : &session->answer, news.growth.bytes,
                      news.growth.length);
        if (reasons && news.closed)
            printer_end_line(&session->reasoning);
    }
}

static void on_reply(void *context, const struct reply_event *event) {
    struct turn *turn = context;
    struct session *session = turn->session;
    if (event->kind != REPLY_TOKEN) {
        turn->sequence = NULL;
        turn->finish = event->finish;
        turn->outcome = event->kind == REPLY_ERROR ? *event->cause : status_ok();
        event_base_loopbreak(session->runtime.loop);
        return;
    }
    turn->cached = event->cached_tokens;
    turn->last_token_us = monotonic_us();
    if (turn->generated++ == 0)
        turn->first_token_us = turn->last_token_us;
    if (turn->is_chat) {
        /* The parser knows a tag by its token, and the event's text may hold more than that. */
        struct token token = model_token(&session->runtime.model, event->token);
        if (!token.special && event->finish != FINISH_STOP)
            reply_parser_push(&turn->parser, token.bytes, token.length);
        print_news(turn);
    } else {
        printer_write(&session->answer, event->text->bytes, event->text->length);
    }
    if (session->answer.error != 0) {
        session->failure = check_output(&session->answer);
        event_base_loopbreak(session->runtime.loop);
    }
}

static double per_second(int32_t tokens, int64_t elapsed_us) {
    return 1e6 * tokens / (double)MAX(elapsed_us, 1);
}

static void log_speed(const struct turn *turn, bool in_reasoning) {
    int32_t prefilled = turn->params.prompt.count - turn->cached;
    if (turn->finish == FINISH_LENGTH)
        log_line("the reply was cut off by --max-tokens or the context%s",
                 in_reasoning ? ", before its reasoning ended" : "");
    char cached[32] = "", rate[32] = "";
    if (turn->cached > 0)
        snprintf(cached, sizeof cached, "%d were cached, ", turn->cached);
    if (turn->generated > 1)
        snprintf(rate, sizeof rate, " at %.1f tok/s",
                 per_second(turn->generated - 1, turn->last_token_us - turn->first_token_us));
    log_line("%sread %d tokens at %.1f tok/s, wrote %d%s", cached, prefilled,
             per_second(prefilled, turn->first_token_us - turn->began_us), turn->generated, rate);
}

static struct turn new_turn(struct session *session) {
    const struct model *model = &session->runtime.model;
    struct sequence_params params = {
        .max_tokens = TOKENS_UNSET,
        .temperature = session->temperature != UNSET ? session->temperature : model->temperature,
        .top_p = session->top_p != UNSET ? session->top_p : model->top_p,
        .has_seed = session->seed != UNSET,
        .seed = (uint64_t)session->seed,
    };
    return (struct turn){.session = session, .params = params};
}

static struct status run_turn(struct turn *turn) {
    struct session *session = turn->session;
    TRY(session_start(session));
    turn->began_us = monotonic_us();
    struct status refusal;
    if (engine_submit(session->own.engine, &turn->params, (struct reply_listener){on_reply, turn},
                      &turn->sequence, &refusal) != VERDICT_ADMITTED)
        return refusal;
    while (turn->sequence != NULL && session->runtime.signal == 0 && !failed(session->failure))
        event_base_dispatch(session->runtime.loop);
    if (turn->sequence != NULL)
        engine_cancel(turn->sequence);

    bool in_reasoning = turn->is_chat && turn->parser.state == IN_REASONING;
    if (turn->is_chat) {
        reply_parser_finish(&turn->parser, turn->finish != FINISH_STOP);
        print_news(turn);
    }
    printer_end_line(&session->answer);
    TRY(session->failure);
    TRY(turn->outcome);
    if (turn->finish != FINISH_NONE)
        log_speed(turn, in_reasoning);
    return status_ok();
}

static void keep_reply(struct conversation *conversation, const struct reply_parser *parser) {
    struct chat_message *reply = add_message(conversation, ROLE_ASSISTANT);
    reply->has_reasoning = true;
    for (int32_t i = 0; i < parser->part_count; i++)
        buffer_append_buffer(parser->parts[i].kind == PART_REASONING ? &reply->reasoning
                                                                     : &reply->content,
                             &parser->parts[i].text);
}

static struct status add_question(struct session *session, const char *const *image_paths,
                                  int32_t image_count, const struct buffer *text) {
    struct chat_message *message = add_message(&session->conversation, ROLE_USER);
    for (int32_t i = 0; i < image_count; i++) {
        struct image image;
        TRY(status_within(read_image_file(&session->runtime.model, image_paths[i], &image),
                          "--image %s", image_paths[i]));
        add_attachment(message, ATTACHMENT_IMAGE)->image =
            keep_image(&session->conversation, image);
    }
    buffer_append_buffer(&message->content, text);
    return status_ok();
}

struct status session_chat(struct session *session, const char *const *image_paths,
                           int32_t image_count, const struct buffer *text) {
    struct conversation *conversation = &session->conversation;
    struct status status = add_question(session, image_paths, image_count, text);
    struct turn turn = new_turn(session);
    turn.is_chat = turn.params.bans_roles = true;
    reply_parser_begin(&turn.parser, conversation, &turn.params.stops);
    if (!failed(status))
        status =
            encode_conversation(session->runtime.model.tokenizer, conversation, &turn.params.prompt,
                                &turn.params.images, &turn.params.cache_marks[0]);
    if (!failed(status))
        status = run_turn(&turn);
    if (failed(status))
        conversation_drop_last_message(conversation);
    else
        keep_reply(conversation, &turn.parser);
    reply_parser_free(&turn.parser);
    free(turn.params.images.items);
    free(turn.params.prompt.ids);
    return status;
}

struct status session_continue(struct session *session, const struct buffer *text) {
    if (text->length == 0)
        return status_error(STATUS_INVALID, "PROMPT is empty");
    struct turn turn = new_turn(session);
    struct status status =
        tokenizer_encode(session->runtime.model.tokenizer, text->bytes, text->length,
                         ADDED_TOKENS_RECOGNISED, &turn.params.prompt);
    status = failed(status) ? status_within(status, "PROMPT") : run_turn(&turn);
    free(turn.params.prompt.ids);
    return status;
}

int session_close(struct session *session, struct status outcome) {
    int signal = session->runtime.signal;
    own_engine_close(&session->own);
    if (session->runtime.loop != NULL)
        runtime_close(&session->runtime);
    conversation_free(&session->conversation);
    printer_close(&session->reasoning, signal == 0);
    printer_close(&session->answer, signal == 0);
    if (signal != 0)
        return EXIT_SIGNAL_BASE + signal;
    return exit_code_for(failed(outcome) ? outcome : check_output(&session->answer));
}
