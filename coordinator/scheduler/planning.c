/* Plans a step. scheduler_plan() is at the end of this file, and add_rows() has the policy. */
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/scheduler/admission.h"
#include "coordinator/scheduler/caching.h"
#include "coordinator/scheduler/fetching.h"
#include "coordinator/scheduler/vision.h"

enum {
    /* Prefill advances by this much even if the decode segments alone use up the budget. */
    LEAST_PREFILL_ROWS = DELTA_CHUNK,
    EXPLORE_EVERY = 16, /* steps */
    /* Past this many, more page tables wait for the next plan, so that this one fits a message. */
    PLAN_PAGES = 1 << 17,
    /* The same holds for sequences that bring a mask. GLM's masks reach this at 109 sequences. */
    PLAN_MASK_WORDS = 1 << 19,
};

/* A batch lists the running sequences that decode, or those that prefill, oldest first. */
struct batch {
    struct sequence *sequences[MAX_SLOTS];
    int32_t count;
};

struct depth {
    int32_t mtp_drafts, ngram_drafts;
};

static struct batch list_running(struct scheduler *scheduler, bool decoding) {
    struct batch batch = {0};
    struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (!sequence->ended && sequence->decoding == decoding)
            batch.sequences[batch.count++] = sequence;
    }
    return batch;
}

/* Returns how many more tokens the sequence may generate if every draft in flight is accepted. */
static int32_t tokens_left(const struct sequence *sequence) {
    return sequence->spec.max_tokens - generated_count(sequence) - sequence->rows_in_flight;
}

static int32_t decode_rows(struct depth depth) {
    return 1 + MAX(depth.mtp_drafts, depth.ngram_drafts);
}

/* Chooses a depth for both sources of drafts, within `rows` for all sequences together. The
 * workers use the n-gram drafts if the text offers any, and the MTP drafts otherwise. */
static void choose_drafts(const struct scheduler *scheduler, const struct batch *decodes,
                          int32_t rows, struct depth *depths) {
    const struct scheduler_config *config = &scheduler->config;
    struct draft_bid mtp_drafts[MAX_SLOTS] = {0}, ngram_drafts[MAX_SLOTS] = {0};
    for (int32_t i = 0; i < decodes->count; i++) {
        const struct sequence *sequence = decodes->sequences[i];
        int32_t most = MIN(config->drafts, MAX(MIN(rows, MAX_DECODE_ROWS) / decodes->count - 1, 0));
        most = MIN(most, tokens_left(sequence) - 1);
        bool has_mtp = config->has_mtp && !sequence->mtp_state_lost;
        mtp_drafts[i] =
            (struct draft_bid){acceptance_rate(&sequence->mtp_acceptance), has_mtp ? most : 0, 0};
        ngram_drafts[i] = (struct draft_bid){acceptance_rate(&sequence->ngram_acceptance), most, 0};
    }
    bool explore = scheduler->planned % EXPLORE_EVERY == 0;
    choose_depths(&scheduler->mtp_prices, &config->prices, mtp_drafts, decodes->count, explore);
    choose_depths(&config->prices, &config->prices, ngram_drafts, decodes->count, explore);
    for (int32_t i = 0; i < decodes->count; i++)
        depths[i] = (struct depth){mtp_drafts[i].depth, ngram_drafts[i].depth};
}

/* When pages run out the youngest sequence is preempted, so the oldest always goes on. Returns
 * false if that is needed while a step is in flight. */
static bool reserve_decode_pages(struct scheduler *scheduler, struct batch *decodes,
                                 const struct depth *depths) {
    for (int32_t i = 0; i < decodes->count; i++) {
        struct sequence *sequence = decodes->sequences[i];
        int32_t end = sequence->length + sequence->rows_in_flight + decode_rows(depths[i]);
        while (i < decodes->count && !reserve_pages(scheduler, sequence, end)) {
            if (scheduler->planned > scheduler->committed)
                return false;
            struct sequence *youngest = TAILQ_LAST(&scheduler->running, sequence_list);
            if (youngest->decoding)
                decodes->count--;
            preempt(scheduler, youngest);
            scheduler->counters.preemptions++;
        }
    }
    return true;
}

