/* Each generating route joins a request's sequences to the engine, and its reply to the client. */
#include <inttypes.h>
#include <sys/random.h>
#include <time.h>

#include "base/alloc.h"
#include "coordinator/api/constraint_fields.h"
#include "coordinator/http/grammar_task.h"
#include "coordinator/http/route.h"
#include "coordinator/text/grammar/grammar.h"

/* Requests up to this size are admitted whatever the budget. The limit on connections bounds them.
 */
enum { SMALL_REQUEST_BYTES = 64 << 10 };

struct open_sequence {
    struct open_request *open;
    struct open_sequence *job; /* NULL once it has ended */
};

struct open_request {
    struct api_request request;
    const struct api *api;
    struct exchange *exchange;
    /* The engine's events only fill the request. This acts on them, once a step, when the engine
     * can be called again. */
    struct event *settle;
    struct status failure;
    bool overflows; /* The failure is that a held prompt turned out not to fit the context. */
    bool stuck;     /* The failure is the constraint's, so asking again would not help. */
    size_t request_bytes;
    uint64_t number; /* of its first sequence */
    struct open_sequence sequences[MAX_CHOICES];
};

static void cancel_sequence(struct open_sequence *sequence) {
    if (sequence->job != NULL)
        engine_cancel(sequence->job);
    sequence->job = NULL;
}

static void free_request(struct open_request *open) {
    for (int32_t i = 0; i < MAX_CHOICES; i++)
        cancel_sequence(&open->sequences[i]);
    if (open->settle != NULL)
        event_free(open->settle);
    api_request_free(&open->request);
    free(open);
}

static void note_outcome(const struct open_request *open, const char *outcome) {
    const struct api_request *request = &open->request;
    buffer_printf(exchange_note(open->exchange),
                  "request %" PRIu64 ", %d prompt tokens (%d cached), %d generated, %s",
                  open->number, request->prompt_tokens, request->cached_tokens,
                  api_request_generated_tokens(request), outcome);
}

static void send_output(struct open_request *open) {
    exchange_send(open->exchange, &open->request.out);
    exchange_charge(open->exchange, open->request_bytes + api_reply_bytes(&open->request));
}

static void end_stream(struct open_request *open, const struct api_error *error) {
    if (error != NULL)
        open->request.dialect->fail(&open->request, error);
    send_output(open);
    exchange_end(open->exchange);
}

/* Claude Code reads the two numbers, to decide how much of its history to drop. */
static struct status describe_overflow(const struct open_request *open, int32_t prompt_tokens) {
    int32_t context = engine_report(open->api->engine).context;
    return status_error(STATUS_EXHAUSTED,
                        "prompt is too long: %d tokens > %d maximum, since the context of %d must "
                        "hold the reply as well",
                        prompt_tokens, context - 1, context);
}

static struct api_error overflow_error(const struct open_request *open, const char *message) {
    return (struct api_error){HTTP_BADREQUEST, message, "context_length_exceeded",
                              open->request.dialect->prompt_field};
}

static void conclude(struct open_request *open) {
    struct api_request *request = &open->request;
    bool fails = failed(open->failure);
    struct api_error error = {.status = open->failure.code == STATUS_ABORTED ? HTTP_SERVUNAVAIL
                                                                             : HTTP_INTERNAL,
                              .message = open->failure.message};
    if (open->overflows)
        error = overflow_error(open, open->failure.message);
    if (open->stuck)
        error =
            (struct api_error){HTTP_BADREQUEST, open->failure.message,
                               .param = request->format_field ? request->format_field : "tools"};
    bool cut_off = request->choices->finish == FINISH_LENGTH;
    note_outcome(open, fails ? "failed" : cut_off ? "cut off" : "finished");
    if (request->stream)
        end_stream(open, fails ? &error : NULL);
    else if (fails)
        exchange_fail(open->exchange, error);
    else
        exchange_reply_json(open->exchange, HTTP_OK, &request->out);
    free_request(open);
}

