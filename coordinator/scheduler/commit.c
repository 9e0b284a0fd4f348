/* Applies a step's result to its sequences, and lists the events for their owners. */
#include <math.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/scheduler/admission.h"
#include "coordinator/scheduler/caching.h"

static void append(struct sequence *sequence, int32_t token) {
    if (sequence->count == sequence->capacity) {
        sequence->capacity += sequence->capacity / 8 + PAGE_TOKENS;
        sequence->text = reallocate(sequence->text, (size_t)sequence->capacity, sizeof token);
    }
    sequence->text[sequence->count++] = token;
    sequence->decoding = true;
}

/* Takes the output that predicts `event.position`. A sequence that prefills its own text again,
 * after a preemption, gets outputs that it has had before, and those are dropped. Every sampled
 * token enters the text here, so this is where a constraint on the reply would check it. */
static void take_output(struct scheduler *scheduler, struct sequence *sequence,
                        struct sequence_event event) {
    if (event.position < sequence->spec.prompt_count && event.position > sequence->scored) {
        event.kind = SEQUENCE_SCORE;
        event.token = sequence->text[event.position];
        sequence->scored = event.position;
    } else if (event.position == sequence->count && sequence->spec.max_tokens > 0) {
        event.kind = SEQUENCE_TOKEN;
    } else {
        return;
    }
    if (!isfinite(event.logprob)) {
        event.kind = SEQUENCE_BROKEN;
        sequence->unsound = true;
    } else if (event.kind == SEQUENCE_TOKEN) {
        append(sequence, event.token);
    }
    emit(scheduler, sequence, event);
}

/* `end` is the sequence's length after the segment. */
static void take_outputs(struct scheduler *scheduler, struct sequence *sequence,
                         const struct step_result *result, struct segment_result outcome,
                         int32_t end) {
    const struct sequence_spec *spec = &sequence->spec;
    for (int32_t i = 0; i < outcome.outputs && !sequence->ended; i++) {
        struct sequence_event event = {.position = end - outcome.outputs + 1 + i,
                                       .token = result->tokens[outcome.first_output + i],
                                       .logprob = result->logprobs[outcome.first_output + i]};
        if (spec->alternatives > 0)
            event.alternatives =
                &result->alternatives[outcome.first_alternative + i * spec->alternatives];
        take_output(scheduler, sequence, event);
    }
    if (end < spec->prompt_count)
        emit(scheduler, sequence, (struct sequence_event){SEQUENCE_PROGRESS, .position = end});
    else if (generated_count(sequence) == spec->max_tokens)
        emit(scheduler, sequence, (struct sequence_event){SEQUENCE_SPENT, .position = end});
}

static void commit_decode(struct scheduler *scheduler, struct sequence *sequence,
                          const struct step_result *result, struct segment_result outcome) {
    struct drafted drafted = outcome.drafted;
    if (sequence->ended)
        return;
    if (drafted.offered > 0)
        acceptance_note(drafted.copied ? &sequence->ngram_acceptance : &sequence->mtp_acceptance,
                        drafted.offered, drafted.kept);
    scheduler->counters.drafts_kept += (uint64_t)drafted.kept;
    scheduler->counters.drafts_rejected += (uint64_t)(drafted.offered - drafted.kept);
    scheduler->counters.ngram_drafts += (uint64_t)(drafted.copied ? drafted.offered : 0);
    take_outputs(scheduler, sequence, result, outcome, sequence->length + outcome.outputs);
    sequence->length = sequence->count - 1;
}

static void commit_prefill(struct scheduler *scheduler, struct sequence *sequence,
                           const struct step_result *result, struct segment_result outcome,
                           int32_t rows) {
    int32_t end = sequence->length + rows;
    scheduler->counters.replayed_tokens +=
        (uint64_t)MAX(MIN(end, sequence->furthest) - sequence->length, 0);
    sequence->length = end;
    take_outputs(scheduler, sequence, result, outcome, end);
}

static void commit_segment(struct scheduler *scheduler, struct sequence *sequence,
                           const struct segment *segment, struct result_reader *reader) {
    struct segment_result outcome = read_segment_result(reader, segment);
    bool prefills = !sequence->decoding;
    int32_t stop = prefills ? prefill_stop(scheduler, sequence) : 0;
    bool at_mark = stop < sequence->count;
    if (prefills)
        commit_prefill(scheduler, sequence, reader->result, outcome, segment->rows);
    else
        commit_decode(scheduler, sequence, reader->result, outcome);
    if (sequence->length > sequence->furthest) {
        scheduler->may_admit |= is_suspect(sequence);
        sequence->furthest = sequence->length;
        sequence->crashes = sequence->crashes_alone = 0;
    }
    sequence->rows_in_flight -= segment->rows;
    if (prefills && sequence->length == stop)
        save_snapshot(scheduler, sequence, at_mark);
    if (sequence->released && sequence->rows_in_flight == 0)
        retire(scheduler, sequence);
}

/* A step with prefill rows teaches the pacer, and a decode step gives the price of its width. */
static void learn_price(struct scheduler *scheduler, const struct planned_step *step,
                        const struct step_result *result) {
    if (step->plan.segment_count == 0)
        return;
    if (step->decode_segments < step->plan.segment_count) {
        pacer_note(&scheduler->pacer, step->prefill_work, (int64_t)result->elapsed_us,
                   step->decode_segments > 0);
        return;
    }
    int32_t rows = step->decode_segments;
    for (int32_t i = 0; i < result->drafted_count; i++)
        rows += result->drafted[i].offered;
    decode_prices_note(&scheduler->config.prices, rows, (double)result->elapsed_us);
}

void scheduler_commit(struct scheduler *scheduler, const struct step_result *result) {
    INVARIANT(scheduler->committed < scheduler->planned && scheduler->event_count == 0);
    const struct planned_step *step = &scheduler->steps[scheduler->committed % STEPS_IN_FLIGHT];
    struct result_reader reader = {.result = result};
    points_confirm(&scheduler->cache, step->cache_clock);
    struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        points_advance(&scheduler->cache, &sequence->points, sequence->number,
                       sequence->spec.prompt_count);
    }
    for (int32_t i = 0; i < step->plan.segment_count; i++)
        commit_segment(scheduler, step->sequences[i], &step->plan.segments[i], &reader);
    learn_price(scheduler, step, result);
    scheduler->committed++;
}
