#include "worker/runner/step_builder.h"

#include "base/alloc.h"
#include "worker/runner/plan_check.h"

_Static_assert((int)MAX_OPEN_ROWS < TAIL_ROWS - CONV_TAPS, "the tail buffers hold every open row");

/* A repeat must be longer to be trusted over the MTP layer than over nothing. */
enum { LEAST_REPEAT = 3, LEAST_REPEAT_OVER_MTP = 8 };

/* Rows with up to this many scores have a quicker select. */
enum { NARROW_STRIDE = 8192 };

struct step_size {
    size_t spans, rows, outputs;
};

static struct step_arrays lay_out_arrays(void *memory, size_t offset, struct step_size size) {
    struct arena arena = {memory ? (char *)memory + offset : NULL, 0};
    struct step_arrays arrays;
    arrays.digests = arena_take(&arena, 1, sizeof *arrays.digests);
    arrays.output_tokens = arena_take(&arena, size.outputs, sizeof *arrays.output_tokens);
    arrays.logprobs = arena_take(&arena, size.outputs, sizeof *arrays.logprobs);
    arrays.tokens = arena_take(&arena, size.rows + 1, sizeof *arrays.tokens);
    arrays.result_bytes = arena.used;
    arrays.spans = arena_take(&arena, size.spans, sizeof *arrays.spans);
    arrays.places = arena_take(&arena, size.rows, sizeof *arrays.places);
    arrays.ranges = arena_take(&arena, size.rows, sizeof *arrays.ranges);
    arrays.output_rows = arena_take(&arena, size.outputs, sizeof *arrays.output_rows);
    arrays.draws = arena_take(&arena, size.outputs, sizeof *arrays.draws);
    arrays.next_tokens = arena_take(&arena, size.rows, sizeof *arrays.next_tokens);
    arrays.kept_rows = arena_take(&arena, size.rows, sizeof *arrays.kept_rows);
    arrays.bytes = arena.used;
    return arrays;
}

/* The ranges of a rank's rows can cut a sequence in each microbatch. */
static struct step_size owned_size(size_t spans, size_t rows) {
    return (struct step_size){spans + MAX_MICROBATCHES, rows, 0};
}

void step_builder_lay_out(struct step_builder *builder, struct arena *arena) {
    const struct sharding *sharding = builder->sharding;
    size_t slots = sharding->assignment.slots, rows = sharding->assignment.max_rows;
    builder->table_pages = ceil_div(sharding->assignment.context, PAGE_TOKENS);
    builder->array_bytes =
        lay_out_arrays(NULL, 0, (struct step_size){slots, rows, rows}).bytes +
        lay_out_arrays(NULL, 0, owned_size(slots, rows)).bytes +
        MAX_DRAFTS * lay_out_arrays(NULL, 0, (struct step_size){slots, slots, slots}).bytes;
    builder->device_arrays = arena_take(arena, 1, builder->array_bytes);
    builder->device_tables = arena_take(arena, slots * builder->table_pages, sizeof(int32_t));
    builder->memory.tallies = builder->history.device_tallies =
        arena_take(arena, slots * sharding->shape.vocabulary, sizeof(struct tally));
    builder->memory.masks =
        arena_take(arena, slots * mask_words(sharding->assignment.tokens), sizeof(uint32_t));
    builder->memory.alternatives =
        arena_take(arena, rows * MAX_ALTERNATIVES, sizeof(struct token_value));
    builder->memory.kept_states =
        arena_take(arena, sharding->has_mtp ? slots * KEPT_STATES * sharding->shape.hidden : 0,
                   dtype_bytes(builder->device->activation_type));
}

struct status step_builder_open(struct step_builder *builder, struct store *store,
                                int32_t snapshots) {
    builder->store = store;
    builder->snapshots = snapshots;
    history_allocate(&builder->history, builder->sharding, store);
    builder->alternatives =
        allocate((size_t)builder->sharding->assignment.max_rows * MAX_ALTERNATIVES,
                 sizeof *builder->alternatives);
    return builder->device->ops->allocate_host(builder->device, builder->array_bytes,
                                               &builder->host_arrays);
}

