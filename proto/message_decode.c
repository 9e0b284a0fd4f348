#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "proto/message.h"
#include "proto/messages.pb-c.h"

static struct status check_range(const char *name, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most)
        return status_ok();
    return status_error(STATUS_INVALID, "%s is %" PRId64 ", outside %" PRId64 " to %" PRId64, name,
                        value, least, most);
}

static struct status check_number(const char *name, float value, float least, float most) {
    if (value >= least && value <= most)
        return status_ok();
    return status_error(STATUS_INVALID, "%s is %g", name, value);
}

static struct status check_ids(const char *name, const int32_t *ids, size_t count, int32_t limit) {
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= limit)
            return check_range(name, ids[i], 0, limit - 1);
    return status_ok();
}

static struct status take_text(const char *name, const char *text, char *out, size_t capacity) {
    size_t length = strlen(text);
    if (length >= capacity)
        return status_error(STATUS_INVALID, "%s is longer than %zu bytes", name, capacity - 1);
    memcpy(out, text, length + 1);
    return status_ok();
}

static struct status take_address(ProtobufCBinaryData in, struct address *address) {
    TRY(check_range("an address's length", (int64_t)in.len, 0, ADDRESS_BYTES));
    address->length = (int32_t)in.len;
    if (in.len > 0)
        memcpy(address->bytes, in.data, in.len);
    return status_ok();
}

static struct status take_cause(const Wire__Cause *in, struct status *cause) {
    TRY(check_range("code", in->code, STATUS_INVALID, STATUS_ABORTED));
    cause->code = (enum status_code)in->code;
    return take_text("text", in->text, cause->message, sizeof cause->message);
}

static struct status take_fault(const Wire__Fault *in, struct fault *fault) {
    TRY(check_range("kind", in->kind, 0, FAULT_KINDS - 1));
    TRY(check_range("phase", in->phase, 0, FAULT_PHASES - 1));
    TRY(check_range("skips", in->skips, 0, INT32_MAX));
    *fault = (struct fault){(enum fault_kind)in->kind, (enum fault_phase)in->phase, in->skips};
    return status_ok();
}

static struct status take_finding(const Wire__Finding *in, struct finding *finding) {
    TRY(check_range("grade", in->grade, GRADE_OK, GRADE_FAILURE));
    TRY(check_number("measure", in->measure, 0, FLT_MAX));
    finding->grade = (enum grade)in->grade;
    finding->measure = in->measure;
    TRY(take_text("check", in->check, finding->check, sizeof finding->check));
    TRY(take_text("text", in->text, finding->text, sizeof finding->text));
    TRY(take_text("subject", in->subject, finding->subject, sizeof finding->subject));
    return take_text("value", in->value, finding->value, sizeof finding->value);
}

static struct status take_hello(const Wire__Hello *in, struct hello *hello) {
    hello->protocol = in->protocol;
    hello->pid = in->pid;
    hello->shape_fingerprint = in->shape_fingerprint;
    hello->tensors_fingerprint = in->tensors_fingerprint;
    hello->build_fingerprint = in->build_fingerprint;
    hello->last_rank = in->last_rank;
    hello->last_ranks = in->last_ranks;
    hello->allows_faults = in->allows_faults;
    /* Another version may know other devices, and must still be told that it differs. */
    if (in->protocol == PROTOCOL_VERSION)
        TRY(check_range("device", in->device, DEVICE_CPU, DEVICE_CUDA));
    hello->device = in->device == DEVICE_CUDA ? DEVICE_CUDA : DEVICE_CPU;
    if (in->trouble != NULL)
        TRY(take_cause(in->trouble, &hello->trouble));
    TRY(take_text("host", in->host, hello->host, NAME_BYTES));
    TRY(take_text("device_name", in->device_name, hello->device_name, NAME_BYTES));
    return take_text("memory_id", in->memory_id, hello->memory_id, NAME_BYTES);
}

