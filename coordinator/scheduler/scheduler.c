#include "coordinator/scheduler/scheduler.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "coordinator/scheduler/page_pool.h"
#include "proto/alloc.h"

enum { NO_SLOT = -1 };

struct sequence {
    TAILQ_ENTRY(sequence) link;
    struct sequence_spec spec;
    int32_t slot;
    int32_t length; /* rows that the workers have finished */
    int32_t generated, last_token;
    int32_t *pages, page_count, page_limit;
    bool in_flight, ended;
};

TAILQ_HEAD(sequence_list, sequence);

struct scheduler {
    struct scheduler_config config;
    struct sequence_list queue, running; /* both oldest first */
    int32_t queued;
    int32_t free_slots[MAX_SLOTS], free_slot_count;
    struct page_pool pool;
    struct step_plan plan;               /* has segments only while it is in flight */
    struct sequence *planned[MAX_SLOTS]; /* each segment's */
};

struct scheduler *scheduler_create(const struct scheduler_config *config) {
    INVARIANT(config->slots >= 1 && config->slots <= MAX_SLOTS && config->chunk >= 1);
    struct scheduler *scheduler = allocate(1, sizeof *scheduler);
    scheduler->config = *config;
    TAILQ_INIT(&scheduler->queue);
    TAILQ_INIT(&scheduler->running);
    for (int32_t slot = config->slots - 1; slot >= 0; slot--)
        scheduler->free_slots[scheduler->free_slot_count++] = slot;
    page_pool_init(&scheduler->pool, config->pages);

    struct step_plan *plan = &scheduler->plan;
    size_t rows = (size_t)step_rows_limit(config->chunk, config->slots);
    plan->segments = allocate((size_t)config->slots, sizeof *plan->segments);
    plan->tokens = allocate(rows, sizeof *plan->tokens);
    plan->pages = allocate(rows, sizeof *plan->pages); /* a row opens one page at most */
    return scheduler;
}

static void free_sequence(struct sequence *sequence) {
    free(sequence->pages);
    free(sequence);
}

static void free_list(struct sequence_list *list) {
    for (struct sequence *sequence = TAILQ_FIRST(list), *next; sequence != NULL; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        free_sequence(sequence);
    }
}

void scheduler_free(struct scheduler *scheduler) {
    if (scheduler == NULL)
        return;
    free_list(&scheduler->queue);
    free_list(&scheduler->running);
    page_pool_destroy(&scheduler->pool);
    free(scheduler->plan.segments);
    free(scheduler->plan.tokens);
    free(scheduler->plan.pages);
    free(scheduler);
}

struct sequence *scheduler_submit(struct scheduler *scheduler, const struct sequence_spec *spec) {
    /* The last token of a reply is never fed back. */
    int32_t page_limit = pages_for(spec->prompt_count + MAX(spec->max_tokens - 1, 0));
    INVARIANT(spec->prompt_count > 0 && page_limit <= scheduler->config.pages);
    if (scheduler->queued >= scheduler->config.queue_limit)
        return NULL;
    struct sequence *sequence = allocate(1, sizeof *sequence);
    *sequence = (struct sequence){.spec = *spec, .slot = NO_SLOT, .page_limit = page_limit};
    TAILQ_INSERT_TAIL(&scheduler->queue, sequence, link);
    scheduler->queued++;
    return sequence;
}

static void dequeue(struct scheduler *scheduler, struct sequence *sequence) {
    TAILQ_REMOVE(&scheduler->queue, sequence, link);
    scheduler->queued--;
}

static void retire(struct scheduler *scheduler, struct sequence *sequence) {
    if (sequence->slot == NO_SLOT) {
        dequeue(scheduler, sequence);
    } else {
        TAILQ_REMOVE(&scheduler->running, sequence, link);
        scheduler->free_slots[scheduler->free_slot_count++] = sequence->slot;
        page_pool_release(&scheduler->pool, sequence->pages, sequence->page_count,
                          sequence->page_limit - sequence->page_count);
    }
    free_sequence(sequence);
}

void scheduler_cancel(struct scheduler *scheduler, struct sequence *sequence) {
    sequence->ended = true;
    if (!sequence->in_flight)
        retire(scheduler, sequence);
}

/* Nothing overtakes the head of the queue, or a large request could wait for ever. */
static void start_waiting_sequences(struct scheduler *scheduler) {
    struct sequence *sequence;
    while (scheduler->free_slot_count > 0 && (sequence = TAILQ_FIRST(&scheduler->queue)) != NULL &&
           page_pool_reserve(&scheduler->pool, sequence->page_limit)) {
        dequeue(scheduler, sequence);
        sequence->slot = scheduler->free_slots[--scheduler->free_slot_count];
        sequence->pages = allocate((size_t)sequence->page_limit, sizeof *sequence->pages);
        TAILQ_INSERT_TAIL(&scheduler->running, sequence, link);
    }
}

static struct segment *add_segment(struct scheduler *scheduler, struct sequence *sequence,
                                   const int32_t *tokens, int32_t rows) {
    struct step_plan *plan = &scheduler->plan;
    scheduler->planned[plan->segment_count] = sequence;
    sequence->in_flight = true;
    struct segment *segment = &plan->segments[plan->segment_count++];
    *segment = (struct segment){
        .slot = sequence->slot,
        .position = sequence->length,
        .rows = rows,
        .new_pages = pages_for(sequence->length + rows) - sequence->page_count,
        .output_rows = 1,
        .last_target = TOKEN_SAMPLED,
        .sampling = sequence->spec.sampling,
    };
    memcpy(plan->tokens + plan->token_count, tokens, (size_t)rows * sizeof *tokens);
    plan->token_count += rows;
    for (int32_t i = 0; i < segment->new_pages; i++) {
        int32_t page = page_pool_take(&scheduler->pool);
        sequence->pages[sequence->page_count++] = page;
        plan->pages[plan->page_count++] = page;
    }
    return segment;
}

