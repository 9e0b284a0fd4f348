/* Applies a step's result to its sequences, and lists the events for their owners. */
#include <math.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/scheduler/admission.h"
#include "coordinator/scheduler/caching.h"
#include "coordinator/scheduler/forecast.h"

static void append(struct sequence *sequence, int32_t token) {
    if (sequence->count == sequence->capacity) {
        sequence->capacity += sequence->capacity / 8 + PAGE_TOKENS;
        sequence->text = reallocate(sequence->text, (size_t)sequence->capacity, sizeof token);
    }
    sequence->text[sequence->count++] = token;
    sequence->decoding = true;
}

/* Takes the output that predicts `event.position`. A sequence that prefills its own text again,
 * after a preemption, gets outputs that it has had before, and those are dropped. Returns false
 * for a token that the sequence's grammar forbids. */
static bool take_output(struct scheduler *scheduler, struct sequence *sequence,
                        struct sequence_event event) {
    if (event.position < sequence->spec.prompt_count && event.position > sequence->scored) {
        event.kind = SEQUENCE_SCORE;
        event.token = sequence->text[event.position];
        sequence->scored = event.position;
    } else if (event.position == sequence->count && sequence->spec.max_tokens > 0) {
        event.kind = SEQUENCE_TOKEN;
    } else {
        return true;
    }
    if (!isfinite(event.logprob)) {
        event.kind = SEQUENCE_BROKEN;
        sequence->unsound = true;
    } else if (event.kind == SEQUENCE_TOKEN) {
        if (sequence->matcher != NULL && !matcher_advance(sequence->matcher, event.token))
            return false;
        append(sequence, event.token);
    }
    emit(scheduler, sequence, event);
    return true;
}

/* The segment's row that sampled a forbidden token is undone with all that follows, and begins the
 * next step under a mask. The MTP layer drafts from the row before that one, which the workers are
 * sure to have kept only if it is in this segment and no other has run since. */
static void reject_token(struct scheduler *scheduler, struct sequence *sequence,
                         const struct segment *segment, bool is_first) {
    if (segment->mask_words > 0 && is_first) {
        emit(scheduler, sequence,
             (struct sequence_event){SEQUENCE_STUCK, .position = sequence->count});
        return;
    }
    sequence->masked_steps = MASKED_STEPS;
    sequence->stale_in_flight = sequence->rows_in_flight > segment->rows;
    sequence->mtp_state_lost = is_first || sequence->stale_in_flight;
}

/* `end` is the sequence's length after the segment. */
static void take_outputs(struct scheduler *scheduler, struct sequence *sequence,
                         const struct segment *segment, const struct step_result *result,
                         struct segment_result outcome, int32_t end) {
    const struct sequence_spec *spec = &sequence->spec;
    for (int32_t i = 0; i < outcome.outputs && !sequence->ended; i++) {
        struct sequence_event event = {.position = end - outcome.outputs + 1 + i,
                                       .token = result->tokens[outcome.first_output + i],
                                       .logprob = result->logprobs[outcome.first_output + i]};
        if (spec->alternatives > 0)
            event.alternatives =
                &result->alternatives[outcome.first_alternative + i * spec->alternatives];
        if (!take_output(scheduler, sequence, event)) {
            reject_token(scheduler, sequence, segment, i == 0 || !sequence->decoding);
            return;
        }
    }
    if (end < spec->prompt_count)
        emit(scheduler, sequence, (struct sequence_event){SEQUENCE_PROGRESS, .position = end});
    else if (generated_count(sequence) == spec->max_tokens)
        emit(scheduler, sequence, (struct sequence_event){SEQUENCE_SPENT, .position = end});
}

static void commit_decode(struct scheduler *scheduler, struct sequence *sequence,
                          const struct segment *segment, const struct step_result *result,
                          struct segment_result outcome) {
    bool is_stale = sequence->stale_in_flight;
    sequence->stale_in_flight = false;
    if (sequence->ended || is_stale)
        return;
    int32_t before = sequence->count;
    take_outputs(scheduler, sequence, segment, result, outcome, sequence->length + outcome.outputs);
    sequence->length = sequence->count - 1;
    if (sequence->masked_steps > 0 && !sequence->ended)
        matcher_prefetch_mask(sequence->matcher);

    /* A draft has paid only if the row after it gave a token that the grammar allows. */
    struct drafted drafted = outcome.drafted;
    int32_t kept = MAX(sequence->count - before - 1, 0);
    if (drafted.offered > 0)
        acceptance_note(drafted.copied ? &sequence->ngram_acceptance : &sequence->mtp_acceptance,
                        drafted.offered, kept);
    scheduler->counters.drafts_kept += (uint64_t)kept;
    scheduler->counters.drafts_rejected += (uint64_t)(drafted.offered - kept);
    scheduler->counters.ngram_drafts += (uint64_t)(drafted.copied ? drafted.offered : 0);
}

static void commit_prefill(struct scheduler *scheduler, struct sequence *sequence,
                           const struct segment *segment, const struct step_result *result,
                           struct segment_result outcome) {
    int32_t end = sequence->length + segment->rows;
    scheduler->counters.prefill_tokens += (uint64_t)segment->rows;
    scheduler->counters.replayed_tokens +=
        (uint64_t)MAX(MIN(end, sequence->furthest) - sequence->length, 0);
    sequence->length = end;
    take_outputs(scheduler, sequence, segment, result, outcome, end);
}

static void commit_segment(struct scheduler *scheduler, struct sequence *sequence,
                           const struct segment *segment, struct result_reader *reader) {
    struct segment_result outcome = read_segment_result(reader, segment);
    bool prefills = !sequence->decoding;
    int32_t stop = prefills ? prefill_stop(scheduler, sequence) : 0;
    bool at_mark = stop < sequence->count;
    if (prefills)
        commit_prefill(scheduler, sequence, segment, reader->result, outcome);
    else
        commit_decode(scheduler, sequence, segment, reader->result, outcome);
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

/* A step with tower work or prefill rows teaches that work's pacer, and a decode step gives the
 * price of its width, unless it also paid for a recording. */
static void learn_price(struct scheduler *scheduler, const struct planned_step *step,
                        const struct step_result *result) {
    if (step->plan.tower.pieces > 0) {
        pacer_note(&scheduler->vision.pacer, step->tower_flops, (int64_t)result->elapsed_us,
                   step->decode_segments > 0);
        return;
    }
    if (step->plan.segment_count == 0)
        return;
    if (step->decode_segments < step->plan.segment_count) {
        pacer_note(&scheduler->pacer, step->prefill_work, (int64_t)result->elapsed_us,
                   step->decode_segments > 0);
        return;
    }
    int32_t rows = step->decode_segments;
    bool ran_mtp = false;
    for (int32_t i = 0; i < result->drafted_count; i++) {
        rows += result->drafted[i].offered;
        ran_mtp |= !result->drafted[i].copied;
    }
    if (result->recordings == 0)
        decode_prices_note(ran_mtp ? &scheduler->mtp_prices : &scheduler->config.prices, rows,
                           (double)result->elapsed_us);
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
    if (step->prefill_work > 0)
        forecast_prefills(scheduler, step->prefill_work, (int64_t)result->elapsed_us);
    scheduler->counters.graph_recordings += (uint64_t)result->recordings;
    scheduler->counters.overlapped_steps += result->overlapped;
    scheduler->committed++;
}
