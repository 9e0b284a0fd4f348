#include "coordinator/ops/eval/evaluation.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/version.h"
#include "coordinator/ops/spelling.h"

/* Fitting the context. It is checked against the flags first, and again once the group has planned
 * its memory. */

static int32_t most_context(const struct evaluation *self) {
    return self->config.context != CONTEXT_AUTOMATIC ? self->config.context
                                                     : self->model->shape.max_positions;
}

static int32_t window_within(const struct evaluation *self, int32_t context) {
    if (self->options.compare_path != NULL)
        return self->saved.subject.window;
    return MIN(self->options.window != WINDOW_AUTOMATIC ? self->options.window : context,
               self->passage.tokens.count);
}

static int32_t check_tokens_within(const struct evaluation *self, int32_t context) {
    int32_t asked = self->options.check_tokens;
    return MIN(asked != CHECK_AUTOMATIC ? asked : default_check_tokens(&self->model->shape),
               context);
}

static struct status check_context(const struct evaluation *self, int32_t context) {
    const struct eval_options *options = &self->options;
    int32_t window = window_within(self, context);
    if (context <= lead_tokens(&self->passage))
        return status_error(STATUS_INVALID, "a context of %d leaves no token to score", context);
    if (window > context && options->compare_path != NULL)
        return status_error(STATUS_EXHAUSTED,
                            "--compare %.200s: its windows have %d tokens, and the context here "
                            "has %d; save it again with --window %d",
                            options->compare_path, window, context, context);
    if (window > context)
        return status_error(STATUS_EXHAUSTED, "--window %d is past the context of %d",
                            options->window, context);
    for (int32_t i = 0; i < options->needle_lengths.count; i++)
        if (options->needle_lengths.items[i] > context)
            return status_error(STATUS_EXHAUSTED, "--needle %d is past the context of %d",
                                options->needle_lengths.items[i], context);
    return status_ok();
}

/* Preparing. */

static struct status read_saved_run(struct evaluation *self) {
    const struct run_subject *saved = &self->saved.subject;
    int32_t window = self->options.window;
    TRY(saved_run_read(self->options.compare_path, &self->saved));
    TRY(check_same_subject(saved, &self->run.subject));
    if (saved->window <= lead_tokens(&self->passage) ||
        (window != WINDOW_AUTOMATIC && MIN(window, self->passage.tokens.count) != saved->window))
        return status_error(STATUS_INVALID, "its windows have %d tokens; leave out --window",
                            saved->window);
    return status_ok();
}

static struct status prepare_text(struct evaluation *self, const struct buffer *text) {
    const struct eval_options *options = &self->options;
    int32_t count = scored_tokens(&self->passage);
    if (count < 1)
        return status_error(STATUS_INVALID,
                            "--text %.200s: it has one token, which cannot be scored without the "
                            "prefix",
                            options->text_path);
    self->run.subject = subject_of(text, &self->passage, self->model->tokenizer);
    if (options->compare_path != NULL)
        TRY(status_within(read_saved_run(self), "--compare %s", options->compare_path));
    if (options->save_path != NULL)
        TRY(status_within(saved_run_try_path(options->save_path, count), "--save"));
    return status_ok();
}

static struct status prepare_needles(struct evaluation *self) {
    const struct number_list *lengths = &self->options.needle_lengths;
    const struct number_list *depths = &self->options.needle_depths;
    for (int32_t i = 0; i < lengths->count; i++)
        for (int32_t j = 0; j < depths->count; j++)
            TRY(status_within(needle_create(self->model->tokenizer, lengths->items[i],
                                            depths->items[j], &self->needles[self->needle_count++]),
                              "--needle %d", lengths->items[i]));
    return status_ok();
}

struct status evaluation_prepare(struct evaluation *evaluation, const struct buffer *text) {
    const struct eval_options *options = &evaluation->options;
    int32_t context = most_context(evaluation);
    TRY(passage_encode(evaluation->model->tokenizer, text, !options->no_prefix,
                       &evaluation->passage));
    if (options->text_path != NULL)
        TRY(prepare_text(evaluation, text));
    TRY(check_context(evaluation, context));
    if (options->check_tokens != CHECK_NONE)
        bring_overlap_within(check_tokens_within(evaluation, context), &evaluation->config);
    return prepare_needles(evaluation);
}

/* Running. */