/* A stream's last events have been written, and nothing can follow them. */
static void charge_reply(struct open_request *open) {
    const struct api_request *request = &open->request;
    size_t reply_bytes = api_reply_bytes(request);
    bool fits = exchange_charge(open->exchange, open->request_bytes + reply_bytes);
    bool is_ending = failed(open->failure) || (request->stream && request->open_choices == 0);
    if (!fits && !is_ending && reply_bytes > SMALL_REPLY_BYTES)
        open->failure = status_error(STATUS_ABORTED, "%s", OVER_BUDGET.message);
}

static void on_settle(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct open_request *open = context;
    struct api_request *request = &open->request;
    charge_reply(open);
    if (request->open_choices == 0 || failed(open->failure)) {
        conclude(open);
        return;
    }
    for (int32_t i = 0; i < request->choice_count; i++)
        if (request->choices[i].finish != FINISH_NONE)
            cancel_sequence(&open->sequences[i]);
    if (request->stream)
        send_output(open);
}

static void on_reply(void *context, const struct reply_event *event) {
    struct open_sequence *sequence = context;
    struct open_request *open = sequence->open;
    int32_t index = (int32_t)(sequence - open->sequences);
    if (event->kind == REPLY_END || event->kind == REPLY_ERROR)
        sequence->job = NULL;
    if (open->failure.code != STATUS_OK || open->request.choices[index].finish != FINISH_NONE)
        return;
    open->overflows = event->too_long;
    open->stuck = event->stuck;
    if (event->too_long)
        open->failure = describe_overflow(open, open->request.choices[index].params.prompt.count);
    else if (event->kind == REPLY_ERROR)
        open->failure = *event->cause;
    else
        api_request_take(&open->request, index, event);
    event_active(open->settle, EV_TIMEOUT, 0);
}

static void on_departure(void *context) {
    struct open_request *open = context;
    note_outcome(open, "cancelled");
    exchange_end(open->exchange);
    free_request(open);
}

static void on_quiet(void *context) {
    struct open_request *open = context;
    if (open->request.open_choices > 0)
        open->request.dialect->keep_alive(&open->request);
    send_output(open);
}

static struct status prepare(const struct route *route, const struct model *model,
                             struct fields *body, void **prepared) {
    struct open_request *open = allocate(1, sizeof *open);
    struct api_request *request = &open->request;
    request->dialect = route->dialect;
    request->model = model;
    request->created_s = time(NULL);
    INVARIANT(getrandom(&request->id, sizeof request->id, 0) == sizeof request->id);
    struct status status = api_request_read(request, body);
    if (failed(status)) {
        free_request(open);
        return status;
    }
    api_request_begin(request);
    open->request_bytes = api_request_bytes(request);
    *prepared = open;
    return status_ok();
}

static void refuse_overflow(struct open_request *open, struct status cause) {
    const struct api_request *request = &open->request;
    struct api_error error = overflow_error(open, cause.message);
    if (request->stream && request->dialect->refuses_overflow_in_stream) {
        buffer_append_text(exchange_note(open->exchange), error.code);
        exchange_begin_stream(open->exchange);
        end_stream(open, &error);
    } else {
        exchange_fail(open->exchange, error);
    }
}

/* Submits every choice, or else ends the exchange. */
static bool submit(struct engine *engine, struct open_request *open) {
    for (int32_t i = 0; i < open->request.choice_count; i++) {
        struct open_sequence *sequence = &open->sequences[i];
        sequence->open = open;
        struct status refusal;
        enum verdict verdict =
            engine_submit(engine, &open->request.choices[i].params,
                          (struct reply_listener){on_reply, sequence}, &sequence->job, &refusal);
        if (verdict == VERDICT_ADMITTED)
            continue;
        int status = verdict == VERDICT_QUEUE_FULL ? HTTP_TOO_MANY_REQUESTS : HTTP_SERVUNAVAIL;
        if (verdict == VERDICT_TOO_LONG)
            refuse_overflow(open,
                            describe_overflow(open, open->request.choices[i].params.prompt.count));
        else
            exchange_fail(open->exchange,
                          (struct api_error){.status = status, .message = refusal.message});
        return false;
    }
    open->number = engine_sequence_number(open->sequences[0].job);
    return true;
}

