#include "proto/message_check.h"

#include <math.h>

#include "proto/codec.h"

static struct status check_hello(struct hello *hello) {
    /* Another version may know other devices, and must still be told that it differs. */
    if (hello->protocol != PROTOCOL_VERSION && hello->device != DEVICE_CUDA)
        hello->device = DEVICE_CPU;
    return check_range("device", (int32_t)hello->device, DEVICE_CPU, DEVICE_CUDA);
}

static struct status check_assignment(const struct assignment *assignment) {
    const struct vision_settings *vision = &assignment->vision;
    for (int32_t i = 0; vision->image_tokens > 0 && i < PIXEL_CHANNELS; i++)
        if (vision->deviation[i] == 0)
            return status_error(STATUS_INVALID, "the pixels' deviation is 0");
    TRY(check_range("embedding_rows", vision->embedding_rows, vision->image_tokens,
                    MAX_EMBEDDING_ROWS));
    const struct model_shape *shape = &assignment->random_shape;
    TRY(shape_check_granules(shape));
    TRY(check_range("experts_per_token", shape->experts_per_token, 0, shape->experts));
    return check_range("rank", assignment->rank, 0, assignment->ranks - 1);
}

static struct status check_segment(const struct segment *segment) {
    int32_t rows = segment->rows;
    TRY(check_range("position", segment->position, POSITION_NEXT, MAX_CONTEXT - rows));
    TRY(check_range("output_rows", segment->output_rows, 0, rows));
    if (!is_image_token(segment->last_target))
        TRY(check_range("last_target", segment->last_target, TOKEN_SAMPLED, MAX_VOCABULARY - 1));
    if (segment->mtp_drafts == 0 && segment->ngram_drafts == 0)
        return status_ok();
    TRY(check_range("a speculative segment's rows", rows, 2, 1 + MAX_DRAFTS));
    TRY(check_range("a speculative segment's output_rows", segment->output_rows, rows, rows));
    TRY(check_range("a speculative segment's last_target", segment->last_target, TOKEN_SAMPLED,
                    TOKEN_SAMPLED));
    TRY(check_range("mtp_drafts", segment->mtp_drafts, 0, rows - 1));
    return check_range("ngram_drafts", segment->ngram_drafts, 0, rows - 1);
}

static struct status check_index_split(const struct step_plan *plan) {
    if (plan->index_split == INDEX_SPLIT_POOLS)
        return check_range("the number of rows whose pools are split", plan->token_count, 1,
                           MAX_POOL_SPLIT_ROWS);
    bool rising = plan->row_bounds[0] == 0 && plan->row_bounds[MAX_RANKS] == plan->token_count;
    for (int32_t rank = 0; rising && rank < MAX_RANKS; rank++)
        rising = plan->row_bounds[rank] <= plan->row_bounds[rank + 1];
    if (plan->index_split == INDEX_SPLIT_ROWS && !rising)
        return status_error(STATUS_INVALID, "row_bounds must rise from 0 to %d in %d entries",
                            plan->token_count, MAX_RANKS + 1);
    return status_ok();
}

static struct status check_tokens(const struct step_plan *plan) {
    int32_t image_rows = 0;
    for (int32_t i = 0; i < plan->token_count; i++) {
        if (is_image_token(plan->tokens[i]))
            image_rows++;
        else
            TRY(check_range("a token", plan->tokens[i], 0, MAX_VOCABULARY - 1));
    }
    if (image_rows != plan->embedding_row_count)
        return status_error(STATUS_INVALID, "%d embeddings for %d image tokens",
                            plan->embedding_row_count, image_rows);
    return status_ok();
}

