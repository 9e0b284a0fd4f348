/* POST /v1/completions. Events gather in one choice: a stream sends it after every token, and a
 * plain reply once, so the two cannot differ. */
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "coordinator/http/completion_request.h"
#include "coordinator/http/json_text.h"
#include "coordinator/http/route.h"
#include "proto/alloc.h"

/* What has not been sent yet. All but `text` are the insides of JSON arrays. */
struct choice {
    struct buffer text, token_ids, tokens, logprobs, offsets;
};

struct completion {
    const struct model *model;
    struct request request;
    struct completion_form form;
    struct exchange *exchange;
    struct job *job;
    struct choice choice;
    struct utf8_decoder echo;
    int32_t echoed, generated;
    uint64_t id;
    int64_t created_s;
};

static void clear_choice(struct choice *choice) {
    buffer_free(&choice->text);
    buffer_free(&choice->token_ids);
    buffer_free(&choice->tokens);
    buffer_free(&choice->logprobs);
    buffer_free(&choice->offsets);
}

static void free_completion(struct completion *completion) {
    clear_choice(&completion->choice);
    free(completion->request.prompt.ids);
    free(completion);
}

static void add_logprob(struct completion *completion, int32_t id, const float *logprob,
                        int64_t offset) {
    struct choice *choice = &completion->choice;
    if (!completion->form.logprobs)
        return;
    struct token token = model_token(completion->model, id);
    put_string(next_item(&choice->tokens), token.bytes, token.length);
    buffer_printf(next_item(&choice->offsets), "%" PRId64, offset);
    if (logprob != NULL)
        put_float(next_item(&choice->logprobs), *logprob);
    else
        buffer_printf(next_item(&choice->logprobs), "null");
}

static void echo_next_token(struct completion *completion, const float *logprob) {
    const struct token_list *prompt = &completion->request.prompt;
    int32_t id = prompt->ids[completion->echoed++];
    struct token token = model_token(completion->model, id);
    add_logprob(completion, id, logprob, completion->echo.characters);
    utf8_push(&completion->echo, token.bytes, token.length, &completion->choice.text);
    if (completion->echoed == prompt->count)
        utf8_finish(&completion->echo, &completion->choice.text);
}

static void put_list(struct buffer *out, const char *opening, const struct buffer *items) {
    buffer_printf(out, "%s[", opening);
    buffer_append(out, items->bytes, items->length);
    buffer_printf(out, "]");
}

static void put_choice(struct buffer *out, struct completion *completion,
                       enum finish_reason finish) {
    static const char *const reasons[] = {
        [FINISH_NONE] = "null", [FINISH_STOP] = "\"stop\"", [FINISH_LENGTH] = "\"length\""};
    struct choice *choice = &completion->choice;
    buffer_printf(out, "{\"index\":0,\"text\":");
    put_string(out, choice->text.bytes, choice->text.length);
    if (completion->form.logprobs) {
        put_list(out, ",\"logprobs\":{\"tokens\":", &choice->tokens);
        put_list(out, ",\"token_logprobs\":", &choice->logprobs);
        put_list(out, ",\"text_offset\":", &choice->offsets);
        buffer_printf(out, ",\"top_logprobs\":null}");
    } else {
        buffer_printf(out, ",\"logprobs\":null");
    }
    if (completion->form.token_ids)
        put_list(out, ",\"token_ids\":", &choice->token_ids);
    buffer_printf(out, ",\"finish_reason\":%s}", reasons[finish]);
    clear_choice(choice);
}

/* `finish` is NULL for an object without a choice. */
static struct buffer reply_object(struct completion *completion, const enum finish_reason *finish,
                                  bool with_usage) {
    struct buffer out = {0};
    buffer_printf(&out,
                  "{\"id\":\"cmpl-%016" PRIx64 "\",\"object\":\"text_completion\","
                  "\"created\":%" PRId64 ",\"model\":",
                  completion->id, completion->created_s);
    put_string(&out, completion->model->name, strlen(completion->model->name));
    buffer_printf(&out, ",\"choices\":[");
    if (finish != NULL)
        put_choice(&out, completion, *finish);
    int32_t prompt = completion->request.prompt.count, generated = completion->generated;
    if (with_usage)
        buffer_printf(&out,
                      "],\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,"
                      "\"total_tokens\":%d,\"prompt_tokens_details\":{\"cached_tokens\":0}}}",
                      prompt, generated, prompt + generated);
    else
        buffer_printf(&out, "],\"usage\":null}");
    return out;
}