size_t step_builder_host_bytes(const struct step_builder *builder) {
    size_t alternatives = (size_t)builder->sharding->assignment.max_rows * MAX_ALTERNATIVES;
    return history_bytes(builder->sharding) + alternatives * sizeof *builder->alternatives +
           builder->array_bytes;
}

void step_builder_close(struct step_builder *builder) {
    history_free(&builder->history);
    free(builder->alternatives);
    if (builder->host_arrays)
        builder->device->ops->release_host(builder->device, builder->host_arrays);
}

void step_note_cache_op(struct step_builder *builder, struct cache_op op) {
    struct state_marks *marks =
        op.kind == CACHE_SAVE || op.kind == CACHE_RESTORE ? builder->saved : builder->store->marks;
    if (op.kind == CACHE_SAVE || op.kind == CACHE_GATHER)
        marks[op.to] = (struct state_marks){builder->sequences[op.from].length,
                                            builder->sequences[op.from].state_position};
    if (op.kind == CACHE_RESTORE || op.kind == CACHE_SCATTER)
        builder->sequences[op.to] = (struct slot_sequence){
            .length = marks[op.from].length, .state_position = marks[op.from].state_position};
}

static void add_pages(struct step_builder *builder, const struct segment *segment,
                      const int32_t *pages) {
    struct slot_sequence *sequence = &builder->sequences[segment->slot];
    size_t bytes = segment->new_pages * sizeof *pages;
    memcpy(builder->history.slots[segment->slot].pages + sequence->pages, pages, bytes);
    builder->device->ops->upload(builder->device,
                                 builder->device_tables +
                                     (size_t)segment->slot * builder->table_pages + sequence->pages,
                                 pages, bytes);
    sequence->pages += segment->new_pages;
}

/* N-gram drafts go into the history at once. MTP drafts are not known until the step has run. */
static void fill_drafts(struct history *history, struct running_segment *running) {
    struct segment *segment = &running->segment;
    int32_t slot = segment->slot, length = segment->position + 1, source = 0;
    if (segment->ngram_drafts > 0)
        source = history_find_repeat(
            history, slot, length, segment->mtp_drafts > 0 ? LEAST_REPEAT_OVER_MTP : LEAST_REPEAT);
    running->copied = source > 0;
    if (running->copied)
        segment->mtp_drafts = 0;
    else
        segment->ngram_drafts = 0;
    segment->rows = segment->output_rows = 1 + segment->mtp_drafts + segment->ngram_drafts;
    for (int32_t i = 0; i < segment->ngram_drafts; i++)
        *history_token(history, slot, length + i) =
            vocabulary_token(history->sharding, *history_token(history, slot, source + i));
}

/* Where a segment's entries begin in the plan's arrays. */
struct plan_cursor {
    int32_t token, page, bias, mask_word;
};

static struct running_segment take_segment(struct step_builder *builder,
                                           const struct step_plan *plan,
                                           const struct segment *planned, struct plan_cursor at) {
    struct history *history = &builder->history;
    struct slot_sequence *sequence = &builder->sequences[planned->slot];
    if (planned->position == 0)
        *sequence = (struct slot_sequence){0};
    if (!sequence->begun)
        history_open(history, planned->slot, planned->biases > 0 ? &plan->biases[at.bias] : NULL,
                     planned->biases);
    if (planned->new_pages > 0)
        add_pages(builder, planned, &plan->pages[at.page]);
    if (planned->mask_words > 0)
        builder->device->ops->upload(
            builder->device, builder->memory.masks + (size_t)planned->slot * planned->mask_words,
            &plan->masks[at.mask_word], planned->mask_words * sizeof *plan->masks);

    struct running_segment running = {.segment = *planned, .state_from = sequence->state_position};
    struct segment *segment = &running.segment;
    if (planned->position == POSITION_NEXT)
        segment->position = sequence->length;
    segment->last_target = vocabulary_token(builder->sharding, segment->last_target);
    history_take_back(history, builder->device, segment);
    for (int32_t i = 0; i < segment->rows; i++)
        *history_token(history, segment->slot, segment->position + i) = plan->tokens[at.token + i];
    if (planned->position == POSITION_NEXT)
        *history_token(history, segment->slot, segment->position) = sequence->next_token;
    sequence->state_position = state_after(segment, sequence->state_position);
    if (is_speculative(segment))
        fill_drafts(history, &running);
    sequence->length = segment->position + segment->rows;
    sequence->begun = true;
    sequence->sampled = false;
    return running;
}