static struct status take_assignment(const Wire__Assignment *in, struct assignment *assignment) {
    TRY(check_range("ranks", in->ranks, 1, MAX_RANKS));
    TRY(check_range("rank", in->rank, 0, in->ranks - 1));
    TRY(check_range("max_rows", in->max_rows, 1, MAX_STEP_ROWS));
    TRY(check_range("slots", in->slots, 1, MAX_SLOTS));
    TRY(check_range("context", in->context, 1, MAX_CONTEXT));
    TRY(check_range("tokens", in->tokens, 1, MAX_VOCABULARY));
    TRY(check_range("dense", in->dense, DENSE_STORED, DENSE_NVFP4));
    TRY(check_range("overlap_rows", in->overlap_rows, 0, MAX_STEP_ROWS));
    TRY(check_range("gather", in->gather, GATHER_RING, GATHER_RACE_UNLESS_SHARED));
    TRY(check_range("task", in->task, TASK_SERVE, TASK_GATHER));
    TRY(check_range("kernels", in->kernels, KERNELS_NONE, KERNELS_ALL));
    *assignment = (struct assignment){.rank = in->rank,
                                      .ranks = in->ranks,
                                      .max_rows = in->max_rows,
                                      .slots = in->slots,
                                      .context = in->context,
                                      .tokens = in->tokens,
                                      .shares_device = in->shares_device,
                                      .times_splits = in->times_splits,
                                      .drafts = in->drafts,
                                      .dense = (enum dense_format)in->dense,
                                      .overlap_rows = in->overlap_rows,
                                      .gather = (enum gather_method)in->gather,
                                      .remote = in->remote,
                                      .task = (enum epoch_task)in->task,
                                      .hashes_files = in->hashes_files,
                                      .kernels = (enum kernel_checks)in->kernels};
    return status_ok();
}

static struct status take_offer(const Wire__Offer *in, struct offer *offer) {
    if (in->weight_bytes > MAX_OFFER_BYTES || in->scratch_bytes > MAX_OFFER_BYTES ||
        in->slot_bytes > MAX_OFFER_BYTES || in->page_bytes > MAX_OFFER_BYTES ||
        in->point_bytes > MAX_OFFER_BYTES || in->held_bytes > MAX_OFFER_BYTES)
        return status_error(STATUS_INVALID, "a cost is over %" PRIu64 " bytes", MAX_OFFER_BYTES);
    offer->weight_bytes = in->weight_bytes;
    offer->scratch_bytes = in->scratch_bytes;
    offer->slot_bytes = in->slot_bytes;
    offer->page_bytes = in->page_bytes;
    offer->available_bytes = in->available_bytes;
    offer->has_mtp = in->has_mtp;
    offer->point_bytes = in->point_bytes;
    offer->held_bytes = in->held_bytes;
    offer->held_pages = in->held_pages;
    offer->held_points = in->held_points;
    return take_address(in->address, &offer->address);
}

static struct status take_start(const Wire__Start *in, struct start *start) {
    TRY(check_range("pages", in->pages, 1, MAX_PAGES));
    TRY(check_range("the number of addresses", (int64_t)in->n_addresses, 1, MAX_RANKS));
    TRY(check_range("snapshots", in->snapshots, 0, MAX_SNAPSHOTS));
    TRY(check_range("points", in->points, 0, MAX_POINTS));
    start->pages = in->pages;
    start->points = in->points;
    start->keepers = in->keepers;
    start->snapshots = in->snapshots;
    start->ranks = (int32_t)in->n_addresses;
    for (int32_t rank = 0; rank < start->ranks; rank++)
        TRY(take_address(in->addresses[rank], &start->addresses[rank]));
    TRY(check_ids("a moved page", in->moves, in->n_moves, MAX_PAGES));
    start->move_count = (int32_t)(in->n_moves / 2);
    if (start->move_count > 0)
        start->moves = duplicate(in->moves, in->n_moves, sizeof *in->moves);
    return status_ok();
}

