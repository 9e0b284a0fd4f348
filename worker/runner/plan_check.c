#include "worker/runner/plan_check.h"

static struct status check_range(const char *what, const int32_t *values, int32_t count,
                                 int32_t limit) {
    for (int32_t i = 0; i < count; i++)
        if (values[i] < 0 || values[i] >= limit)
            return status_error(STATUS_INVALID, "%s %d is out of range: there are %d", what,
                                values[i], limit);
    return status_ok();
}

static bool is_send(struct cache_op op) {
    return op.kind == CACHE_SEND_PAGE || op.kind == CACHE_SEND_POINT;
}

static struct status check_cache_op(const struct step_builder *builder,
                                    const struct step_plan *plan, struct cache_op op) {
    const struct range {
        const char *name;
        int32_t count;
    } slot = {"slot", builder->sharding->assignment.slots},
      snapshot = {"snapshot", builder->snapshots}, page = {"page", builder->store->pages},
      point = {"point", builder->store->points},
      rank = {"rank", builder->sharding->assignment.ranks};
    const struct range ends[][2] = {
        [CACHE_SAVE] = {slot, snapshot},    [CACHE_RESTORE] = {snapshot, slot},
        [CACHE_COPY_PAGE] = {page, page},   [CACHE_GATHER] = {slot, point},
        [CACHE_SCATTER] = {point, slot},    [CACHE_SEND_PAGE] = {rank, page},
        [CACHE_SEND_POINT] = {rank, point}, [CACHE_SHARE_PAGE] = {rank, page},
        [CACHE_SHARE_POINT] = {rank, point}};
    if (op.kind == CACHE_COPY_PAGE && op.from == op.to)
        return status_error(STATUS_INVALID, "it copies page %d onto itself", op.to);
    if (is_send(op) != is_send(plan->cache_ops[0]) ||
        (is_send(op) && plan->segment_count + plan->tower.pieces > 0))
        return status_error(STATUS_INVALID, "it both sends the cache and uses it");
    TRY(check_range(ends[op.kind][0].name, &op.from, 1, ends[op.kind][0].count));
    return check_range(ends[op.kind][1].name, &op.to, 1, ends[op.kind][1].count);
}

/* The sampler must have a token to choose. */
static struct status check_mask(const uint32_t *mask, int32_t words, int32_t tokens) {
    if (words != mask_words(tokens))
        return status_error(STATUS_INVALID, "a mask has %d words for %d tokens", words, tokens);
    for (int32_t word = 0; word < words; word++)
        if (mask[word] != 0 && word * MASK_WORD_BITS + __builtin_ctz(mask[word]) < tokens)
            return status_ok();
    return status_error(STATUS_INVALID, "a mask allows no token");
}

/* A segment that samples its own first token, or has drafts, is past its prompt's images. */
static struct status check_tokens(const struct sharding *sharding, const struct segment *segment,
                                  const int32_t *tokens) {
    bool reads_images =
        sharding->has_vision && segment->position != POSITION_NEXT && !is_speculative(segment);
    for (int32_t i = 0; i <= segment->rows; i++) {
        int32_t token = i < segment->rows ? tokens[i] : segment->last_target;
        if (token != TOKEN_SAMPLED && !(reads_images && is_image_token(token)))
            TRY(check_range("token", &token, 1, sharding->shape.vocabulary));
    }
    return status_ok();
}

struct status check_plan(const struct step_builder *builder, const struct step_plan *plan) {
    const struct sharding *sharding = builder->sharding;
    if (plan->token_count > sharding->assignment.max_rows)
        return status_error(STATUS_INVALID, "it has %d rows, and at most %d were agreed",
                            plan->token_count, sharding->assignment.max_rows);
    if (plan->index_split == INDEX_SPLIT_ROWS &&
        plan->row_bounds[sharding->assignment.ranks] != plan->token_count)
        return status_error(STATUS_INVALID, "it gives rows to more than the group's %d ranks",
                            sharding->assignment.ranks);
    TRY(check_range("embedding", plan->embedding_rows, plan->embedding_row_count,
                    image_embedding_rows(sharding)));
    TRY(check_range("page", plan->pages, plan->page_count, builder->store->pages));
    for (int32_t i = 0; i < plan->bias_count; i++)
        TRY(check_range("token", &plan->biases[i].token, 1, sharding->shape.vocabulary));
    for (int32_t i = 0; i < plan->cache_op_count; i++)
        TRY(check_cache_op(builder, plan, plan->cache_ops[i]));
    const uint32_t *mask = plan->masks;
    const int32_t *tokens = plan->tokens;
    for (int32_t i = 0; i < plan->segment_count; i++) {
        const struct segment *segment = &plan->segments[i];
        TRY(check_range("slot", &segment->slot, 1, sharding->assignment.slots));
        if (segment->mask_words > 0) {
            TRY(check_mask(mask, segment->mask_words, sharding->assignment.tokens));
            mask += segment->mask_words;
        }
        TRY(check_tokens(sharding, segment, tokens));
        tokens += segment->rows;
    }
    return status_ok();
}

int32_t state_after(const struct segment *segment, int32_t from) {
    int32_t final = segment->position + (is_speculative(segment) ? 1 : segment->rows);
    if (segment->settled != ALL_SETTLED)
        final = min_i32(final, segment->settled);
    return max_i32(from, final / DELTA_CHUNK * DELTA_CHUNK);
}

/* Only a sequence that has just been restored may go back, or one that brings a mask. */
static struct status check_position(const struct slot_sequence *sequence,
                                    const struct segment *segment) {
    if (segment->position == POSITION_NEXT && !sequence->sampled)
        return status_error(STATUS_INVALID, "slot %d has sampled no token to go on from",
                            segment->slot);
    int32_t least =
        sequence->begun && segment->mask_words == 0 ? sequence->length : sequence->state_position;
    if (segment->position > 0 &&
        (segment->position < least || segment->position > sequence->length))
        return status_error(STATUS_INVALID,
                            "slot %d holds %d tokens and cannot go on at position %d",
                            segment->slot, sequence->length, segment->position);
    return status_ok();
}

struct status check_segment(const struct step_builder *builder, const struct segment *segment) {
    const struct sharding *sharding = builder->sharding;
    struct slot_sequence sequence = builder->sequences[segment->slot];
    TRY(check_position(&sequence, segment));
    struct segment known = *segment;
    if (segment->position == POSITION_NEXT)
        known.position = sequence.length;
    if (segment->position == 0)
        sequence = (struct slot_sequence){0};

    int32_t end = known.position + known.rows, pages = sequence.pages + known.new_pages;
    if (end > sharding->assignment.context)
        return status_error(STATUS_INVALID, "slot %d would hold %d tokens, past the context of %d",
                            known.slot, end, sharding->assignment.context);
    if (pages < ceil_div(end, PAGE_TOKENS) || pages > builder->table_pages)
        return status_error(STATUS_INVALID, "slot %d would have %d pages for %d tokens", known.slot,
                            pages, end);
    if (end - state_after(&known, sequence.state_position) > MAX_OPEN_ROWS)
        return status_error(STATUS_INVALID, "slot %d would have over %d rows past its state",
                            known.slot, MAX_OPEN_ROWS);
    if (known.biases > 0 && sequence.begun)
        return status_error(STATUS_INVALID, "slot %d is given biases after its start", known.slot);
    if (known.mtp_drafts > 0 &&
        !(sharding->has_mtp && sequence.begun && sequence.state_position < known.position))
        return status_error(STATUS_INVALID, "slot %d has no MTP state to predict from", known.slot);
    return status_ok();
}