/* Gives the pools of a span that a rank scores. */
static struct slice pools_of(const struct step *step, const struct span *span, int32_t ranks,
                             int32_t rank) {
    int32_t pools = (int32_t)round_up(finished_pools(span_end(span) - 1), PAGE_POOLS);
    if (step->index_split != INDEX_SPLIT_POOLS)
        return (struct slice){0, pools};
    struct slice own = slice_of(pools, PAGE_POOLS, ranks, rank);
    return own.count > 0 ? own : (struct slice){0, 0};
}

static void add_rows(struct step *step, const struct sharding *sharding, struct span span) {
    const struct assignment *group = &sharding->assignment;
    struct slice own = pools_of(step, &span, group->ranks, group->rank);
    int32_t most_pools = max_i32(pools_of(step, &span, group->ranks, 0).count, PAGE_POOLS);
    step->score_stride = max_i32(step->score_stride, most_pools);
    int32_t index = step->batch.span_count++, end = span_end(&span);
    span.first_row = step->batch.rows;

    step->host.spans[index] = span;
    for (int32_t position = span.position; position < end; position++) {
        int32_t row = step->batch.rows++;
        step->host.places[row] = (struct row_place){index, span.slot, position};
        step->host.ranges[row] = (struct pool_range){
            own.first, min_i32(max_i32(finished_pools(position) - own.first, 0), own.count)};
        step->host.kept_rows[row] = end - position <= KEPT_STATES
                                        ? span.slot * KEPT_STATES + position % KEPT_STATES
                                        : NO_ROW;
    }
    step->batch.chunks += span_chunks(&span);
    step->selects |= finished_pools(end - 1) > sharding->k;
}

static void add_outputs(struct step_builder *builder, struct step *step,
                        const struct running_segment *running) {
    const struct segment *segment = &running->segment;
    bool speculative = is_speculative(segment);
    bool adjusted = segment->output_rows > 0 && segment->last_target == TOKEN_SAMPLED &&
                    history_tally(&builder->history, builder->device, segment,
                                  segment->position + (speculative ? 1 : segment->rows));
    bool masked = segment->mask_words > 0; /* until a row has sampled */
    for (int32_t i = segment->rows - segment->output_rows; i < segment->rows; i++) {
        int32_t row = running->first_row + i;
        bool given = !speculative && i + 1 < segment->rows;
        int32_t target = given ? step->host.tokens[row + 1] : segment->last_target;
        step->host.output_rows[step->outputs] = row;
        step->host.draws[step->outputs++] =
            (struct draw){.sampling = segment->sampling,
                          .position = segment->position + i,
                          .target = target,
                          .alternatives = segment->alternatives,
                          .row = row,
                          .drafts = speculative ? i : 0,
                          .slot = segment->slot,
                          .adjusted = adjusted,
                          .masked = masked && target == TOKEN_SAMPLED};
        masked = masked && target != TOKEN_SAMPLED;
    }
}

