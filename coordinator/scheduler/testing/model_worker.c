#include "coordinator/scheduler/testing/model_worker.h"

#include <math.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/testing.h"

uint32_t model_hash(uint32_t hash, int32_t token) {
    hash = (hash + (uint32_t)token + 1) * 2654435761u;
    return hash ^ hash >> 15;
}

int32_t model_sample(uint32_t hash, uint64_t seed, int32_t biases) {
    return (int32_t)((hash + seed + (uint64_t)biases) % MODEL_VOCABULARY);
}

float model_score(const struct model_worker *worker, uint32_t hash, int32_t token) {
    if (worker->nan_odds > 0 && hash % (uint32_t)worker->nan_odds == 1)
        return NAN;
    return -(float)(model_hash(hash, token) % 4096);
}

static void make_copy(struct model_worker *worker, struct cache_op copy) {
    struct model_store *store = &worker->store;
    switch (copy.kind) {
    case CACHE_SAVE:
    case CACHE_GATHER:
        (copy.kind == CACHE_SAVE ? worker->snapshots : store->points)[copy.to] =
            worker->slots[copy.from];
        break;
    case CACHE_RESTORE:
    case CACHE_SCATTER:
        worker->slots[copy.to] =
            (copy.kind == CACHE_RESTORE ? worker->snapshots : store->points)[copy.from];
        worker->slots[copy.to].page_count = 0;
        break;
    case CACHE_COPY_PAGE:
        assert_int_not_equal(copy.from, copy.to);
        memcpy(store->cache[copy.to], store->cache[copy.from], sizeof *store->cache);
        break;
    case CACHE_SEND_PAGE:
    case CACHE_SHARE_PAGE:
        memcpy(store->cache[copy.to], worker->donor.cache[copy.to], sizeof *store->cache);
        break;
    case CACHE_SEND_POINT:
    case CACHE_SHARE_POINT:
        store->points[copy.to] = worker->donor.points[copy.to];
        break;
    }
}

static struct model_row *row_at(struct model_worker *worker, const struct model_slot *slot,
                                int32_t position) {
    INVARIANT(position / PAGE_TOKENS < slot->page_count);
    return &worker->store.cache[slot->pages[position / PAGE_TOKENS]][position % PAGE_TOKENS];
}

/* Hashes the rows before `position`. The stored state and the MTP layer's rows must agree. */
static uint32_t read_back(struct model_worker *worker, const struct model_slot *slot,
                          int32_t position, int32_t token) {
    uint32_t hash = 0;
    for (int32_t at = 0; at <= position; at++) {
        INVARIANT(at != slot->state_position || hash == slot->state);
        if (at == position)
            break;
        const struct model_row *row = row_at(worker, slot, at);
        INVARIANT(row->next == (at + 1 < position ? row_at(worker, slot, at + 1)->token : token));
        hash = model_hash(hash, row->token);
    }
    return hash;
}

static void open_slot(struct model_worker *worker, struct segment *segment, int32_t *tokens,
                      const int32_t *pages) {
    struct model_slot *slot = &worker->slots[segment->slot];
    if (segment->position == POSITION_NEXT) {
        segment->position = slot->length;
        tokens[0] = slot->next_token;
    }
    if (segment->position == 0)
        *slot = (struct model_slot){0};
    bool may_go_back = slot->page_count == 0 || segment->mask_words > 0;
    assert_in_range(segment->position, may_go_back ? slot->state_position : slot->length,
                    slot->length);
    if (slot->page_count == 0)
        slot->biases = segment->biases;
    assert_true(segment->mtp_drafts == 0 || slot->state_position < segment->position);
    for (int32_t i = 0; i < segment->new_pages; i++)
        slot->pages[slot->page_count++] = pages[i];
    assert_true(segment->position + segment->rows <= slot->page_count * PAGE_TOKENS);
}

static void move_state(struct model_worker *worker, struct model_slot *slot,
                       const struct segment *segment) {
    assert_true(segment->settled != ALL_SETTLED);
    int32_t to = segment->settled / DELTA_CHUNK * DELTA_CHUNK;
    assert_in_range(to, slot->state_position,
                    segment->position + (is_speculative(segment) ? 1 : segment->rows));
    assert_true(segment->position + segment->rows - to <= MAX_OPEN_ROWS);
    while (slot->state_position < to)
        slot->state = model_hash(slot->state, row_at(worker, slot, slot->state_position++)->token);
}