/* Appends a segment, which is all that the workers are told about the sequence in this step. The
 * caller fills in the tokens. The stored recurrent state stays at or before `settled`. */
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

/* The sampler turns to a mask only if its own choice is not in it. A mask therefore changes when a
 * token comes, and never which. */
static void add_mask(struct step_plan *plan, struct segment *segment, struct matcher *matcher) {
    segment->mask_words = matcher_mask_words(matcher);
    plan->masks = reallocate(plan->masks, (size_t)plan->mask_word_count + segment->mask_words,
                             sizeof *plan->masks);
    matcher_fill_mask(matcher, plan->masks + plan->mask_word_count);
    plan->mask_word_count += segment->mask_words;
}

static bool has_room_for_mask(const struct step_plan *plan) {
    return plan->mask_word_count < PLAN_MASK_WORDS;
}

static bool has_unmasked(const struct batch *decodes) {
    for (int32_t i = 0; i < decodes->count; i++)
        if (decodes->sequences[i]->masked_steps == 0)
            return true;
    return false;
}

/* A slow mask does not hold up sequences that need none. Its row goes without, at the risk of being
 * run again, and the mask is computed meanwhile. A row that is being run again must have it. */
static bool gets_mask(struct sequence *sequence, bool others_wait) {
    return sequence->masked_steps == MASKED_STEPS ||
           (sequence->masked_steps > 0 &&
            (!others_wait || matcher_has_quick_mask(sequence->matcher)));
}

/* A decode segment is the last sampled token. With rows for drafts, which the workers fill in, it
 * is a speculative segment. If the last token is still in flight, the workers supply that too. */
static void add_decode_segment(struct planned_step *step, struct sequence *sequence,
                               struct depth depth, bool others_wait) {
    int32_t *tokens = step->plan.tokens + step->plan.token_count, rows = decode_rows(depth);
    memset(tokens, 0, (size_t)rows * sizeof *tokens);
    if (sequence->rows_in_flight == 0)
        tokens[0] = sequence->text[sequence->length];
    struct segment *segment = add_segment(step, sequence, rows, sequence->length);
    segment->mtp_drafts = depth.mtp_drafts;
    segment->ngram_drafts = depth.ngram_drafts;
    sequence->mtp_state_lost = false;
    if (gets_mask(sequence, others_wait))
        add_mask(&step->plan, segment, sequence->matcher);
    sequence->masked_steps -= sequence->masked_steps > 0;
    step->decode_segments++;
}

/* The state stays a chunk short of the text's end, so that its snapshot also serves a prompt that
 * differs only in the last few tokens. A prefill's last row always has its mask, so that only
 * decode segments are ever run again. */
static void add_prefill_segment(struct planned_step *step, struct sequence *sequence,
                                int32_t rows) {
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
    if (end == sequence->count && sequence->matcher != NULL)
        add_mask(&step->plan, segment, sequence->matcher);
}

/* The prefill that a step can still take. Work is in the unit of row_cost(). */
struct budget {
    int32_t rows;
    double work;
};

/* Returns the position at which a forced layout ends the sequence's next segment. */
static int32_t forced_stop(const struct forced_layout *forced, const struct sequence *sequence) {
    if (forced->rows == 0)
        return sequence->count;
    return sequence->length < forced->from ? forced->from : sequence->length + forced->rows;
}

/* Adds to `*rows` what fits of the sequence, and takes that out of the budget. */
static void allot(const struct scheduler *scheduler, const struct sequence *sequence,
                  struct budget *budget, int32_t least, int32_t *rows) {
    int32_t position = sequence->length + *rows;
    int32_t stop = MIN(prefill_stop(scheduler, sequence), embedded_length(scheduler, sequence));
    stop = MIN(stop, forced_stop(&scheduler->forced, sequence));
    int32_t wanted = MIN(stop - position, budget->rows);
    double cost = (double)row_cost(scheduler->config.step_costs, position + wanted / 2);
    int32_t taken = (int32_t)MIN(wanted, MAX(budget->work / cost, least));
    *rows += taken;
    budget->rows -= taken;
    budget->work -= taken * cost;
}