static void add_segment(struct step_builder *builder, struct step *step,
                        struct running_segment *running) {
    const struct segment *segment = &running->segment;
    running->first_row = step->batch.rows;
    running->first_output = step->outputs;
    int32_t *tokens = step->host.tokens + running->first_row;
    for (int32_t i = 0; i < segment->rows; i++)
        tokens[i] =
            vocabulary_token(builder->sharding, *history_token(&builder->history, segment->slot,
                                                               segment->position + i));
    for (int32_t i = 0; i < segment->rows; i++)
        step->host.next_tokens[running->first_row + i] =
            i + 1 < segment->rows ? tokens[i + 1] : max_i32(segment->last_target, 0);
    add_rows(step, builder->sharding,
             (struct span){.slot = segment->slot,
                           .position = segment->position,
                           .rows = segment->rows,
                           .state_from = running->state_from,
                           .state_to = builder->sequences[segment->slot].state_position});
    add_outputs(builder, step, running);
}

/* Points each image row at its embedding, which follows the vocabulary's. Within an image the MTP
 * layer takes the next row's too. Before one it keeps the placeholder, since the tower may not have
 * run yet. */
static void use_image_embeddings(const struct step_builder *builder, const struct step_plan *plan,
                                 struct step *step) {
    const int32_t *token = plan->tokens, *embedding_row = plan->embedding_rows;
    for (int32_t i = 0; i < plan->segment_count; i++) {
        const struct segment *segment = &plan->segments[i];
        int32_t row = builder->running[i].first_row, end = row + segment->rows;
        for (; row < end; row++, token++) {
            if (!is_image_token(*token))
                continue;
            step->host.tokens[row] = builder->sharding->shape.vocabulary + *embedding_row++;
            if (is_image_token(row + 1 < end ? token[1] : segment->last_target))
                step->host.next_tokens[row] = step->host.tokens[row] + 1;
        }
    }
}

static struct step empty_step(const struct step_builder *builder, size_t offset,
                              struct step_size size) {
    INVARIANT(builder->host_arrays != NULL);
    struct step step = {.host = lay_out_arrays(builder->host_arrays, offset, size),
                        .device = lay_out_arrays(builder->device_arrays, offset, size),
                        .memory = builder->memory,
                        .microbatches = 1,
                        .microbatch_rows = (int32_t)size.rows};
    step.batch = (struct batch){step.device.spans, step.device.places, builder->device_tables,
                                .table_pages = builder->table_pages};
    return step;
}

/* The MTP layer's row p foretells the choice of the trunk's row p + 1, and draws as that will. A
 * segment that has all its drafts pads the later levels with a row at its own first position. The
 * trunk's pass will overwrite what that leaves in the cache. */
static void add_draft_row(const struct step_builder *builder, const struct step *step,
                          const struct running_segment *running, struct step *level) {
    const struct segment *segment = &running->segment;
    int32_t row = level->outputs++, number = step->level_count;
    bool is_padding = number >= segment->mtp_drafts;
    add_rows(level, builder->sharding,
             (struct span){.slot = segment->slot,
                           .position = segment->position + (is_padding ? 0 : number - 1),
                           .rows = 1,
                           .state_from = running->state_from,
                           .state_to = running->state_from});
    level->host.next_tokens[row] = step->host.tokens[running->first_row];
    level->host.output_rows[row] = row;
    level->host.draws[row] =
        is_padding ? (struct draw){.target = TOKEN_SAMPLED, .row = step->batch.rows - 1}
                   : step->host.draws[running->first_output + number];
    level->host.draws[row].alternatives = 0;
}

/* Puts the levels' arrays at `offset`, and gives where they end. In a decode step they all take the
 * trunk's indexer settings, which cover their positions too. */
static size_t add_levels(struct step_builder *builder, struct step *step, size_t offset) {
    const struct running_segment *drafting[MAX_SLOTS];
    size_t count = 0;
    int32_t depth = 0;
    for (int32_t i = 0; i < builder->running_count; i++) {
        depth = max_i32(depth, builder->running[i].segment.mtp_drafts);
        if (builder->running[i].segment.mtp_drafts > 0)
            drafting[count++] = &builder->running[i];
    }
    for (step->levels = builder->levels; step->level_count < depth; step->level_count++) {
        struct step *level = &builder->levels[step->level_count];
        *level = empty_step(builder, offset, (struct step_size){count, count, count});
        offset += level->host.bytes;
        level->device.digests = step->device.digests;
        level->device.logprobs = NULL;
        level->index_split =
            step->index_split == INDEX_SPLIT_POOLS ? INDEX_SPLIT_POOLS : INDEX_SPLIT_NONE;
        for (size_t i = 0; i < count; i++)
            add_draft_row(builder, step, drafting[i], level);
        if (is_decode_step(step)) {
            level->selects = step->selects;
            level->score_stride = step->score_stride;
        }
    }
    return offset;
}