static void note_origin(struct evaluation *self, const struct membership *group) {
    struct run_origin *origin = &self->run.origin;
    const struct precision *precision = &self->config.precision;
#define SET_TEXT(field, text) snprintf(origin->field, sizeof origin->field, "%s", text)
    SET_TEXT(model, self->model->name);
    SET_TEXT(device, group->members[0].hello.device_name);
    SET_TEXT(version, LOCKSTEP_VERSION);
    SET_TEXT(commit, lockstep_commit());
    SET_TEXT(dense, precision_word(precision, SETTING_DENSE));
    SET_TEXT(kv_cache, precision_word(precision, SETTING_KV_CACHE));
    SET_TEXT(activations, precision_word(precision, SETTING_ACTIVATIONS));
#undef SET_TEXT
    origin->ranks = group->count;
}

static struct status score_text(struct evaluation *self, struct driver *driver, int32_t context) {
    struct scored_run *run = &self->run;
    run->subject.window = window_within(self, context);
    int32_t count = run->subject.scored_tokens;
    int32_t stride = run->subject.window - lead_tokens(&self->passage);
    run->scores = allocate((size_t)count, sizeof *run->scores);
    self->windows = howmany(count, stride);
    if (self->windows > 1)
        log_line("the text's %d tokens do not fit one window of %d, so they are scored in %d",
                 count, run->subject.window, self->windows);
    for (int32_t number = 0; number < self->windows; number++) {
        struct slice window = {number * stride, MIN(stride, count - number * stride)};
        log_line("scoring tokens %d to %d of %d", window.first + 1, window.first + window.count,
                 count);
        TRY(driver_score(driver, &self->passage, window, run->scores + window.first));
    }
    self->is_scored = true;
    return status_ok();
}

/* If the text's first window is long enough, the check is of the very scores that are reported. */
static struct status check_layouts(struct evaluation *self, struct driver *driver,
                                   int32_t context) {
    struct layout_check *check = &self->check;
    int32_t length = check_tokens_within(self, context);
    check->passage = passage_resized(&self->passage, self->model->tokenizer, length);
    if (self->is_scored && self->run.subject.window >= length)
        return layout_check_run(driver, &self->config, self->run.scores, check);

    struct slice window = {0, scored_tokens(&check->passage)};
    struct token_score *expected = allocate((size_t)window.count, sizeof *expected);
    log_line("scoring the check's %d tokens in the usual steps", length);
    struct status status = driver_score(driver, &check->passage, window, expected);
    if (!failed(status))
        status = layout_check_run(driver, &self->config, expected, check);
    free(expected);
    return status;
}

static struct status ask_needles(struct evaluation *self, struct driver *driver) {
    for (; self->needles_asked < self->needle_count; self->needles_asked++) {
        struct needle *needle = &self->needles[self->needles_asked];
        log_line("needle %d of %d: %d tokens, at a depth of %d%%", self->needles_asked + 1,
                 self->needle_count, needle->length, needle->depth);
        TRY(driver_answer(driver, needle->prompt, NEEDLE_REPLY_TOKENS, &needle->reply));
    }
    return status_ok();
}

static struct status run_parts(struct evaluation *self, struct driver *driver) {
    TRY(own_engine_start(&driver->own, driver->loop, self->model, &self->config));
    struct engine_report report = engine_report(driver->own.engine);
    note_origin(self, report.group);
    TRY(check_context(self, report.context));
    if (self->options.text_path != NULL)
        TRY(score_text(self, driver, report.context));
    if (self->options.check_tokens != CHECK_NONE)
        TRY(check_layouts(self, driver, report.context));
    return ask_needles(self, driver);
}

static void sum_up_scores(struct evaluation *self) {
    int32_t count = self->run.subject.scored_tokens;
    self->nll = mean_nll(self->run.scores, count);
    if (self->options.compare_path == NULL)
        return;
    self->saved_nll = mean_nll(self->saved.scores, count);
    self->divergence = measure_divergence(self->saved.scores, self->run.scores, count);
}

struct status evaluation_run(struct evaluation *evaluation, struct command_loop loop) {
    struct driver driver = {.loop = loop};
    struct status status = run_parts(evaluation, &driver);
    own_engine_close(&driver.own);
    if (evaluation->is_scored)
        sum_up_scores(evaluation);
    evaluation->is_finished = !failed(status);
    return status;
}

struct status evaluation_save(const struct evaluation *evaluation) {
    const char *path = evaluation->options.save_path;
    if (path == NULL || !evaluation->is_scored)
        return status_ok();
    TRY(status_within(saved_run_write(path, &evaluation->run), "--save"));
    log_line("saved the run in %s", path);
    return status_ok();
}

void evaluation_free(struct evaluation *evaluation) {
    passage_free(&evaluation->passage);
    passage_free(&evaluation->check.passage);
    free(evaluation->run.scores);
    free(evaluation->saved.scores);
    for (int32_t i = 0; i < evaluation->needle_count; i++)
        needle_free(&evaluation->needles[i]);
}