static int32_t rows_left(const struct sequence *sequence) {
    return sequence->count - sequence->length;
}

/* Half of the budget is the oldest prefill's. The rest goes to those with the fewest rows left. */
static void share_budget(const struct scheduler *scheduler, const struct batch *prefills,
                         struct budget budget, int32_t *rows) {
    struct budget half = {(budget.rows + 1) / 2, budget.work / 2}, before = half;
    allot(scheduler, prefills->sequences[0], &half, LEAST_PREFILL_ROWS / 2, &rows[0]);
    budget.rows -= before.rows - half.rows;
    budget.work -= before.work - half.work;
    bool served[MAX_SLOTS] = {false};
    for (int32_t turn = 0; turn < prefills->count && budget.rows > 0; turn++) {
        int32_t next = -1;
        for (int32_t i = 0; i < prefills->count; i++)
            if (!served[i] && (next < 0 || rows_left(prefills->sequences[i]) <
                                               rows_left(prefills->sequences[next])))
                next = i;
        served[next] = true;
        allot(scheduler, prefills->sequences[next], &budget, turn == 0 ? LEAST_PREFILL_ROWS / 2 : 0,
              &rows[next]);
    }
}

/* Chunked prefill: the pacer limits the work only while some sequence waits for its next token. */
static void add_prefills(struct scheduler *scheduler, struct planned_step *step,
                         const struct batch *prefills) {
    const struct scheduler_config *config = &scheduler->config;
    struct budget budget = {config->chunk - step->plan.token_count, scheduler->pacer.allowance};
    if (prefills->count == 0 || budget.rows <= 0)
        return;
    if (step->decode_segments == 0)
        budget.work = 2.0 * budget.rows * (double)row_cost(config->step_costs, MAX_CONTEXT);
    int32_t rows[MAX_SLOTS] = {0};
    share_budget(scheduler, prefills, budget, rows);
    for (int32_t i = 0; i < prefills->count && step->plan.page_count < PLAN_PAGES; i++) {
        struct sequence *sequence = prefills->sequences[i];
        if (rows[i] == 0 || (sequence->matcher != NULL && !has_room_for_mask(&step->plan)))
            continue;
        step->prefill_work +=
            rows[i] * (double)row_cost(config->step_costs, sequence->length + rows[i] / 2);
        list_embedding_rows(scheduler, sequence, rows[i], &step->plan);
        add_prefill_segment(step, sequence, rows[i]);
    }
}

/* A step has tower work or prefill rows, but not both, so that each pacer learns from steps of its
 * own. The tower goes first, which lets chunks be long. While steps are paced, the two take turns.
 */
static void add_prompt_work(struct scheduler *scheduler, struct planned_step *step) {
    drop_unwanted_embeddings(scheduler);
    struct batch prefills = list_running(scheduler, false), unblocked = {0};
    for (int32_t i = 0; i < prefills.count; i++)
        if (embedded_length(scheduler, prefills.sequences[i]) > prefills.sequences[i]->length)
            unblocked.sequences[unblocked.count++] = prefills.sequences[i];
    bool yields =
        scheduler->vision.had_last_turn && step->decode_segments > 0 && unblocked.count > 0;
    scheduler->vision.had_last_turn = !yields && add_tower_work(scheduler, step);
    if (!scheduler->vision.had_last_turn)
        add_prefills(scheduler, step, &unblocked);
}

static bool reaches(int32_t position, int32_t threshold) {
    return threshold != SPLIT_NEVER && position >= threshold;
}

static bool is_sequence_parallel(const struct scheduler_config *config,
                                 const struct step_plan *plan) {
    return config->ranks > 1 && config->sequence_parallel_from > 0 &&
           plan->token_count >= config->sequence_parallel_from;
}

/* A rank that attends for the rows that it owns also indexes just those, so nothing is split. */
static bool owners_index(const struct scheduler_config *config, const struct step_plan *plan) {
    return plan->sequence_parallel && config->whole_attention;
}