static struct status take_timing(const Wire__SplitTiming *in, struct split_timing *timing) {
    if (in == NULL)
        return status_ok();
    TRY(check_range("far_pools", in->far_pools, 0, MAX_CONTEXT / POOL_TOKENS));
    TRY(check_range("near_pools", in->near_pools, 0, in->far_pools));
    TRY(check_number("near_us", in->near_us, 0, FLT_MAX));
    TRY(check_number("far_us", in->far_us, 0, FLT_MAX));
    TRY(check_number("exchange_us", in->exchange_us, 0, FLT_MAX));
    *timing = (struct split_timing){in->near_pools, in->far_pools, in->near_us, in->far_us,
                                    in->exchange_us};
    return status_ok();
}

static struct status check_sampling(const Wire__Segment *in) {
    TRY(check_range("choice", in->choice, 0, INT32_MAX));
    TRY(check_range("top_k", in->top_k, 0, INT32_MAX));
    TRY(check_number("temperature", in->temperature, 0, FLT_MAX));
    TRY(check_number("top_p", in->top_p, 0, 1));
    TRY(check_number("min_p", in->min_p, 0, 1));
    TRY(check_number("presence_penalty", in->presence_penalty, -FLT_MAX, FLT_MAX));
    TRY(check_number("frequency_penalty", in->frequency_penalty, -FLT_MAX, FLT_MAX));
    return check_number("repetition_penalty", in->repetition_penalty, 0, FLT_MAX);
}

static struct status check_drafts(const Wire__Segment *in) {
    if (in->mtp_drafts == 0 && in->ngram_drafts == 0)
        return status_ok();
    TRY(check_range("a window's rows", in->rows, 2, 1 + MAX_DRAFTS));
    TRY(check_range("a window's output_rows", in->output_rows, in->rows, in->rows));
    TRY(check_range("a window's last_target", in->last_target, TOKEN_SAMPLED, TOKEN_SAMPLED));
    TRY(check_range("mtp_drafts", in->mtp_drafts, 0, in->rows - 1));
    return check_range("ngram_drafts", in->ngram_drafts, 0, in->rows - 1);
}

static struct status check_segment(const Wire__Segment *in) {
    TRY(check_range("slot", in->slot, 0, MAX_SLOTS - 1));
    TRY(check_range("rows", in->rows, 1, MAX_STEP_ROWS));
    TRY(check_range("position", in->position, POSITION_NEXT, MAX_CONTEXT - in->rows));
    TRY(check_range("new_pages", in->new_pages, 0, MAX_CONTEXT / PAGE_TOKENS));
    TRY(check_range("output_rows", in->output_rows, 0, in->rows));
    TRY(check_range("last_target", in->last_target, TOKEN_SAMPLED, MAX_VOCABULARY - 1));
    TRY(check_range("settled", in->settled, 0, MAX_CONTEXT));
    TRY(check_range("alternatives", in->alternatives, 0, MAX_ALTERNATIVES));
    TRY(check_range("prompt_tokens", in->prompt_tokens, 0, MAX_CONTEXT));
    TRY(check_range("biases", in->biases, 0, MAX_BIASES));
    TRY(check_drafts(in));
    return check_sampling(in);
}

static size_t pair_count(const Wire__TokenValues *in) {
    return in != NULL ? in->n_tokens : 0;
}

static struct status check_token_values(const char *name, const Wire__TokenValues *in) {
    if (in == NULL)
        return status_ok();
    if (in->n_values != in->n_tokens)
        return status_error(STATUS_INVALID, "%s have %zu values for %zu tokens", name, in->n_values,
                            in->n_tokens);
    for (size_t i = 0; i < in->n_values; i++)
        TRY(status_within(check_number("a value", in->values[i], -FLT_MAX, FLT_MAX), "%s", name));
    return status_within(check_ids("a token", in->tokens, in->n_tokens, MAX_VOCABULARY), "%s",
                         name);
}

static struct token_value *take_token_values(const Wire__TokenValues *in) {
    struct token_value *pairs = allocate(pair_count(in), sizeof *pairs);
    for (size_t i = 0; i < pair_count(in); i++)
        pairs[i] = (struct token_value){in->tokens[i], in->values[i]};
    return pairs;
}