/* Returns whether the request fits the budget. If not, the exchange has ended. */
static bool charge_request(struct open_request *open) {
    size_t bytes = open->request_bytes + api_reply_bytes(&open->request);
    if (!exchange_charge(open->exchange, bytes) && bytes > SMALL_REQUEST_BYTES) {
        exchange_fail(open->exchange, OVER_BUDGET);
        return false;
    }
    return true;
}

static void begin_reply(void *context, const struct api_error *refusal) {
    struct open_request *open = context;
    const struct api *api = open->api;
    struct exchange *exchange = open->exchange;
    if (refusal != NULL) {
        exchange_fail(exchange, *refusal);
        free_request(open);
        return;
    }
    if (!exchange_has_client(exchange)) {
        exchange_end(exchange);
        free_request(open);
        return;
    }
    open->request_bytes += grammar_bytes(open->request.grammar);
    if (!charge_request(open) || !submit(api->engine, open)) {
        free_request(open);
        return;
    }
    open->settle = evtimer_new(api->loop, on_settle, open);
    INVARIANT(open->settle != NULL);
    exchange_listen(exchange, (struct exchange_listener){on_departure, on_quiet, open});
    if (open->request.stream) {
        exchange_begin_stream(exchange);
        send_output(open);
    }
}

static void abandon_grammar(void *context) {
    struct open_request *open = context;
    background_withdraw(open->api->grammar_thread, open);
}

static bool has_cut_prompt(const struct api_request *request) {
    for (int32_t i = 0; i < request->prompt_count; i++)
        if (request->prompts[i].cut)
            return true;
    return false;
}

/* Returns whether the request may go on. If not, the exchange has ended. */
static bool admit(struct open_request *open) {
    if (has_cut_prompt(&open->request)) {
        refuse_overflow(open, status_error(STATUS_EXHAUSTED,
                                           "prompt is too long: it has over twice as many tokens "
                                           "as the context of %d",
                                           engine_report(open->api->engine).context));
        return false;
    }
    return charge_request(open);
}

static void answer(const struct api *api, struct exchange *exchange, void *prepared) {
    struct open_request *open = prepared;
    open->api = api;
    open->exchange = exchange;
    if (!admit(open)) {
        free_request(open);
        return;
    }
    exchange_listen(exchange, (struct exchange_listener){.left = abandon_grammar, .context = open});
    if (needs_grammar(&open->request) && exchange_has_client(exchange))
        compile_on_thread(api->grammar_thread, &open->request, begin_reply, open);
    else
        begin_reply(open, NULL);
}

const struct route COMPLETIONS_ROUTE = {.path = "/v1/completions",
                                        .prepare = prepare,
                                        .answer = answer,
                                        .generates = true,
                                        .dialect = &COMPLETIONS_DIALECT};
const struct route CHAT_ROUTE = {.path = "/v1/chat/completions",
                                 .prepare = prepare,
                                 .answer = answer,
                                 .generates = true,
                                 .dialect = &CHAT_DIALECT};
const struct route MESSAGES_ROUTE = {.path = "/v1/messages",
                                     .prepare = prepare,
                                     .answer = answer,
                                     .generates = true,
                                     .dialect = &MESSAGES_DIALECT};
const struct route RESPONSES_ROUTE = {.path = "/v1/responses",
                                      .prepare = prepare,
                                      .answer = answer,
                                      .generates = true,
                                      .dialect = &RESPONSES_DIALECT};