static void choose_split(const struct scheduler_config *config, struct planned_step *step) {
    struct step_plan *plan = &step->plan;
    int32_t furthest_decode = -1, furthest_prefill = -1;
    for (int32_t i = 0; i < plan->segment_count; i++) {
        int32_t length = step->sequences[i]->length;
        if (i < step->decode_segments)
            furthest_decode = MAX(furthest_decode, length);
        else
            furthest_prefill = MAX(furthest_prefill, length + plan->segments[i].rows - 1);
    }
    if (config->ranks == 1 || owners_index(config, plan))
        return;
    if (reaches(furthest_prefill, config->split_rows_from))
        split_rows(plan, config->index_costs, config->ranks);
    else if (reaches(furthest_decode, config->split_pools_from) &&
             plan->token_count <= MAX_POOL_SPLIT_ROWS)
        plan->index_split = INDEX_SPLIT_POOLS;
}

static bool is_forced(const struct scheduler *scheduler, const struct step_plan *plan) {
    return scheduler->forced.rows > 0 && scheduler->config.ranks > 1 && plan->segment_count == 1 &&
           plan->segments[0].position >= scheduler->forced.from;
}

/* Decides how the ranks divide the step's rows and its indexer. */
static void choose_layout(const struct scheduler *scheduler, struct planned_step *step) {
    const struct scheduler_config *config = &scheduler->config;
    struct step_plan *plan = &step->plan;
    if (!is_forced(scheduler, plan)) {
        plan->sequence_parallel = is_sequence_parallel(config, plan);
        choose_split(config, step);
        return;
    }
    plan->sequence_parallel = scheduler->forced.sequence_parallel;
    if (owners_index(config, plan))
        return;
    plan->index_split = scheduler->forced.index_split;
    if (plan->index_split == INDEX_SPLIT_ROWS)
        split_rows(plan, config->index_costs, config->ranks);
}

void scheduler_force_layout(struct scheduler *scheduler, struct forced_layout layout) {
    INVARIANT(layout.index_split != INDEX_SPLIT_POOLS || layout.rows <= MAX_POOL_SPLIT_ROWS);
    scheduler->forced = layout;
}

/* N-gram drafts are offered only now and then, so the MTP drafts give the width to expect. */
static enum expert_form choose_form(const struct scheduler_config *config,
                                    const struct step_plan *plan) {
    int32_t rows = 0;
    for (const struct segment *segment = plan->segments;
         segment < plan->segments + plan->segment_count; segment++)
        rows += is_speculative(segment) ? 1 + segment->mtp_drafts : segment->rows;
    return plan->token_count <= MAX_DECODE_ROWS ? config->forms[rows] : EXPERTS_BY_SIZE;
}

/* Only a decode step is planned while another is in flight. Any other step may depend on the
 * result, and is long enough not to mind the wait. A mask depends on the result too. */
static bool may_plan_ahead(const struct scheduler *scheduler, const struct batch *decodes,
                           const struct batch *prefills) {
    const struct planned_step *last = &scheduler->steps[scheduler->committed % STEPS_IN_FLIGHT];
    bool may = last->decode_segments > 0 && last->decode_segments == last->plan.segment_count &&
               prefills->count == 0 && !fetch_needs_a_pause(scheduler) &&
               !(scheduler->may_admit && scheduler->free_slot_count > 0 &&
                 !TAILQ_EMPTY(&scheduler->waiting));
    for (int32_t i = 0; i < decodes->count; i++)
        may = may && tokens_left(decodes->sequences[i]) > 0 &&
              decodes->sequences[i]->masked_steps == 0 &&
              !point_is_due(scheduler, decodes->sequences[i], scheduler->config.recovery_interval);
    return may;
}

static struct planned_step *begin_step(struct scheduler *scheduler) {
    struct planned_step *step = &scheduler->steps[scheduler->planned % STEPS_IN_FLIGHT];
    struct step_plan *plan = &step->plan;
    *plan = (struct step_plan){.segments = plan->segments,
                               .tokens = plan->tokens,
                               .pages = plan->pages,
                               .cache_ops = plan->cache_ops,
                               .biases = plan->biases,
                               .masks = plan->masks,
                               .embedding_rows = plan->embedding_rows};
    step->decode_segments = 0;
    step->prefill_work = step->tower_flops = 0;
    step->new_image_owner = 0;
    return step;
}

