#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/scheduler/state.h"

enum {
    /* Prompts advance by this much even if the windows alone use up the budget. */
    LEAST_PROMPT_ROWS = DELTA_CHUNK,
    EXPLORE_EVERY = 16, /* steps */
    /* Past this many, more page tables wait for the next plan, so that this one fits a message. */
    PLAN_PAGES = 1 << 17,
};

/* The running sequences of one kind, oldest first. */
struct roster {
    struct sequence *sequences[MAX_SLOTS];
    int32_t count;
};

struct depth {
    int32_t mtp_drafts, ngram_drafts;
};

static struct roster list_running(struct scheduler *scheduler, bool generating) {
    struct roster roster = {0};
    struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (!sequence->ended && sequence->generating == generating)
            roster.sequences[roster.count++] = sequence;
    }
    return roster;
}

/* Even if every draft in flight is kept. */
static int32_t tokens_left(const struct sequence *sequence) {
    return sequence->spec.max_tokens - generated_count(sequence) - sequence->rows_in_flight;
}

static int32_t window_rows(struct depth depth) {
    return 1 + MAX(depth.mtp_drafts, depth.ngram_drafts);
}

static void choose_drafts(const struct scheduler *scheduler, const struct roster *streams,
                          int32_t rows, struct depth *depths) {
    const struct scheduler_config *config = &scheduler->config;
    struct draft_bid mtp_drafts[MAX_SLOTS] = {0}, ngram_drafts[MAX_SLOTS] = {0};
    for (int32_t i = 0; i < streams->count; i++) {
        const struct sequence *sequence = streams->sequences[i];
        int32_t most = MIN(config->drafts, MAX(MIN(rows, MAX_DECODE_ROWS) / streams->count - 1, 0));
        most = MIN(most, tokens_left(sequence) - 1);
        mtp_drafts[i] = (struct draft_bid){acceptance_rate(&sequence->predicted),
                                           config->has_mtp ? most : 0, 0};
        ngram_drafts[i] = (struct draft_bid){acceptance_rate(&sequence->copied), most, 0};
    }
    bool explore = scheduler->planned % EXPLORE_EVERY == 0;
    choose_depths(&scheduler->prices, mtp_drafts, streams->count, explore);
    choose_depths(&scheduler->prices, ngram_drafts, streams->count, explore);
    for (int32_t i = 0; i < streams->count; i++)
        depths[i] = (struct depth){mtp_drafts[i].depth, ngram_drafts[i].depth};
}

/* When pages run out the youngest sequence is paused, so the oldest always goes on. That cannot be
 * done with a step in flight. */
static bool find_pages(struct scheduler *scheduler, struct roster *streams,
                       const struct depth *depths) {
    for (int32_t i = 0; i < streams->count; i++) {
        struct sequence *sequence = streams->sequences[i];
        int32_t end = sequence->length + sequence->rows_in_flight + window_rows(depths[i]);
        while (i < streams->count && !grow(scheduler, sequence, end)) {
            if (scheduler->planned > scheduler->committed)
                return false;
            struct sequence *youngest = TAILQ_LAST(&scheduler->running, sequence_list);
            if (youngest->generating)
                streams->count--;
            pause_sequence(scheduler, youngest);
            scheduler->counters.preemptions++;
        }
    }
    return true;
}

/* The caller fills in its tokens. The stored state stays at or before `settled`. */
static struct segment *add_segment(struct planned_step *step, struct sequence *sequence,
                                   int32_t rows, int32_t settled) {
    struct step_plan *plan = &step->plan;
    const struct sequence_spec *spec = &sequence->spec;
    sequence->state_position = MAX(sequence->state_position, settled / DELTA_CHUNK * DELTA_CHUNK);
    int32_t pages = pages_for(sequence->length + sequence->rows_in_flight + rows);
    step->sequences[plan->segment_count] = sequence;
    struct segment *segment = &plan->segments[plan->segment_count++];
    *segment = (struct segment){
        .slot = sequence->slot,
        .position = sequence->rows_in_flight > 0 ? POSITION_NEXT : sequence->length,
        .rows = rows,
        .new_pages = MAX(pages - sequence->pages_told, 0),
        .output_rows = rows,
        .last_target = TOKEN_SAMPLED,
        .settled = MAX(sequence->state_position, ALL_SETTLED + 1),
        .alternatives = spec->alternatives,
        .prompt_tokens = spec->prompt_count,
        .biases = sequence->pages_told == 0 ? spec->bias_count : 0,
        .sampling = spec->sampling,
    };
    plan->pages =
        reallocate(plan->pages, (size_t)plan->page_count + segment->new_pages, sizeof *plan->pages);
    for (int32_t i = 0; i < segment->new_pages; i++)
        plan->pages[plan->page_count++] = sequence->pages[sequence->pages_told++];
    for (int32_t i = 0; i < segment->biases; i++)
        plan->biases[plan->bias_count++] = spec->biases[i];
    sequence->rows_in_flight += rows;
    plan->token_count += rows;
    return segment;
}

