#include "base/alloc.h"
#include "proto/message.h"
#include "proto/messages.pb-c.h"

/* The wire structs only borrow the message's strings and arrays, though they are not const. */
struct wire {
    Wire__Envelope envelope;
    union {
        Wire__Empty empty;
        Wire__Finding finding;
        Wire__Hello hello;
        Wire__Assignment assignment;
        Wire__Offer offer;
        Wire__Start start;
        Wire__Progress progress;
        Wire__Ready ready;
        Wire__Heartbeat heartbeat;
        Wire__Fault fault;
        Wire__Plan plan;
        Wire__Result result;
    };
    Wire__Cause cause;
    ProtobufCBinaryData addresses[MAX_RANKS];
    Wire__SplitTiming timings[2];
    Wire__Segment segments[MAX_SLOTS], *segment_list[MAX_SLOTS];
    Wire__Copy cache_ops[MAX_CACHE_OPS], *copy_list[MAX_CACHE_OPS];
    Wire__Drafted drafted[MAX_SLOTS], *drafted_list[MAX_SLOTS];
    Wire__TokenValues token_values; /* alone owns its arrays */
};

static ProtobufCBinaryData put_address(const struct address *address) {
    INVARIANT(address->length >= 0 && address->length <= ADDRESS_BYTES);
    return (ProtobufCBinaryData){(size_t)address->length, (uint8_t *)address->bytes};
}

static Wire__Empty *put_empty(struct wire *wire) {
    wire__empty__init(&wire->empty);
    return &wire->empty;
}

static Wire__Heartbeat *put_heartbeat(struct wire *wire, uint64_t gathers) {
    wire__heartbeat__init(&wire->heartbeat);
    wire->heartbeat.gathers = gathers;
    return &wire->heartbeat;
}

static Wire__Fault *put_fault(struct wire *wire, const struct fault *fault) {
    wire__fault__init(&wire->fault);
    wire->fault.kind = (int32_t)fault->kind;
    wire->fault.phase = (int32_t)fault->phase;
    wire->fault.skips = fault->skips;
    return &wire->fault;
}

static Wire__Cause *put_cause(struct wire *wire, const struct status *cause) {
    wire__cause__init(&wire->cause);
    wire->cause.code = (int32_t)cause->code;
    wire->cause.text = (char *)cause->message;
    return &wire->cause;
}

static Wire__Finding *put_finding(struct wire *wire, const struct finding *finding) {
    Wire__Finding *out = &wire->finding;
    wire__finding__init(out);
    out->grade = (int32_t)finding->grade;
    out->check = (char *)finding->check;
    out->text = (char *)finding->text;
    out->subject = (char *)finding->subject;
    out->value = (char *)finding->value;
    out->measure = finding->measure;
    return out;
}

static Wire__Hello *put_hello(struct wire *wire, const struct hello *hello) {
    Wire__Hello *out = &wire->hello;
    wire__hello__init(out);
    out->protocol = hello->protocol;
    out->pid = hello->pid;
    out->device = (int32_t)hello->device;
    out->host = (char *)hello->host;
    out->device_name = (char *)hello->device_name;
    out->memory_id = (char *)hello->memory_id;
    out->shape_fingerprint = hello->shape_fingerprint;
    out->tensors_fingerprint = hello->tensors_fingerprint;
    out->build_fingerprint = hello->build_fingerprint;
    out->last_rank = hello->last_rank;
    out->last_ranks = hello->last_ranks;
    out->allows_faults = hello->allows_faults;
    out->trouble = failed(hello->trouble) ? put_cause(wire, &hello->trouble) : NULL;
    return out;
}

static Wire__Assignment *put_assignment(struct wire *wire, const struct assignment *assignment) {
    Wire__Assignment *out = &wire->assignment;
    wire__assignment__init(out);
    out->rank = assignment->rank;
    out->ranks = assignment->ranks;
    out->max_rows = assignment->max_rows;
    out->slots = assignment->slots;
    out->context = assignment->context;
    out->tokens = assignment->tokens;
    out->shares_device = assignment->shares_device;
    out->times_splits = assignment->times_splits;
    out->overlap_rows = assignment->overlap_rows;
    out->gather = assignment->gather;
    out->drafts = assignment->drafts;
    out->dense = (int32_t)assignment->dense;
    out->remote = assignment->remote;
    out->task = (int32_t)assignment->task;
    out->hashes_files = assignment->hashes_files;
    out->kernels = (int32_t)assignment->kernels;
    return out;
}

static Wire__Offer *put_offer(struct wire *wire, const struct offer *offer) {
    Wire__Offer *out = &wire->offer;
    wire__offer__init(out);
    out->weight_bytes = offer->weight_bytes;
    out->scratch_bytes = offer->scratch_bytes;
    out->slot_bytes = offer->slot_bytes;
    out->page_bytes = offer->page_bytes;
    out->available_bytes = offer->available_bytes;
    out->address = put_address(&offer->address);
    out->has_mtp = offer->has_mtp;
    out->point_bytes = offer->point_bytes;
    out->held_bytes = offer->held_bytes;
    out->held_pages = offer->held_pages;
    out->held_points = offer->held_points;
    return out;
}