static void add_prompt_rows(struct scheduler *scheduler, struct sequence *sequence, int32_t rows) {
    const struct sequence_spec *spec = &sequence->spec;
    int32_t end = sequence->length + rows;
    struct segment *segment =
        add_segment(scheduler, sequence, spec->prompt + sequence->length, rows);
    if (spec->score_prompt) {
        segment->output_rows = rows;
        if (end < spec->prompt_count)
            segment->last_target = spec->prompt[end];
    } else if (end < spec->prompt_count || spec->max_tokens == 0) {
        segment->output_rows = 0;
    }
}

/* Returns the furthest position among the prompt rows that it adds, or -1. */
static int32_t fill_with_prompts(struct scheduler *scheduler) {
    int32_t furthest = -1;
    struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        int32_t rows = MIN(sequence->spec.prompt_count - sequence->length,
                           scheduler->config.chunk - scheduler->plan.token_count);
        if (rows > 0) {
            add_prompt_rows(scheduler, sequence, rows);
            furthest = MAX(furthest, sequence->length + rows - 1);
        }
    }
    return furthest;
}

const struct step_plan *scheduler_plan(struct scheduler *scheduler) {
    const struct scheduler_config *config = &scheduler->config;
    struct step_plan *plan = &scheduler->plan;
    if (plan->segment_count > 0)
        return NULL;
    start_waiting_sequences(scheduler);

    int32_t longest = -1;
    struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (sequence->generated > 0) {
            add_segment(scheduler, sequence, &sequence->last_token, 1);
            longest = MAX(longest, sequence->length);
        }
    }
    int32_t furthest = fill_with_prompts(scheduler);
    if (config->ranks > 1 && config->split_rows_from != SPLIT_NEVER &&
        furthest >= config->split_rows_from)
        split_rows(plan, config->row_costs, config->ranks);
    else if (config->ranks > 1 && config->split_pools_from != SPLIT_NEVER &&
             longest >= config->split_pools_from && plan->token_count <= MAX_POOL_SPLIT_ROWS)
        plan->index_split = INDEX_SPLIT_POOLS;
    return plan->segment_count > 0 ? plan : NULL;
}

static void notify(struct sequence *sequence, struct sequence_event event) {
    if (sequence->ended)
        return;
    sequence->ended = event.kind == SEQUENCE_SPENT || event.kind == SEQUENCE_BROKEN;
    sequence->spec.notify(sequence->spec.owner, &event);
}

static void take_output(struct sequence *sequence, int32_t position, int32_t token, float logprob) {
    struct sequence_event event = {SEQUENCE_TOKEN, position, token, logprob};
    bool in_prompt = position < sequence->spec.prompt_count;
    if (!in_prompt && sequence->spec.max_tokens == 0)
        return;
    if (!isfinite(logprob)) {
        event.kind = SEQUENCE_BROKEN;
    } else if (in_prompt) {
        event.kind = SEQUENCE_SCORE;
        event.token = sequence->spec.prompt[position];
    } else {
        sequence->generated++;
        sequence->last_token = token;
    }
    notify(sequence, event);
}

static void commit_segment(struct sequence *sequence, const struct segment *segment,
                           const int32_t *tokens, const float *logprobs) {
    sequence->length += segment->rows;
    int32_t first_position = sequence->length - segment->output_rows + 1;
    for (int32_t i = 0; i < segment->output_rows && !sequence->ended; i++)
        take_output(sequence, first_position + i, tokens[i], logprobs[i]);

    struct sequence_event event = {.position = sequence->length};
    if (sequence->length < sequence->spec.prompt_count)
        event.kind = SEQUENCE_PROGRESS;
    else if (sequence->generated == sequence->spec.max_tokens)
        event.kind = SEQUENCE_SPENT;
    else
        return;
    notify(sequence, event);
}

void scheduler_commit(struct scheduler *scheduler, const struct step_result *result) {
    struct step_plan *plan = &scheduler->plan;
    INVARIANT(plan->segment_count > 0);
    int32_t outputs = 0;
    for (int32_t i = 0; i < plan->segment_count; i++) {
        const struct segment *segment = &plan->segments[i];
        struct sequence *sequence = scheduler->planned[i];
        INVARIANT(outputs + segment->output_rows <= result->count);
        commit_segment(sequence, segment, result->tokens + outputs, result->logprobs + outputs);
        outputs += segment->output_rows;
        sequence->in_flight = false;
        if (sequence->ended)
            retire(scheduler, sequence);
    }
    *plan = (struct step_plan){
        .segments = plan->segments, .tokens = plan->tokens, .pages = plan->pages};
}

struct scheduler_load scheduler_load(const struct scheduler *scheduler) {
    return (struct scheduler_load){
        .queued = scheduler->queued,
        .running = scheduler->config.slots - scheduler->free_slot_count,
        .pages_used = scheduler->pool.total - scheduler->pool.free,
    };
}

struct sequence_progress sequence_progress(const struct sequence *sequence) {
    return (struct sequence_progress){sequence->slot != NO_SLOT, sequence->length,
                                      sequence->generated};
}