/* A decode step's arrays lie at the same addresses whatever its size. */
static struct step_size padded_size(const struct assignment *group, struct step_size size) {
    int32_t rows = min_i32(MAX_DECODE_ROWS, group->max_rows);
    if (size.rows > MAX_DECODE_ROWS)
        return size;
    return (struct step_size){min_i32(rows, group->slots), rows, rows};
}

/* Makes the step look like every other decode step of as many rows, so that few graphs serve all.
 * Empty spans and a wide stride cost next to nothing. An extra row would read more experts. */
static void pad_decode_step(struct step *step, const struct assignment *group) {
    struct batch *batch = &step->batch;
    for (; batch->span_count < min_i32(batch->rows, group->slots); batch->span_count++)
        step->host.spans[batch->span_count] = (struct span){0};
    int32_t widest = ceil_div(group->context, PAGE_TOKENS) * PAGE_POOLS;
    step->score_stride =
        step->score_stride <= NARROW_STRIDE ? min_i32(NARROW_STRIDE, widest) : widest;
}

static void divide_into_microbatches(struct step *step, const struct assignment *group,
                                     int32_t rows) {
    bool overlaps = group->ranks > 1 && group->overlap_rows > 0 &&
                    rows >= max_i32(group->overlap_rows, MAX_MICROBATCHES);
    int32_t ranges = group->ranks * (overlaps ? MAX_MICROBATCHES : 1);
    step->microbatch_rows = group->ranks * max_i32(ceil_div(rows, ranges), 1);
    step->microbatches = ceil_div(rows, step->microbatch_rows);
}

static void divide_among_owners(struct step *step, struct step *owned, int32_t ranks) {
    owned->microbatches = step->microbatches;
    owned->microbatch_rows = step->microbatch_rows / ranks;
    step->owned = owned;
}

/* Makes the step of this rank's rows, with its arrays at `offset`, and gives where those end. */
static size_t add_owned_step(struct step_builder *builder, struct step *step, size_t offset) {
    const struct assignment *group = &builder->sharding->assignment;
    struct step *owned = &builder->owned;
    int32_t most_rows =
        min_i32(step->batch.rows, step->microbatches * step->microbatch_rows / group->ranks);
    *owned = empty_step(builder, offset, owned_size(step->batch.span_count, most_rows));
    divide_among_owners(step, owned, group->ranks);
    for (int32_t microbatch = 0; microbatch < step->microbatches; microbatch++) {
        int32_t row = (microbatch * group->ranks + group->rank) * owned->microbatch_rows;
        int32_t end = min_i32(row + owned->microbatch_rows, step->batch.rows);
        while (row < end) {
            struct span span = step->host.spans[step->host.places[row].span];
            span.position += row - span.first_row;
            span.rows = min_i32(span.first_row + span.rows, end) - row;
            add_rows(owned, builder->sharding, span);
            row += span.rows;
        }
    }
    return offset + owned->host.bytes;
}

/* The bits of `number` choose among the kinds of step that use scratch differently. This rank picks
 * for every row, and owns as many as any can. Two levels of drafts stand for any number. */