static Wire__Start *put_start(struct wire *wire, const struct start *start) {
    INVARIANT(start->ranks >= 0 && start->ranks <= MAX_RANKS);
    for (int32_t rank = 0; rank < start->ranks; rank++)
        wire->addresses[rank] = put_address(&start->addresses[rank]);
    wire__start__init(&wire->start);
    wire->start.pages = start->pages;
    wire->start.snapshots = start->snapshots;
    wire->start.points = start->points;
    wire->start.keepers = start->keepers;
    wire->start.n_moves = 2 * (size_t)start->move_count;
    wire->start.moves = start->moves;
    wire->start.n_addresses = (size_t)start->ranks;
    wire->start.addresses = wire->addresses;
    return &wire->start;
}

static Wire__Progress *put_progress(struct wire *wire, const struct progress *progress) {
    wire__progress__init(&wire->progress);
    wire->progress.done_bytes = progress->done_bytes;
    wire->progress.total_bytes = progress->total_bytes;
    return &wire->progress;
}

static Wire__SplitTiming *put_timing(Wire__SplitTiming *out, const struct split_timing *timing) {
    wire__split_timing__init(out);
    out->near_pools = timing->near_pools;
    out->far_pools = timing->far_pools;
    out->near_us = timing->near_us;
    out->far_us = timing->far_us;
    out->exchange_us = timing->exchange_us;
    return out;
}

static Wire__Ready *put_ready(struct wire *wire, const struct ready *ready) {
    wire__ready__init(&wire->ready);
    wire->ready.rows = put_timing(&wire->timings[0], &ready->rows);
    wire->ready.pools = put_timing(&wire->timings[1], &ready->pools);
    wire->ready.fell_back = ready->fell_back;
    return &wire->ready;
}

static Wire__Segment *put_segment(Wire__Segment *out, const struct segment *segment) {
    wire__segment__init(out);
    out->slot = segment->slot;
    out->position = segment->position;
    out->rows = segment->rows;
    out->new_pages = segment->new_pages;
    out->output_rows = segment->output_rows;
    out->last_target = segment->last_target;
    out->temperature = segment->sampling.temperature;
    out->top_p = segment->sampling.top_p;
    out->seed = segment->sampling.seed;
    out->choice = segment->sampling.choice;
    out->top_k = segment->sampling.top_k;
    out->min_p = segment->sampling.min_p;
    out->presence_penalty = segment->sampling.presence_penalty;
    out->frequency_penalty = segment->sampling.frequency_penalty;
    out->repetition_penalty = segment->sampling.repetition_penalty;
    out->settled = segment->settled;
    out->mtp_drafts = segment->mtp_drafts;
    out->ngram_drafts = segment->ngram_drafts;
    out->alternatives = segment->alternatives;
    out->prompt_tokens = segment->prompt_tokens;
    out->biases = segment->biases;
    return out;
}

static Wire__TokenValues *put_token_values(struct wire *wire, const struct token_value *pairs,
                                           int32_t count) {
    if (count == 0)
        return NULL;
    Wire__TokenValues *out = &wire->token_values;
    out->n_tokens = out->n_values = (size_t)count;
    out->tokens = allocate(out->n_tokens, sizeof *out->tokens);
    out->values = allocate(out->n_values, sizeof *out->values);
    for (int32_t i = 0; i < count; i++) {
        out->tokens[i] = pairs[i].token;
        out->values[i] = pairs[i].value;
    }
    return out;
}

static Wire__Copy **put_copies(struct wire *wire, const struct step_plan *plan) {
    INVARIANT(plan->cache_op_count >= 0 && plan->cache_op_count <= MAX_CACHE_OPS);
    for (int32_t i = 0; i < plan->cache_op_count; i++) {
        Wire__Copy *out = wire->copy_list[i] = &wire->cache_ops[i];
        wire__copy__init(out);
        out->kind = (int32_t)plan->cache_ops[i].kind;
        out->source = plan->cache_ops[i].from;
        out->target = plan->cache_ops[i].to;
    }
    return wire->copy_list;
}

static Wire__Drafted **put_drafted(struct wire *wire, const struct step_result *result) {
    INVARIANT(result->drafted_count >= 0 && result->drafted_count <= MAX_SLOTS);
    for (int32_t i = 0; i < result->drafted_count; i++) {
        Wire__Drafted *out = wire->drafted_list[i] = &wire->drafted[i];
        wire__drafted__init(out);
        out->segment = result->drafted[i].segment;
        out->n_offered = (size_t)result->drafted[i].offered;
        out->offered = result->drafted[i].tokens;
        out->kept = result->drafted[i].kept;
        out->copied = result->drafted[i].copied;
    }
    return wire->drafted_list;
}