static void take_due_points(struct scheduler *scheduler) {
    struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (point_is_due(scheduler, sequence, scheduler->config.recovery_interval))
            take_point(scheduler, sequence);
    }
}

/* Decoding sequences come first: each gets its drafts and pages, which may preempt others. Waiting
 * sequences are then admitted, and prefill fills the rest of the step. A step is `ahead` if another
 * is in flight, and stays empty if it has to wait for that one. */
static void add_rows(struct scheduler *scheduler, struct planned_step *step, bool ahead) {
    struct batch decodes = list_running(scheduler, true), prefills = list_running(scheduler, false);
    if (ahead && !may_plan_ahead(scheduler, &decodes, &prefills))
        return;
    struct depth depths[MAX_SLOTS] = {0};
    choose_drafts(scheduler, &decodes, scheduler->config.chunk / (prefills.count > 0 ? 2 : 1),
                  depths);
    if (!reserve_decode_pages(scheduler, &decodes, depths))
        return;
    if (!ahead) {
        admit_waiting_sequences(scheduler);
        take_due_points(scheduler);
    }
    bool others_wait = has_unmasked(&decodes);
    for (int32_t i = 0; i < decodes.count; i++) {
        struct sequence *sequence = decodes.sequences[i];
        if (sequence->masked_steps > 0 && !has_room_for_mask(&step->plan))
            continue;
        scheduler->counters.forbidden_tokens += sequence->masked_steps == MASKED_STEPS;
        add_decode_segment(step, sequence, depths[i], others_wait);
    }
    if (!ahead)
        add_prompt_work(scheduler, step);
}

/* Recovery points, fetches and the donor's cache are worth a step without rows. Others wait, unless
 * they could pile up while sequences wait for their pixels. */
static bool has_urgent_cache_op(const struct scheduler *scheduler) {
    bool is_busy = scheduler->fetch.phase != FETCH_NONE || !TAILQ_EMPTY(&scheduler->running);
    bool urgent = scheduler_is_sending(scheduler) || (is_busy && scheduler->cache_op_count > 0);
    for (int32_t i = 0; i < scheduler->cache_op_count; i++)
        urgent |= scheduler->cache_ops[i].kind == CACHE_GATHER;
    return urgent;
}

bool scheduler_is_sending(const struct scheduler *scheduler) {
    return scheduler->donor != NO_DONOR;
}

const struct step_plan *scheduler_plan(struct scheduler *scheduler) {
    INVARIANT(scheduler->event_count == 0);
    uint64_t in_flight = scheduler->planned - scheduler->committed;
    if (in_flight == STEPS_IN_FLIGHT)
        return NULL;
    struct planned_step *step = begin_step(scheduler);
    struct step_plan *plan = &step->plan;
    if (in_flight == 0 && scheduler_is_sending(scheduler))
        send_cache(scheduler);
    if (in_flight == 0)
        advance_fetch(scheduler);
    if (!scheduler_is_sending(scheduler))
        add_rows(scheduler, step, in_flight > 0);
    if (plan->segment_count == 0 && plan->tower.pieces == 0 &&
        (in_flight > 0 || !has_urgent_cache_op(scheduler)))
        return NULL;

    choose_layout(scheduler, step);
    plan->expert_form = choose_form(&scheduler->config, plan);
    plan->cache_op_count = scheduler->cache_op_count;
    memcpy(plan->cache_ops, scheduler->cache_ops,
           (size_t)plan->cache_op_count * sizeof *plan->cache_ops);
    step->cache_clock = scheduler->cache.clock;
    scheduler->cache_op_count = 0;
    scheduler->planned++;
    scheduler->counters.sequence_parallel_steps += plan->sequence_parallel;
    scheduler->counters.steps_ahead += in_flight;
    scheduler->counters.index_steps[plan->index_split] += plan->segment_count > 0;
    return plan;
}
