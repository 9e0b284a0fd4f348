#include "worker/model/step.h"

static struct step_arrays lay_out_arrays(void *memory, size_t spans, size_t rows, size_t outputs) {
    struct arena arena = {memory, 0};
    struct step_arrays arrays;
    arrays.digest = arena_take(&arena, 1, sizeof *arrays.digest);
    arrays.output_tokens = arena_take(&arena, outputs, sizeof *arrays.output_tokens);
    arrays.logprobs = arena_take(&arena, outputs, sizeof *arrays.logprobs);
    arrays.result_bytes = arena.used;
    arrays.spans = arena_take(&arena, spans, sizeof *arrays.spans);
    arrays.places = arena_take(&arena, rows, sizeof *arrays.places);
    arrays.ranges = arena_take(&arena, rows, sizeof *arrays.ranges);
    arrays.tokens = arena_take(&arena, rows, sizeof *arrays.tokens);
    arrays.output_rows = arena_take(&arena, outputs, sizeof *arrays.output_rows);
    arrays.draws = arena_take(&arena, outputs, sizeof *arrays.draws);
    arrays.bytes = arena.used;
    return arrays;
}

void step_builder_lay_out(struct step_builder *builder, const struct share *share,
                          struct device *device, struct arena *arena) {
    const struct assignment *assignment = &share->assignment;
    builder->share = share;
    builder->device = device;
    builder->table_pages = ceil_div(assignment->context, PAGE_TOKENS);
    builder->array_bytes =
        lay_out_arrays(NULL, assignment->slots, assignment->max_rows, assignment->max_rows).bytes;
    builder->device_arrays = arena_take(arena, 1, builder->array_bytes);
    builder->device_tables =
        arena_take(arena, (size_t)assignment->slots * builder->table_pages, sizeof(int32_t));
}

static struct status check_range(const char *what, const int32_t *values, int32_t count,
                                 int32_t limit) {
    for (int32_t i = 0; i < count; i++)
        if (values[i] < 0 || values[i] >= limit)
            return status_error(STATUS_INVALID, "%s %d is out of range: there are %d", what,
                                values[i], limit);
    return status_ok();
}

static struct status check_segment(const struct step_builder *builder,
                                   const struct segment *segment) {
    const struct share *share = builder->share;
    TRY(check_range("slot", &segment->slot, 1, share->assignment.slots));
    if (segment->last_target != TOKEN_SAMPLED)
        TRY(check_range("token", &segment->last_target, 1, share->shape.vocabulary));
    const struct sequence *sequence = &builder->sequences[segment->slot];
    if (segment->position != 0 && segment->position != sequence->length)
        return status_error(STATUS_INVALID,
                            "slot %d holds %d tokens and cannot go on at position %d",
                            segment->slot, sequence->length, segment->position);
    int32_t end = segment->position + segment->rows;
    if (end > share->assignment.context)
        return status_error(STATUS_INVALID, "slot %d would hold %d tokens, past the context of %d",
                            segment->slot, end, share->assignment.context);
    int32_t pages = (segment->position ? sequence->pages : 0) + segment->new_pages;
    if (pages < ceil_div(end, PAGE_TOKENS) || pages > builder->table_pages)
        return status_error(STATUS_INVALID, "slot %d would have %d pages for %d tokens",
                            segment->slot, pages, end);
    return status_ok();
}

static struct status check_plan(const struct step_builder *builder, const struct step_plan *plan) {
    const struct share *share = builder->share;
    if (plan->token_count > share->assignment.max_rows)
        return status_error(STATUS_INVALID, "it has %d rows, and at most %d were agreed",
                            plan->token_count, share->assignment.max_rows);
    if (plan->index_split == INDEX_SPLIT_ROWS &&
        plan->row_bounds[share->assignment.ranks] != plan->token_count)
        return status_error(STATUS_INVALID, "it gives rows to more than the group's %d ranks",
                            share->assignment.ranks);
    TRY(check_range("token", plan->tokens, plan->token_count, share->shape.vocabulary));
    TRY(check_range("page", plan->pages, plan->page_count, builder->pages));
    for (int32_t i = 0; i < plan->segment_count; i++)
        TRY(check_segment(builder, &plan->segments[i]));
    return status_ok();
}

