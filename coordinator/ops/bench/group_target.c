#include "coordinator/ops/bench/group_target.h"

#include <stdio.h>

#include "base/alloc.h"
#include "coordinator/text/chat/chat_format.h"
#include "proto/model/real_shape.h"

struct group_target {
    struct bench_target base;
    struct command_loop loop;
    const struct model *model;
    struct own_engine own;

    /* These are of the burst that is under way. */
    struct completion end;
    struct burst *burst;
    int32_t open_streams;
};

struct stream {
    struct group_target *target;
    int32_t number;
    struct sequence_params params;
    struct open_sequence *sequence; /* NULL once the reply has ended */
};

static struct status encode(struct bench_target *target, const char *text, enum text_form form,
                            struct token_list *tokens) {
    const struct tokenizer *tokenizer = ((struct group_target *)target)->model->tokenizer;
    if (form == TEXT_PLAIN || !has_chat_markers(tokenizer))
        return tokenizer_encode(tokenizer, text, strlen(text), ADDED_TOKENS_AS_TEXT, tokens);
    struct conversation conversation = {0};
    struct prompt_images images = {0};
    buffer_append_text(&add_message(&conversation, ROLE_USER)->content, text);
    struct status status =
        encode_conversation(tokenizer, &conversation, tokens, &images, &(int32_t){0});
    free(images.items);
    conversation_free(&conversation);
    return status;
}

static void on_reply(void *context, const struct reply_event *event) {
    struct stream *stream = context;
    struct group_target *self = stream->target;
    if (event->kind == REPLY_TOKEN) {
        burst_note_token(self->burst, stream->number);
        return;
    }
    stream->sequence = NULL;
    self->burst->cached_tokens += event->cached_tokens;
    if (event->kind == REPLY_ERROR)
        complete(&self->end, *event->cause);
    else if (--self->open_streams == 0)
        complete(&self->end, status_ok());
}

static struct status submit(struct group_target *self, int32_t number, struct stream *stream) {
    const struct burst *burst = self->burst;
    /* With one seed, random weights would give every stream much the same tokens and experts. */
    *stream = (struct stream){self, number,
                              .params = {.prompt = burst->prompts[number],
                                         .max_tokens = burst->reply_tokens,
                                         .temperature = self->model->temperature,
                                         .top_p = self->model->top_p,
                                         .has_seed = true,
                                         .seed = (uint64_t)burst->seed * MAX_STREAMS + number,
                                         .ignore_eos = true}};
    struct status refusal;
    enum verdict verdict =
        engine_submit(self->own.engine, &stream->params, (struct reply_listener){on_reply, stream},
                      &stream->sequence, &refusal);
    return verdict == VERDICT_ADMITTED ? status_ok() : refusal;
}

static struct status run(struct bench_target *target, struct burst *burst) {
    struct group_target *self = (struct group_target *)target;
    struct stream *streams = allocate(burst->streams, sizeof *streams);
    self->burst = burst;
    self->open_streams = burst->streams;
    self->end = (struct completion){.loop = self->loop};
    burst_note_sent(burst);
    struct status status = status_ok();
    for (int32_t i = 0; i < burst->streams && !failed(status); i++)
        status = submit(self, i, &streams[i]);
    if (!failed(status))
        status = await_completion(&self->end);
    for (int32_t i = 0; i < burst->streams; i++)
        if (streams[i].sequence != NULL)
            engine_cancel(streams[i].sequence);
    free(streams);
    return status;
}

/* Every decode step counts, but of a prompt's steps only the longest. */
static void on_profile(void *context, int32_t rank, const struct step_profile *profile) {
    struct profiled_steps *profiles = context;
    struct profiled_steps *steps = &profiles[profile->has_prefill ? STEP_PROMPT : STEP_DECODE];
    struct step_profile *sum = &steps->sums[rank];
    if (profile->has_prefill && profile->rows > sum->rows) {
        *sum = *profile;
        steps->steps[rank] = 1;
    } else if (!profile->has_prefill && profile->rows > 0) {
        steps->steps[rank]++;
        sum->rows += profile->rows;
        sum->elapsed_us += profile->elapsed_us;
        for (int32_t kind = 0; kind < WORK_KINDS; kind++) {
            sum->work[kind].launches += profile->work[kind].launches;
            sum->work[kind].us += profile->work[kind].us;
            sum->work[kind].received_bytes += profile->work[kind].received_bytes;
        }
    }
}

static struct status profile(struct bench_target *target, struct burst *burst,
                             struct profiled_steps profiles[STEP_KINDS]) {
    struct engine *engine = ((struct group_target *)target)->own.engine;
    engine_profile(engine, (struct profile_listener){on_profile, profiles});
    struct status status = run(target, burst);
    engine_profile(engine, (struct profile_listener){0});
    return status;
}

static struct status read_counters(struct bench_target *target, struct target_counters *counters) {
    struct engine_report report = engine_report(((struct group_target *)target)->own.engine);
    *counters = (struct target_counters){.steps = report.group->members[0].steps,
                                         .generated_tokens = report.counters.generated_tokens,
                                         .recoveries = report.counters.recoveries,
                                         .drafts_accepted = report.counters.steps.drafts_kept,
                                         .drafts_rejected = report.counters.steps.drafts_rejected,
                                         .ngram_drafts = report.counters.steps.ngram_drafts};
    return status_ok();
}

static void close_group(struct bench_target *target) {
    struct group_target *self = (struct group_target *)target;
    own_engine_close(&self->own);
    free(self);
}

static void describe(const struct group_target *self, const struct engine_config *config,
                     struct bench_subject *subject) {
    const struct model *model = self->model;
    struct engine_report report = engine_report(self->own.engine);
    const struct membership *group = report.group;
    enum device_kind device = group->members[0].hello.device;
    *subject = (struct bench_subject){.has_real_shape = shape_is_real(&model->shape),
                                      .context = report.context,
                                      .ranks = group->count,
                                      .ranks_wanted = config->ranks,
                                      .has_random_weights = model->has_random_weights,
                                      .layers = model->shape.layers,
                                      .vocabulary = model->shape.vocabulary,
                                      .chunk = config->chunk,
                                      .drafts = config->drafts,
                                      .precision = config->precision,
                                      .device = device,
                                      .bulk_transport = bulk_transport_kind(device),
                                      .oneshot_transport =
                                          oneshot_transport_kind(&group->config.assignment)};
    snprintf(subject->model, sizeof subject->model, "%s", model->name);
    for (int32_t rank = 0; rank < group->count; rank++) {
        memcpy(subject->workers[rank].host, group->members[rank].hello.host, NAME_BYTES);
        memcpy(subject->workers[rank].device, group->members[rank].hello.device_name, NAME_BYTES);
    }
}

struct status group_target_open(struct command_loop loop, const struct model *model,
                                const struct engine_config *config, struct bench_target **target) {
    struct group_target *self = allocate(1, sizeof *self);
    *self = (struct group_target){.base = {.encode = model->tokenizer != NULL ? encode : NULL,
                                           .run = run,
                                           .profile = profile,
                                           .read_counters = read_counters,
                                           .close = close_group},
                                  .loop = loop,
                                  .model = model};
    *target = &self->base;
    TRY(own_engine_start(&self->own, loop, model, config));
    describe(self, config, &self->base.subject);
    return status_ok();
}