static struct status check_copies(const Wire__Plan *in) {
    TRY(check_range("the number of copies", (int64_t)in->n_cache_ops, 0, MAX_CACHE_OPS));
    for (size_t i = 0; i < in->n_cache_ops; i++) {
        TRY(check_range("a copy's kind", in->cache_ops[i]->kind, CACHE_SAVE, CACHE_SEND_POINT));
        TRY(check_range("a copy's source", in->cache_ops[i]->source, 0, MAX_PAGES - 1));
        TRY(check_range("a copy's target", in->cache_ops[i]->target, 0, MAX_PAGES - 1));
    }
    return status_ok();
}

static struct status check_segments(const Wire__Plan *in) {
    TRY(check_range("the number of segments", (int64_t)in->n_segments, in->n_cache_ops == 0,
                    MAX_SLOTS));
    bool slot_seen[MAX_SLOTS] = {false};
    size_t rows = 0, pages = 0, biases = 0;
    for (size_t i = 0; i < in->n_segments; i++) {
        const Wire__Segment *segment = in->segments[i];
        struct status status = check_segment(segment);
        if (failed(status))
            return status_within(status, "segment %zu", i);
        if (slot_seen[segment->slot])
            return status_error(STATUS_INVALID, "slot %d appears twice", segment->slot);
        slot_seen[segment->slot] = true;
        rows += (size_t)segment->rows;
        pages += (size_t)segment->new_pages;
        biases += (size_t)segment->biases;
    }
    if (biases != pair_count(in->biases))
        return status_error(STATUS_INVALID, "%zu biases where the segments have %zu",
                            pair_count(in->biases), biases);
    if (rows != in->n_tokens)
        return status_error(STATUS_INVALID, "%zu tokens for %zu rows", in->n_tokens, rows);
    if (pages != in->n_pages)
        return status_error(STATUS_INVALID, "%zu pages where the segments add %zu", in->n_pages,
                            pages);
    return check_range("the number of rows", (int64_t)rows, 0, MAX_STEP_ROWS);
}

static struct status take_split(const Wire__Plan *in, struct step_plan *plan) {
    TRY(check_range("index_split", in->index_split, INDEX_SPLIT_NONE, INDEX_SPLITS - 1));
    plan->index_split = (enum index_split)in->index_split;
    if (plan->index_split == INDEX_SPLIT_NONE)
        return status_ok();
    if (plan->index_split == INDEX_SPLIT_POOLS)
        return check_range("the number of rows whose pools are split", (int64_t)in->n_tokens, 1,
                           MAX_POOL_SPLIT_ROWS);
    bool rising = in->n_row_bounds == MAX_RANKS + 1 && in->row_bounds[0] == 0 &&
                  in->row_bounds[MAX_RANKS] == (int32_t)in->n_tokens;
    for (int32_t rank = 0; rising && rank < MAX_RANKS; rank++)
        rising = in->row_bounds[rank] <= in->row_bounds[rank + 1];
    if (!rising)
        return status_error(STATUS_INVALID, "row_bounds must rise from 0 to %zu in %d entries",
                            in->n_tokens, MAX_RANKS + 1);
    memcpy(plan->row_bounds, in->row_bounds, sizeof plan->row_bounds);
    return status_ok();
}

static struct segment take_segment(const Wire__Segment *in) {
    return (struct segment){.slot = in->slot,
                            .position = in->position,
                            .rows = in->rows,
                            .new_pages = in->new_pages,
                            .output_rows = in->output_rows,
                            .last_target = in->last_target,
                            .settled = in->settled,
                            .mtp_drafts = in->mtp_drafts,
                            .ngram_drafts = in->ngram_drafts,
                            .alternatives = in->alternatives,
                            .prompt_tokens = in->prompt_tokens,
                            .biases = in->biases,
                            .sampling = {in->temperature, in->top_p, in->seed, in->choice,
                                         in->top_k, in->min_p, in->presence_penalty,
                                         in->frequency_penalty, in->repetition_penalty}};
}