static Wire__Plan *put_plan(struct wire *wire, const struct step_plan *plan) {
    INVARIANT(plan->segment_count >= 0 && plan->segment_count <= MAX_SLOTS);
    for (int32_t i = 0; i < plan->segment_count; i++)
        wire->segment_list[i] = put_segment(&wire->segments[i], &plan->segments[i]);
    Wire__Plan *out = &wire->plan;
    wire__plan__init(out);
    out->step = plan->step;
    out->n_segments = (size_t)plan->segment_count;
    out->segments = wire->segment_list;
    out->n_tokens = (size_t)plan->token_count;
    out->tokens = plan->tokens;
    out->n_pages = (size_t)plan->page_count;
    out->pages = plan->pages;
    out->index_split = (int32_t)plan->index_split;
    out->n_row_bounds = plan->index_split == INDEX_SPLIT_ROWS ? MAX_RANKS + 1 : 0;
    out->row_bounds = (int32_t *)plan->row_bounds;
    out->expert_form = (int32_t)plan->expert_form;
    out->n_cache_ops = (size_t)plan->cache_op_count;
    out->cache_ops = put_copies(wire, plan);
    out->biases = put_token_values(wire, plan->biases, plan->bias_count);
    return out;
}

static Wire__Result *put_result(struct wire *wire, const struct step_result *result) {
    Wire__Result *out = &wire->result;
    wire__result__init(out);
    out->step = result->step;
    out->digest = result->digest;
    out->elapsed_us = result->elapsed_us;
    out->n_tokens = out->n_logprobs = (size_t)result->count;
    out->tokens = result->tokens;
    out->logprobs = result->logprobs;
    out->n_drafted = (size_t)result->drafted_count;
    out->drafted = put_drafted(wire, result);
    out->alternatives = put_token_values(wire, result->alternatives, result->alternative_count);
    return out;
}

static Wire__Envelope__BodyCase put_body(struct wire *wire, const struct message *message) {
    Wire__Envelope *out = &wire->envelope;
    switch (message->kind) {
    case MESSAGE_HELLO:
        out->hello = put_hello(wire, &message->hello);
        return WIRE__ENVELOPE__BODY_HELLO;
    case MESSAGE_ASSIGN:
        out->assign = put_assignment(wire, &message->assignment);
        return WIRE__ENVELOPE__BODY_ASSIGN;
    case MESSAGE_REFUSE:
        out->refuse = put_cause(wire, &message->cause);
        return WIRE__ENVELOPE__BODY_REFUSE;
    case MESSAGE_OFFER:
        out->offer = put_offer(wire, &message->offer);
        return WIRE__ENVELOPE__BODY_OFFER;
    case MESSAGE_START:
        out->start = put_start(wire, &message->start);
        return WIRE__ENVELOPE__BODY_START;
    case MESSAGE_PROGRESS:
        out->progress = put_progress(wire, &message->progress);
        return WIRE__ENVELOPE__BODY_PROGRESS;
    case MESSAGE_READY:
        out->ready = put_ready(wire, &message->ready);
        return WIRE__ENVELOPE__BODY_READY;
    case MESSAGE_PLAN:
        out->plan = put_plan(wire, &message->plan);
        return WIRE__ENVELOPE__BODY_PLAN;
    case MESSAGE_RESULT:
        out->result = put_result(wire, &message->result);
        return WIRE__ENVELOPE__BODY_RESULT;
    case MESSAGE_RELEASE:
        out->release = put_empty(wire);
        return WIRE__ENVELOPE__BODY_RELEASE;
    case MESSAGE_HEARTBEAT:
        out->heartbeat = put_heartbeat(wire, message->gathers);
        return WIRE__ENVELOPE__BODY_HEARTBEAT;
    case MESSAGE_FAILURE:
        out->failure = put_cause(wire, &message->cause);
        return WIRE__ENVELOPE__BODY_FAILURE;
    case MESSAGE_FAULT:
        out->fault = put_fault(wire, &message->fault);
        return WIRE__ENVELOPE__BODY_FAULT;
    case MESSAGE_FINDING:
        out->finding = put_finding(wire, &message->finding);
        return WIRE__ENVELOPE__BODY_FINDING;
    }
    invariant_broken(__FILE__, __LINE__, "the message has a kind");
}

struct status message_encode(const struct message *message, uint8_t **bytes, size_t *length) {
    struct wire wire;
    wire__envelope__init(&wire.envelope);
    wire__token_values__init(&wire.token_values);
    wire.envelope.epoch = message->epoch;
    wire.envelope.body_case = put_body(&wire, message);

    *bytes = NULL;
    *length = wire__envelope__get_packed_size(&wire.envelope);
    if (*length <= MAX_MESSAGE_BYTES) {
        *bytes = allocate(*length, 1);
        wire__envelope__pack(&wire.envelope, *bytes);
    }
    free(wire.token_values.tokens);
    free(wire.token_values.values);
    if (*bytes == NULL)
        return status_error(STATUS_EXHAUSTED, "a %s of %zu bytes is over the limit of %d",
                            message_kind_name(message->kind), *length, MAX_MESSAGE_BYTES);
    return status_ok();
}