static struct status check_plan(const struct step_plan *plan) {
    TRY(check_range("the number of segments", plan->segment_count,
                    plan->cache_op_count == 0 && plan->tower.pieces == 0, MAX_SLOTS));
    bool slot_seen[MAX_SLOTS] = {false};
    int32_t rows = 0, pages = 0, biases = 0, mask_words = 0;
    for (int32_t i = 0; i < plan->segment_count; i++) {
        const struct segment *segment = &plan->segments[i];
        TRY(within_item(check_segment(segment), "segment", (size_t)i));
        if (slot_seen[segment->slot])
            return status_error(STATUS_INVALID, "slot %d appears twice", segment->slot);
        slot_seen[segment->slot] = true;
        rows += segment->rows;
        pages += segment->new_pages;
        biases += segment->biases;
        mask_words += segment->mask_words;
    }
    if (mask_words != plan->mask_word_count)
        return status_error(STATUS_INVALID, "%d words of masks where the segments have %d",
                            plan->mask_word_count, mask_words);
    if (biases != plan->bias_count)
        return status_error(STATUS_INVALID, "%d biases where the segments have %d",
                            plan->bias_count, biases);
    if (rows != plan->token_count)
        return status_error(STATUS_INVALID, "%d tokens for %d rows", plan->token_count, rows);
    if (pages != plan->page_count)
        return status_error(STATUS_INVALID, "%d pages where the segments add %d", plan->page_count,
                            pages);
    if (plan->sequence_parallel && rows == 0)
        return status_error(STATUS_INVALID, "a step without rows cannot be sequence parallel");
    TRY(check_tokens(plan));
    return check_index_split(plan);
}

static struct status check_result(const struct step_result *result) {
    /* A row without finite logits has no token worth checking. */
    for (int32_t i = 0; i < result->count; i++)
        if (!isnan(result->logprobs[i]))
            TRY(check_range("a token", result->tokens[i], 0, MAX_VOCABULARY - 1));
    for (int32_t i = 0; i < result->drafted_count; i++)
        TRY(check_range("kept", result->drafted[i].kept, 0, result->drafted[i].offered));
    return status_ok();
}

static struct status check_timing(const struct split_timing *timing) {
    return check_range("near_pools", timing->near_pools, 0, timing->far_pools);
}

static struct status check_label(const struct point_label *label) {
    int32_t pages = (summary_length(&label->summary) + PAGE_TOKENS - 1) / PAGE_TOKENS;
    if (!summary_is_sound(&label->summary) || label->page_count != pages)
        return status_error(STATUS_INVALID, "the label of point %d does not add up", label->point);
    return status_ok();
}

static struct status check_orders(const struct cache_orders *orders) {
    for (int32_t i = 0; i < orders->label_count; i++)
        TRY(check_label(&orders->labels[i]));
    if (orders->fetch_count == 0)
        return status_ok();
    TRY(check_label(&orders->fetches->label));
    return check_range("first_page", orders->fetches->first_page, 0,
                       orders->fetches->label.page_count);
}

static struct status check_news(const struct cache_news *news) {
    for (int32_t i = 0; i < news->change_count; i++)
        if (!summary_is_sound(&news->changes[i].summary))
            return status_error(STATUS_INVALID, "the summary of change %d does not add up", i);
    return status_ok();
}

static struct status check_holdings(const struct holdings_part *part) {
    for (int32_t i = 0; i < part->label_count; i++)
        TRY(check_label(&part->labels[i]));
    if (part->token_count != (int64_t)part->page_count * PAGE_TOKENS)
        return status_error(STATUS_INVALID, "%d tokens for %d pages", part->token_count,
                            part->page_count);
    return status_ok();
}

struct status message_check(struct message *message) {
    switch (message->kind) {
    case MESSAGE_HELLO:
        return check_hello(&message->hello);
    case MESSAGE_ASSIGN:
        return check_assignment(&message->assignment);
    case MESSAGE_READY:
        TRY(check_timing(&message->ready.rows));
        return check_timing(&message->ready.pools);
    case MESSAGE_PLAN:
        return check_plan(&message->plan);
    case MESSAGE_RESULT:
        return check_result(&message->result);
    case MESSAGE_CACHE_ORDERS:
        return check_orders(&message->orders);
    case MESSAGE_HOLDINGS:
        return check_holdings(&message->holdings);
    case MESSAGE_CACHE_NEWS:
        return check_news(&message->news);
    default:
        return status_ok();
    }
}