/* Three drafts in four are right. */
static void run_segment(struct model_worker *worker, struct segment *segment, int32_t *tokens,
                        const uint32_t *mask, struct drafted *drafted, struct step_result *result) {
    struct model_slot *slot = &worker->slots[segment->slot];
    uint32_t hash = read_back(worker, slot, segment->position, tokens[0]);
    bool speculative = is_speculative(segment), right = true;
    drafted->copied = segment->ngram_drafts > 0 && random_below(&worker->seed, 3) == 0;
    drafted->offered = drafted->copied ? segment->ngram_drafts : segment->mtp_drafts;
    int32_t rows = speculative ? 1 + drafted->offered : segment->rows;
    for (int32_t i = 0; i < rows; i++) {
        hash = model_hash(hash, tokens[i]);
        int32_t next = !speculative && i + 1 < rows ? tokens[i + 1] : segment->last_target;
        if (next == TOKEN_SAMPLED) {
            next = model_sample(hash, segment->sampling.seed, slot->biases);
            while (mask != NULL && !(mask[next / MASK_WORD_BITS] >> next % MASK_WORD_BITS & 1))
                next = (next + 1) % MODEL_VOCABULARY;
            mask = NULL;
        }
        *row_at(worker, slot, segment->position + i) = (struct model_row){tokens[i], next};
        if (right) {
            slot->length = segment->position + i + 1;
            slot->next_token = next;
        }
        if (right && (speculative || i >= rows - segment->output_rows)) {
            result->tokens[result->count] = next;
            result->logprobs[result->count++] = model_score(worker, hash, next);
            for (int32_t j = 0; j < segment->alternatives; j++)
                result->alternatives[result->alternative_count++] =
                    (struct token_value){next, (float)j};
        }
        if (speculative && i + 1 < rows) {
            tokens[i + 1] = next + (random_below(&worker->seed, 4) == 0);
            right = right && tokens[i + 1] == next;
            drafted->kept += right;
        }
    }
    move_state(worker, slot, segment);
    result->elapsed_us += (uint64_t)rows;
}

struct step_result model_step(struct model_worker *worker, const struct step_plan *sent) {
    uint8_t *bytes;
    size_t length;
    struct message message = {.kind = MESSAGE_PLAN, .plan = *sent};
    assert_ok(message_encode(&message, &bytes, &length));
    assert_ok(message_decode(bytes, length, &message));
    free(bytes);

    struct step_plan *plan = &message.plan;
    size_t rows = (size_t)plan->token_count;
    struct step_result result = {.tokens = allocate(rows, sizeof(int32_t)),
                                 .logprobs = allocate(rows, sizeof(float)),
                                 .drafted = allocate(MODEL_SLOTS, sizeof(struct drafted)),
                                 .alternatives =
                                     allocate(rows * MAX_ALTERNATIVES, sizeof(struct token_value))};
    for (int32_t i = 0; i < plan->cache_op_count; i++)
        make_copy(worker, plan->cache_ops[i]);
    uint64_t tower_us = model_tower_step(&worker->tower, plan);
    for (int32_t i = 0, row = 0, page = 0, word = 0; i < plan->segment_count; i++) {
        struct segment *segment = &plan->segments[i];
        struct drafted drafted = {.segment = i};
        open_slot(worker, segment, plan->tokens + row, plan->pages + page);
        run_segment(worker, segment, plan->tokens + row,
                    segment->mask_words > 0 ? plan->masks + word : NULL, &drafted, &result);
        if (drafted.offered > 0)
            result.drafted[result.drafted_count++] = drafted;
        row += segment->rows;
        page += segment->new_pages;
        word += segment->mask_words;
    }
    double ran = (double)result.elapsed_us;
    result.elapsed_us = (uint64_t)(20000 + 6000 * sqrt(ran) + 700 * ran) + tower_us;
    message_free(&message);
    return result;
}