bool step_largest(struct step_builder *builder, int32_t number, struct step *step) {
    enum { HAS_OUTPUTS = 1, DECODES = 2, SEQUENCE_PARALLEL = 4, KINDS = 8 };
    const struct assignment *group = &builder->sharding->assignment;
    enum index_split split = number / KINDS;
    int32_t most = split == INDEX_SPLIT_POOLS ? MAX_POOL_SPLIT_ROWS : MAX_STEP_ROWS;
    int32_t rows = min_i32(group->max_rows, number & DECODES ? MAX_DECODE_ROWS : most);
    /* These steps never run, so their digests need only an address. */
    static struct step_digests unused_digests;
    struct step largest = {.device.digests = &unused_digests,
                           .batch.rows = min_i32(rows, group->slots),
                           .outputs = min_i32(rows, group->slots),
                           .microbatches = 1,
                           .microbatch_rows = (int32_t)round_up(rows, group->ranks),
                           .selects = true,
                           .score_stride = ceil_div(group->context, PAGE_TOKENS) * PAGE_POOLS};
    builder->owned = largest;
    largest.index_split = split == INDEX_SPLIT_POOLS ? split : INDEX_SPLIT_NONE;
    *step = builder->levels[0] = builder->levels[1] = largest;
    step->batch.rows = rows;
    step->outputs = number & HAS_OUTPUTS ? rows : 0;
    if (!(number & DECODES))
        divide_into_microbatches(step, group, rows);
    if (number & SEQUENCE_PARALLEL)
        divide_among_owners(step, &builder->owned, group->ranks);
    builder->owned.batch.rows = step->microbatches * step->microbatch_rows / group->ranks;
    step->index_split = split;
    for (int32_t rank = group->rank + 1; rank <= MAX_RANKS; rank++)
        step->row_bounds[rank] = rows;
    step->levels = builder->levels;
    step->level_count = builder->sharding->has_mtp ? 2 : 0;
    return number < (group->ranks > 1 ? KINDS * INDEX_SPLITS : SEQUENCE_PARALLEL);
}

struct status step_begin(struct step_builder *builder, const struct step_plan *plan,
                         struct step *step) {
    TRY(check_plan(builder, plan));
    *step = empty_step(builder, 0, (struct step_size){0});
    *step->host.digests = (struct step_digests){0};
    builder->device->ops->upload(builder->device, step->device.digests, step->host.digests,
                                 sizeof *step->host.digests);
    return status_ok();
}

struct status step_build(struct step_builder *builder, const struct step_plan *plan,
                         struct step *step) {
    struct step_size size = {.spans = builder->running_count = plan->segment_count};
    struct plan_cursor at = {0};
    for (int32_t i = 0; i < plan->segment_count; i++) {
        const struct segment *segment = &plan->segments[i];
        TRY(check_segment(builder, segment));
        builder->running[i] = take_segment(builder, plan, segment, at);
        at = (struct plan_cursor){at.token + segment->rows, at.page + segment->new_pages,
                                  at.bias + segment->biases, at.mask_word + segment->mask_words};
        size.rows += builder->running[i].segment.rows;
        size.outputs += builder->running[i].segment.output_rows;
    }

    const struct assignment *group = &builder->sharding->assignment;
    *step = empty_step(builder, 0, padded_size(group, size));
    step->index_split = group->ranks > 1 ? plan->index_split : INDEX_SPLIT_NONE;
    step->expert_form = plan->expert_form;
    divide_into_microbatches(step, group, (int32_t)size.rows);
    for (int32_t rank = 0; rank <= MAX_RANKS; rank++)
        step->row_bounds[rank] = min_i32(plan->row_bounds[rank], (int32_t)size.rows);
    for (int32_t i = 0; i < plan->segment_count; i++)
        add_segment(builder, step, &builder->running[i]);
    use_image_embeddings(builder, plan, step);
    size_t end = step->host.bytes;
    if (plan->sequence_parallel && group->ranks > 1)
        end = add_owned_step(builder, step, end);
    if (is_decode_step(step))
        pad_decode_step(step, group);
    end = add_levels(builder, step, end);
    size_t first = (char *)step->host.output_tokens - (char *)builder->host_arrays;
    builder->device->ops->upload(builder->device, (char *)builder->device_arrays + first,
                                 step->host.output_tokens, end - first);
    return status_ok();
}