/* Every row is final, so the state moves to the last chunk boundary. */
static struct span extend_sequence(struct step_builder *builder, const struct segment *segment,
                                   const int32_t *new_pages, const struct batch *so_far) {
    struct sequence *sequence = &builder->sequences[segment->slot];
    if (segment->position == 0)
        *sequence = (struct sequence){0};
    if (segment->new_pages > 0)
        builder->device->ops->upload(
            builder->device,
            builder->device_tables + (size_t)segment->slot * builder->table_pages + sequence->pages,
            new_pages, segment->new_pages * sizeof *new_pages);
    sequence->pages += segment->new_pages;
    sequence->length += segment->rows;
    struct span span = {.slot = segment->slot,
                        .position = segment->position,
                        .first_row = so_far->rows,
                        .rows = segment->rows,
                        .state_from = sequence->state_position,
                        .state_to = sequence->length / DELTA_CHUNK * DELTA_CHUNK,
                        .first_chunk = so_far->chunks};
    sequence->state_position = span.state_to;
    return span;
}

/* The pools of a span that this rank scores. */
static struct slice own_pools(const struct step *step, const struct assignment *group,
                              const struct span *span) {
    int32_t pools = (int32_t)round_up(finished_pools(span_end(span) - 1), PAGE_POOLS);
    if (step->index_split != INDEX_SPLIT_POOLS)
        return (struct slice){0, pools};
    struct slice own = slice_of(pools, PAGE_POOLS, group->ranks, group->rank);
    return own.count > 0 ? own : (struct slice){0, 0};
}

static void add_rows(struct step *step, const struct share *share, const struct span *span) {
    struct slice own = own_pools(step, &share->assignment, span);
    int32_t index = step->batch.span_count++;
    step->host.spans[index] = *span;
    for (int32_t position = span->position; position < span_end(span); position++) {
        int32_t row = step->batch.rows++;
        step->host.places[row] = (struct row_place){index, span->slot, position};
        step->host.ranges[row] = (struct pool_range){
            own.first, min_i32(max_i32(finished_pools(position) - own.first, 0), own.count)};
    }
    step->batch.chunks += span_chunks(span);
    step->selects |= finished_pools(span_end(span) - 1) > share->k;
}

static void add_outputs(struct step *step, const struct segment *segment) {
    int32_t end = step->batch.rows;
    for (int32_t row = end - segment->output_rows; row < end; row++, step->outputs++) {
        step->host.output_rows[step->outputs] = row;
        step->host.draws[step->outputs] =
            (struct draw){segment->sampling, step->host.places[row].position,
                          row + 1 < end ? step->host.tokens[row + 1] : segment->last_target};
    }
}

struct status step_build(struct step_builder *builder, const struct step_plan *plan,
                         struct step *step) {
    TRY(check_plan(builder, plan));
    size_t outputs = 0;
    for (int32_t i = 0; i < plan->segment_count; i++)
        outputs += plan->segments[i].output_rows;
    *step = (struct step){
        .host =
            lay_out_arrays(builder->host_arrays, plan->segment_count, plan->token_count, outputs),
        .device =
            lay_out_arrays(builder->device_arrays, plan->segment_count, plan->token_count, outputs),
        .index_split = builder->share->assignment.ranks > 1 ? plan->index_split : INDEX_SPLIT_NONE,
    };
    step->batch = (struct batch){step->device.spans, step->device.places, builder->device_tables,
                                 .table_pages = builder->table_pages};
    memcpy(step->row_bounds, plan->row_bounds, sizeof step->row_bounds);
    memcpy(step->host.tokens, plan->tokens, plan->token_count * sizeof *plan->tokens);
    *step->host.digest = 0;

    for (int32_t i = 0, page = 0; i < plan->segment_count; page += plan->segments[i++].new_pages) {
        const struct segment *segment = &plan->segments[i];
        struct span span = extend_sequence(
            builder, segment, segment->new_pages ? &plan->pages[page] : NULL, &step->batch);
        add_rows(step, builder->share, &span);
        add_outputs(step, segment);
    }
    builder->device->ops->upload(builder->device, builder->device_arrays, builder->host_arrays,
                                 step->host.bytes);
    return status_ok();
}