static void add_window(struct planned_step *step, struct sequence *sequence, struct depth depth) {
    int32_t *tokens = step->plan.tokens + step->plan.token_count, rows = window_rows(depth);
    memset(tokens, 0, (size_t)rows * sizeof *tokens);
    if (sequence->rows_in_flight == 0)
        tokens[0] = sequence->text[sequence->length];
    struct segment *segment = add_segment(step, sequence, rows, sequence->length);
    segment->mtp_drafts = depth.mtp_drafts;
    segment->ngram_drafts = depth.ngram_drafts;
    step->windows++;
}

/* The state stays a chunk short of the text's end, so that its snapshot also serves a prompt that
 * differs only in the last few tokens. */
static void add_prompt_rows(struct planned_step *step, struct sequence *sequence, int32_t rows) {
    const struct sequence_spec *spec = &sequence->spec;
    int32_t end = sequence->length + rows;
    memcpy(step->plan.tokens + step->plan.token_count, sequence->text + sequence->length,
           (size_t)rows * sizeof *sequence->text);
    struct segment *segment =
        add_segment(step, sequence, rows, MIN(end, sequence->count - DELTA_CHUNK));
    if (end < sequence->count)
        segment->last_target = sequence->text[end];
    if (!spec->score_prompt || sequence->scored == spec->prompt_count - 1)
        segment->output_rows = end == sequence->count && spec->max_tokens > 0;
}

struct room {
    int32_t rows;
    double work;
};

/* Adds to `*rows` what fits of the sequence, and takes that out of the room. */
static void allot(const struct scheduler *scheduler, const struct sequence *sequence,
                  struct room *room, int32_t least, int32_t *rows) {
    int32_t position = sequence->length + *rows;
    int32_t wanted = MIN(next_stop(scheduler, sequence) - position, room->rows);
    double cost = (double)row_cost(scheduler->config.step_costs, position + wanted / 2);
    int32_t taken = (int32_t)MIN(wanted, MAX(room->work / cost, least));
    *rows += taken;
    room->rows -= taken;
    room->work -= taken * cost;
}

static int32_t rows_left(const struct sequence *sequence) {
    return sequence->count - sequence->length;
}

/* Half of the room is the oldest prompt's. The rest goes to those with the least left to read. */
static void share_room(const struct scheduler *scheduler, const struct roster *readers,
                       struct room room, int32_t *rows) {
    struct room half = {(room.rows + 1) / 2, room.work / 2}, before = half;
    allot(scheduler, readers->sequences[0], &half, LEAST_PROMPT_ROWS / 2, &rows[0]);
    room.rows -= before.rows - half.rows;
    room.work -= before.work - half.work;
    bool served[MAX_SLOTS] = {false};
    for (int32_t turn = 0; turn < readers->count && room.rows > 0; turn++) {
        int32_t next = -1;
        for (int32_t i = 0; i < readers->count; i++)
            if (!served[i] && (next < 0 || rows_left(readers->sequences[i]) <
                                               rows_left(readers->sequences[next])))
                next = i;
        served[next] = true;
        allot(scheduler, readers->sequences[next], &room, turn == 0 ? LEAST_PROMPT_ROWS / 2 : 0,
              &rows[next]);
    }
}

static void add_prompts(struct scheduler *scheduler, struct planned_step *step) {
    const struct scheduler_config *config = &scheduler->config;
    struct roster readers = list_running(scheduler, false);
    struct room room = {config->chunk - step->plan.token_count, scheduler->pacer.allowance};
    if (readers.count == 0 || room.rows <= 0)
        return;
    if (step->windows == 0)
        room.work = 2.0 * room.rows * (double)row_cost(config->step_costs, MAX_CONTEXT);
    int32_t rows[MAX_SLOTS] = {0};
    share_room(scheduler, &readers, room, rows);
    for (int32_t i = 0; i < readers.count && step->plan.page_count < PLAN_PAGES; i++) {
        struct sequence *sequence = readers.sequences[i];
        if (rows[i] == 0)
            continue;
        step->prompt_work +=
            rows[i] * (double)row_cost(config->step_costs, sequence->length + rows[i] / 2);
        add_prompt_rows(step, sequence, rows[i]);
    }
}

static bool reaches(int32_t position, int32_t threshold) {
    return threshold != SPLIT_NEVER && position >= threshold;
}

static void choose_split(const struct scheduler_config *config, struct planned_step *step) {
    struct step_plan *plan = &step->plan;
    int32_t furthest_window = -1, furthest_prompt = -1;
    for (int32_t i = 0; i < plan->segment_count; i++) {
        int32_t length = step->sequences[i]->length;
        if (i < step->windows)
            furthest_window = MAX(furthest_window, length);
        else
            furthest_prompt = MAX(furthest_prompt, length + plan->segments[i].rows - 1);
    }
    if (config->ranks == 1)
        return;
    if (reaches(furthest_prompt, config->split_rows_from))
        split_rows(plan, config->index_costs, config->ranks);
    else if (reaches(furthest_window, config->split_pools_from) &&
             plan->token_count <= MAX_POOL_SPLIT_ROWS)
        plan->index_split = INDEX_SPLIT_POOLS;
}