static struct status take_plan(const Wire__Plan *in, struct step_plan *plan) {
    TRY(check_segments(in));
    TRY(check_ids("a token", in->tokens, in->n_tokens, MAX_VOCABULARY));
    TRY(check_ids("a page", in->pages, in->n_pages, MAX_PAGES));
    TRY(check_range("expert_form", in->expert_form, EXPERTS_BY_SIZE, EXPERTS_TILED));
    TRY(check_copies(in));
    TRY(check_token_values("the biases", in->biases));
    TRY(take_split(in, plan));
    plan->expert_form = (enum expert_form)in->expert_form;
    plan->bias_count = (int32_t)pair_count(in->biases);
    plan->biases = take_token_values(in->biases);
    plan->cache_op_count = (int32_t)in->n_cache_ops;
    plan->cache_ops = allocate(in->n_cache_ops, sizeof *plan->cache_ops);
    for (size_t i = 0; i < in->n_cache_ops; i++)
        plan->cache_ops[i] = (struct cache_op){(enum cache_op_kind)in->cache_ops[i]->kind,
                                               in->cache_ops[i]->source, in->cache_ops[i]->target};
    plan->step = in->step;
    plan->segment_count = (int32_t)in->n_segments;
    plan->token_count = (int32_t)in->n_tokens;
    plan->page_count = (int32_t)in->n_pages;
    plan->tokens = duplicate(in->tokens, in->n_tokens, sizeof *in->tokens);
    plan->pages = duplicate(in->pages, in->n_pages, sizeof *in->pages);
    plan->segments = allocate(in->n_segments, sizeof *plan->segments);
    for (size_t i = 0; i < in->n_segments; i++)
        plan->segments[i] = take_segment(in->segments[i]);
    return status_ok();
}

static struct status check_drafted(const Wire__Result *in) {
    TRY(check_range("the number of windows", (int64_t)in->n_drafted, 0, MAX_SLOTS));
    for (size_t i = 0; i < in->n_drafted; i++) {
        TRY(check_range("the number of drafts", (int64_t)in->drafted[i]->n_offered, 1, MAX_DRAFTS));
        TRY(check_range("kept", in->drafted[i]->kept, 0, (int64_t)in->drafted[i]->n_offered));
    }
    return status_ok();
}

static struct drafted take_drafted(const Wire__Drafted *in) {
    struct drafted drafted = {in->segment, (int32_t)in->n_offered, in->kept, .copied = in->copied};
    memcpy(drafted.tokens, in->offered, in->n_offered * sizeof *in->offered);
    return drafted;
}

static struct status take_result(const Wire__Result *in, struct step_result *result) {
    TRY(check_range("the number of tokens", (int64_t)in->n_tokens, 0, MAX_STEP_ROWS));
    if (in->n_logprobs != in->n_tokens)
        return status_error(STATUS_INVALID, "%zu log-probabilities for %zu tokens", in->n_logprobs,
                            in->n_tokens);
    /* A row without finite logits has no token worth checking. */
    for (size_t i = 0; i < in->n_tokens; i++)
        if (!isnan(in->logprobs[i]))
            TRY(check_ids("a token", &in->tokens[i], 1, MAX_VOCABULARY));
    TRY(check_drafted(in));
    TRY(check_token_values("the alternatives", in->alternatives));
    result->alternative_count = (int32_t)pair_count(in->alternatives);
    result->alternatives = take_token_values(in->alternatives);
    result->drafted_count = (int32_t)in->n_drafted;
    result->drafted = allocate(in->n_drafted, sizeof *result->drafted);
    for (size_t i = 0; i < in->n_drafted; i++)
        result->drafted[i] = take_drafted(in->drafted[i]);
    result->step = in->step;
    result->digest = in->digest;
    result->elapsed_us = in->elapsed_us;
    result->count = (int32_t)in->n_tokens;
    result->tokens = duplicate(in->tokens, in->n_tokens, sizeof *in->tokens);
    result->logprobs = duplicate(in->logprobs, in->n_logprobs, sizeof *in->logprobs);
    return status_ok();
}

