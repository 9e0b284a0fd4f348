/* The routes that generate. Each joins an inference to the engine and to its client. */
#include <inttypes.h>
#include <sys/random.h>
#include <time.h>

#include "base/alloc.h"
#include "coordinator/http/route.h"

struct lane {
    struct generation *generation;
    struct job *job; /* NULL once it has ended */
};

struct generation {
    struct inference inference;
    struct exchange *exchange;
    /* The engine's events only fill the inference. This acts on them, once a step, when the engine
     * can be called again. */
    struct event *settle;
    struct status failure;
    uint64_t number; /* of its first job */
    struct lane lanes[MAX_CHOICES];
};

static void cancel_lane(struct lane *lane) {
    if (lane->job != NULL)
        engine_cancel(lane->job);
    lane->job = NULL;
}

static void free_generation(struct generation *generation) {
    for (int32_t i = 0; i < MAX_CHOICES; i++)
        cancel_lane(&generation->lanes[i]);
    if (generation->settle != NULL)
        event_free(generation->settle);
    inference_free(&generation->inference);
    free(generation);
}

static void note_outcome(const struct generation *generation, const char *outcome) {
    const struct inference *inference = &generation->inference;
    buffer_printf(exchange_note(generation->exchange),
                  "request %" PRIu64 ", %d prompt tokens (%d cached), %d generated, %s",
                  generation->number, inference->request.prompt.count, inference->cached_tokens,
                  inference_generated_tokens(inference), outcome);
}

static void send_output(struct generation *generation) {
    exchange_send(generation->exchange, &generation->inference.out);
}

static void end_stream(struct generation *generation, const struct api_error *error) {
    if (error != NULL)
        generation->inference.dialect->fail(&generation->inference, error);
    send_output(generation);
    exchange_end(generation->exchange);
}

static void conclude(struct generation *generation) {
    struct inference *inference = &generation->inference;
    bool fails = failed(generation->failure);
    struct api_error error = {
        .status = generation->failure.code == STATUS_ABORTED ? HTTP_SERVUNAVAIL : HTTP_INTERNAL,
        .message = generation->failure.message};
    bool cut_off = inference->choices->finish == FINISH_LENGTH;
    note_outcome(generation, fails ? "failed" : cut_off ? "cut off" : "finished");
    if (inference->stream)
        end_stream(generation, fails ? &error : NULL);
    else if (fails)
        exchange_fail(generation->exchange, error);
    else
        exchange_reply_json(generation->exchange, HTTP_OK, &inference->out);
    free_generation(generation);
}

static void on_settle(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct generation *generation = context;
    struct inference *inference = &generation->inference;
    if (inference->open_choices == 0 || failed(generation->failure)) {
        conclude(generation);
        return;
    }
    for (int32_t i = 0; i < inference->choice_count; i++)
        if (inference->choices[i].finish != FINISH_NONE)
            cancel_lane(&generation->lanes[i]);
    if (inference->stream)
        send_output(generation);
}

static void on_reply(void *context, const struct reply_event *event) {
    struct lane *lane = context;
    struct generation *generation = lane->generation;
    int32_t index = (int32_t)(lane - generation->lanes);
    if (event->kind == REPLY_END || event->kind == REPLY_ERROR)
        lane->job = NULL;
    if (generation->failure.code != STATUS_OK ||
        generation->inference.choices[index].finish != FINISH_NONE)
        return;
    if (event->kind == REPLY_ERROR)
        generation->failure = *event->cause;
    else
        inference_take(&generation->inference, index, event);
    event_active(generation->settle, EV_TIMEOUT, 0);
}

static void on_departure(void *context) {
    struct generation *generation = context;
    note_outcome(generation, "cancelled");
    exchange_end(generation->exchange);
    free_generation(generation);
}

static void on_quiet(void *context) {
    struct generation *generation = context;
    if (generation->inference.open_choices > 0)
        generation->inference.dialect->keep_alive(&generation->inference);
    send_output(generation);
}

static struct status prepare(const struct route *route, const struct model *model,
                             struct fields *body, void **prepared) {
    struct generation *generation = allocate(1, sizeof *generation);
    struct inference *inference = &generation->inference;
    inference->dialect = route->dialect;
    inference->model = model;
    inference->created_s = time(NULL);
    INVARIANT(getrandom(&inference->id, sizeof inference->id, 0) == sizeof inference->id);
    struct status status = inference_read(inference, body);
    if (failed(status)) {
        free_generation(generation);
        return status;
    }
    inference_begin(inference);
    *prepared = generation;
    return status_ok();
}

/* Claude Code reads the two numbers, to decide how much of its history to drop. */
static void refuse_overflow(struct generation *generation, int32_t context) {
    const struct inference *inference = &generation->inference;
    struct status cause = status_error(STATUS_EXHAUSTED,
                                       "prompt is too long: %d tokens > %d maximum, since the "
                                       "context of %d must hold the reply as well",
                                       inference->request.prompt.count, context - 1, context);
    struct api_error error = {HTTP_BADREQUEST, cause.message, "context_length_exceeded",
                              inference->dialect->prompt_field};
    if (inference->stream && inference->dialect->refuses_overflow_in_stream) {
        buffer_append_text(exchange_note(generation->exchange), error.code);
        exchange_begin_stream(generation->exchange);
        end_stream(generation, &error);
    } else {
        exchange_fail(generation->exchange, error);
    }
}

/* Submits every choice, or else ends the exchange. */
static bool submit(struct engine *engine, struct generation *generation) {
    for (int32_t i = 0; i < generation->inference.choice_count; i++) {
        struct lane *lane = &generation->lanes[i];
        lane->generation = generation;
        struct status refusal;
        enum verdict verdict =
            engine_submit(engine, &generation->inference.choices[i].request,
                          (struct reply_listener){on_reply, lane}, &lane->job, &refusal);
        if (verdict == VERDICT_ADMITTED)
            continue;
        int status = verdict == VERDICT_QUEUE_FULL ? HTTP_TOO_MANY_REQUESTS : HTTP_SERVUNAVAIL;
        if (verdict == VERDICT_TOO_LONG)
            refuse_overflow(generation, engine_report(engine).context);
        else
            exchange_fail(generation->exchange,
                          (struct api_error){.status = status, .message = refusal.message});
        return false;
    }
    generation->number = engine_job_number(generation->lanes[0].job);
    return true;
}

static void answer(const struct api *api, struct exchange *exchange, void *prepared) {
    struct generation *generation = prepared;
    generation->exchange = exchange;
    if (!exchange_has_client(exchange)) {
        exchange_end(exchange);
        free_generation(generation);
        return;
    }
    if (!submit(api->engine, generation)) {
        free_generation(generation);
        return;
    }
    generation->settle = evtimer_new(api->loop, on_settle, generation);
    INVARIANT(generation->settle != NULL);
    exchange_listen(exchange, (struct exchange_listener){on_departure, on_quiet, generation});
    if (generation->inference.stream) {
        exchange_begin_stream(exchange);
        send_output(generation);
    }
}

const struct route COMPLETIONS_ROUTE = {"/v1/completions", prepare, answer, &COMPLETIONS_DIALECT};
const struct route CHAT_ROUTE = {"/v1/chat/completions", prepare, answer, &CHAT_DIALECT};
const struct route MESSAGES_ROUTE = {"/v1/messages", prepare, answer, &MESSAGES_DIALECT};
const struct route RESPONSES_ROUTE = {"/v1/responses", prepare, answer, &RESPONSES_DIALECT};