/* Copies are offered only now and then, so the width to expect is the predictions'. */
static enum expert_form choose_form(const struct scheduler_config *config,
                                    const struct step_plan *plan) {
    int32_t rows = 0;
    for (const struct segment *segment = plan->segments;
         segment < plan->segments + plan->segment_count; segment++)
        rows += is_speculative(segment) ? 1 + segment->mtp_drafts : segment->rows;
    return plan->token_count <= MAX_DECODE_ROWS ? config->forms[rows] : EXPERTS_BY_SIZE;
}

/* Only a step of windows follows another unseen: anything else may hang on its outcome, and is
 * long enough not to mind the wait. */
static bool may_plan_ahead(const struct scheduler *scheduler, const struct roster *streams,
                           const struct roster *readers) {
    const struct planned_step *last = &scheduler->steps[scheduler->committed % STEPS_IN_FLIGHT];
    bool may = last->windows > 0 && last->windows == last->plan.segment_count &&
               readers->count == 0 &&
               !(scheduler->may_start && scheduler->free_slot_count > 0 &&
                 !TAILQ_EMPTY(&scheduler->waiting));
    for (int32_t i = 0; i < streams->count; i++)
        may = may && tokens_left(streams->sequences[i]) > 0 &&
              !point_is_due(scheduler, streams->sequences[i], scheduler->config.recovery_interval);
    return may;
}

static struct planned_step *begin_step(struct scheduler *scheduler) {
    struct planned_step *step = &scheduler->steps[scheduler->planned % STEPS_IN_FLIGHT];
    struct step_plan *plan = &step->plan;
    *plan = (struct step_plan){.segments = plan->segments,
                               .tokens = plan->tokens,
                               .pages = plan->pages,
                               .cache_ops = plan->cache_ops,
                               .biases = plan->biases};
    step->windows = 0;
    step->prompt_work = 0;
    return step;
}

static void take_due_points(struct scheduler *scheduler) {
    struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (point_is_due(scheduler, sequence, scheduler->config.recovery_interval))
            take_point(scheduler, sequence);
    }
}

/* Leaves the step empty if it has to wait for the one in flight. */
static void add_rows(struct scheduler *scheduler, struct planned_step *step, bool ahead) {
    struct roster streams = list_running(scheduler, true), readers = list_running(scheduler, false);
    if (ahead && !may_plan_ahead(scheduler, &streams, &readers))
        return;
    struct depth depths[MAX_SLOTS] = {0};
    choose_drafts(scheduler, &streams, scheduler->config.chunk / (readers.count > 0 ? 2 : 1),
                  depths);
    if (!find_pages(scheduler, &streams, depths))
        return;
    if (!ahead) {
        start_waiting_sequences(scheduler);
        take_due_points(scheduler);
    }
    for (int32_t i = 0; i < streams.count; i++)
        add_window(step, streams.sequences[i], depths[i]);
    if (!ahead)
        add_prompts(scheduler, step);
}

/* Other copies can wait for the next rows. */
static bool has_urgent_copy(const struct scheduler *scheduler) {
    bool urgent = scheduler_is_sending(scheduler);
    for (int32_t i = 0; i < scheduler->cache_op_count; i++)
        urgent |= scheduler->cache_ops[i].kind == CACHE_GATHER;
    return urgent;
}

const struct step_plan *scheduler_plan(struct scheduler *scheduler) {
    uint64_t in_flight = scheduler->planned - scheduler->committed;
    if (in_flight == STEPS_IN_FLIGHT)
        return NULL;
    struct planned_step *step = begin_step(scheduler);
    struct step_plan *plan = &step->plan;
    if (in_flight == 0 && scheduler_is_sending(scheduler))
        send_cache(scheduler);
    if (!scheduler_is_sending(scheduler))
        add_rows(scheduler, step, in_flight > 0);
    if (plan->segment_count == 0 && (in_flight > 0 || !has_urgent_copy(scheduler)))
        return NULL;

    choose_split(&scheduler->config, step);
    plan->expert_form = choose_form(&scheduler->config, plan);
    plan->cache_op_count = scheduler->cache_op_count;
    memcpy(plan->cache_ops, scheduler->cache_ops,
           (size_t)plan->cache_op_count * sizeof *plan->cache_ops);
    step->cache_clock = scheduler->cache.clock;
    scheduler->cache_op_count = 0;
    scheduler->planned++;
    scheduler->counters.steps_ahead += in_flight;
    scheduler->counters.index_steps[plan->index_split] += plan->segment_count > 0;
    return plan;
}