static bool find_kind(Wire__Envelope__BodyCase body, enum message_kind *kind) {
    static const Wire__Envelope__BodyCase bodies[] = {
        [MESSAGE_HELLO] = WIRE__ENVELOPE__BODY_HELLO,
        [MESSAGE_ASSIGN] = WIRE__ENVELOPE__BODY_ASSIGN,
        [MESSAGE_REFUSE] = WIRE__ENVELOPE__BODY_REFUSE,
        [MESSAGE_OFFER] = WIRE__ENVELOPE__BODY_OFFER,
        [MESSAGE_START] = WIRE__ENVELOPE__BODY_START,
        [MESSAGE_PROGRESS] = WIRE__ENVELOPE__BODY_PROGRESS,
        [MESSAGE_READY] = WIRE__ENVELOPE__BODY_READY,
        [MESSAGE_PLAN] = WIRE__ENVELOPE__BODY_PLAN,
        [MESSAGE_RESULT] = WIRE__ENVELOPE__BODY_RESULT,
        [MESSAGE_RELEASE] = WIRE__ENVELOPE__BODY_RELEASE,
        [MESSAGE_HEARTBEAT] = WIRE__ENVELOPE__BODY_HEARTBEAT,
        [MESSAGE_FAILURE] = WIRE__ENVELOPE__BODY_FAILURE,
        [MESSAGE_FAULT] = WIRE__ENVELOPE__BODY_FAULT,
        [MESSAGE_FINDING] = WIRE__ENVELOPE__BODY_FINDING,
    };
    for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++) {
        if (bodies[i] == body) {
            *kind = (enum message_kind)i;
            return true;
        }
    }
    return false;
}

/* Allocates only once every check has passed. */
static struct status take_body(const Wire__Envelope *in, struct message *message) {
    switch (message->kind) {
    case MESSAGE_HELLO:
        return take_hello(in->hello, &message->hello);
    case MESSAGE_ASSIGN:
        return take_assignment(in->assign, &message->assignment);
    case MESSAGE_REFUSE:
        return take_cause(in->refuse, &message->cause);
    case MESSAGE_OFFER:
        return take_offer(in->offer, &message->offer);
    case MESSAGE_START:
        return take_start(in->start, &message->start);
    case MESSAGE_PROGRESS:
        message->progress = (struct progress){in->progress->done_bytes, in->progress->total_bytes};
        break;
    case MESSAGE_PLAN:
        return take_plan(in->plan, &message->plan);
    case MESSAGE_RESULT:
        return take_result(in->result, &message->result);
    case MESSAGE_FAILURE:
        return take_cause(in->failure, &message->cause);
    case MESSAGE_READY:
        message->ready.fell_back = in->ready->fell_back;
        TRY(take_timing(in->ready->rows, &message->ready.rows));
        return take_timing(in->ready->pools, &message->ready.pools);
    case MESSAGE_FAULT:
        return take_fault(in->fault, &message->fault);
    case MESSAGE_FINDING:
        return take_finding(in->finding, &message->finding);
    case MESSAGE_HEARTBEAT:
        message->gathers = in->heartbeat->gathers;
        break;
    case MESSAGE_RELEASE:
        break;
    }
    return status_ok();
}

struct status message_decode(const uint8_t *bytes, size_t length, struct message *message) {
    memset(message, 0, sizeof *message);
    if (length > MAX_MESSAGE_BYTES)
        return status_error(STATUS_INVALID, "malformed message: %zu bytes, over the limit of %d",
                            length, MAX_MESSAGE_BYTES);
    Wire__Envelope *in = wire__envelope__unpack(NULL, length, bytes);
    if (in == NULL)
        return status_error(STATUS_INVALID, "malformed message: its %zu bytes do not parse",
                            length);
    message->epoch = in->epoch;
    struct status status;
    if (find_kind(in->body_case, &message->kind))
        status = status_within(take_body(in, message), "malformed %s message",
                               message_kind_name(message->kind));
    else
        status = status_error(STATUS_INVALID, "malformed message: it is of no known kind");
    wire__envelope__free_unpacked(in, NULL);
    return status;
}