static void take_token(struct completion *completion, const struct reply_event *event) {
    completion->generated++;
    buffer_append(&completion->choice.text, event->text->bytes, event->text->length);
    buffer_printf(next_item(&completion->choice.token_ids), "%d", event->token);
    add_logprob(completion, event->token, &event->logprob,
                completion->echo.characters + event->text_offset);
    /* The last token goes out with the end of the reply. */
    if (completion->form.stream && event->finish == FINISH_NONE) {
        struct buffer chunk = reply_object(completion, &event->finish, false);
        exchange_send_event(completion->exchange, &chunk);
    }
}

static void send_end(struct completion *completion, enum finish_reason finish) {
    struct exchange *exchange = completion->exchange;
    struct buffer out = reply_object(completion, &finish, !completion->form.stream);
    if (!completion->form.stream) {
        exchange_reply_json(exchange, HTTP_OK, &out);
        return;
    }
    exchange_send_event(exchange, &out);
    if (completion->form.include_usage) {
        out = reply_object(completion, NULL, true);
        exchange_send_event(exchange, &out);
    }
    buffer_printf(&out, "[DONE]");
    exchange_send_event(exchange, &out);
    exchange_end(exchange);
}

static void on_reply(void *context, const struct reply_event *event) {
    struct completion *completion = context;
    switch (event->kind) {
    case REPLY_SCORE:
        echo_next_token(completion, &event->logprob);
        return;
    case REPLY_TOKEN:
        take_token(completion, event);
        return;
    case REPLY_END:
        send_end(completion, event->finish);
        break;
    case REPLY_ERROR: {
        int status = event->cause->code == STATUS_ABORTED ? HTTP_SERVUNAVAIL : HTTP_INTERNAL;
        exchange_fail(completion->exchange,
                      (struct api_error){.status = status, .message = event->cause->message});
        break;
    }
    }
    free_completion(completion);
}

static void on_departure(void *context) {
    struct completion *completion = context;
    if (completion->job != NULL)
        engine_cancel(completion->job);
    exchange_end(completion->exchange);
    free_completion(completion);
}

static struct status prepare(const struct model *model, struct fields *body, void **prepared) {
    struct completion *completion = allocate(1, sizeof *completion);
    completion->model = model;
    struct request *request = &completion->request;
    struct status status = read_completion_request(model, body, request, &completion->form);
    if (failed(status)) {
        free_completion(completion);
        return status;
    }
    INVARIANT(getrandom(&completion->id, sizeof completion->id, 0) == sizeof completion->id);
    completion->created_s = time(NULL);
    /* A prompt that is scored is echoed as its scores arrive. Its first token has none. */
    int32_t unscored = request->score_prompt ? 1 : request->prompt.count;
    while (completion->form.echo && completion->echoed < unscored)
        echo_next_token(completion, NULL);
    *prepared = completion;
    return status_ok();
}

static struct api_error refusal_error(enum verdict verdict, const char *message) {
    if (verdict == VERDICT_TOO_LONG)
        return (struct api_error){HTTP_BADREQUEST, message, "context_length_exceeded", "prompt"};
    int status = verdict == VERDICT_QUEUE_FULL ? HTTP_TOO_MANY_REQUESTS : HTTP_SERVUNAVAIL;
    return (struct api_error){.status = status, .message = message};
}

static void answer(const struct api *api, struct exchange *exchange, void *prepared) {
    struct completion *completion = prepared;
    completion->exchange = exchange;
    if (!exchange_has_client(exchange)) {
        on_departure(completion);
        return;
    }
    struct status refusal;
    struct reply_listener listener = {on_reply, completion};
    enum verdict verdict =
        engine_submit(api->engine, &completion->request, listener, &completion->job, &refusal);
    if (verdict != VERDICT_ADMITTED) {
        exchange_fail(exchange, refusal_error(verdict, refusal.message));
        free_completion(completion);
        return;
    }
    exchange_on_departure(exchange, on_departure, completion);
    if (completion->form.stream)
        exchange_begin_stream(exchange);
}

const struct route COMPLETIONS_ROUTE = {"/v1/completions", prepare, answer};
