#include "proto/message.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/testing.h"

static struct segment segments[2];
static int32_t tokens[3], pages[1];
static struct cache_op cache_ops[1];
static struct token_value biases[1];
static uint32_t masks[] = {UINT32_MAX, 5};

static struct message good_plan(void) {
    segments[0] = (struct segment){3,   255,
                                   2,   1,
                                   2,   TOKEN_SAMPLED,
                                   240, 1,
                                   1,   5,
                                   77,  1,
                                   2,   {0.5f, 0.25f, UINT64_MAX, 6, 7, 0.125f, -1, 2, 3, 4}};
    segments[1] = (struct segment){0, POSITION_NEXT, 1, 0, 1, 9, .sampling.top_p = 1};
    memcpy(tokens, (int32_t[]){4, 0, MAX_VOCABULARY - 1}, sizeof tokens);
    pages[0] = 12;
    cache_ops[0] = (struct cache_op){CACHE_COPY_PAGE, 5, 6};
    biases[0] = (struct token_value){8, -100};
    return (struct message){.kind = MESSAGE_PLAN,
                            .epoch = 2,
                            .plan = {8,
                                     2,
                                     3,
                                     1,
                                     segments,
                                     tokens,
                                     pages,
                                     INDEX_SPLIT_ROWS,
                                     {0, 0, 2, 3, 3},
                                     EXPERTS_TILED,
                                     1,
                                     1,
                                     cache_ops,
                                     biases,
                                     true,
                                     2,
                                     masks,
                                     .tower = {2, 3, 4, 5, 6},
                                     .is_profiled = true}};
}

static struct status pass(const struct message *in, struct message *out) {
    uint8_t *bytes;
    size_t length;
    memset(out, 0, sizeof *out);
    TRY(message_encode(in, &bytes, &length));
    struct status status = message_decode(bytes, length, out);
    free(bytes);
    return status;
}

/* Static, so that their padding is zero like a decoded message's. */
static const struct message FLAT[] = {
    {MESSAGE_HELLO, 0,
     .hello = {.protocol = PROTOCOL_VERSION,
               .pid = 42,
               .device = DEVICE_CUDA,
               .host = "a",
               .device_name = "b",
               .memory_id = "c",
               .allows_faults = true,
               .lacks_checkpoint = true,
               .shape_fingerprint = 5,
               .tensors_fingerprint = UINT64_MAX,
               .build_fingerprint = 6,
               .commit = "f",
               .last_rank = 1,
               .last_ranks = 2,
               .trouble = {STATUS_IO, "d"},
               .kernel_refusal = {STATUS_INVALID, "g"},
               .copy_id = 7,
               .copy_stamp = 8,
               .newest_file = "e",
               .named_precision = {3, 1, 2}}},
    {MESSAGE_ASSIGN, 1,
     .assignment = {.rank = 2,
                    .ranks = 3,
                    .max_rows = 4,
                    .slots = 5,
                    .context = 6,
                    .tokens = 7,
                    .shares_device = true,
                    .times_splits = true,
                    .drafts = true,
                    .precision = {.dense = DENSE_FP8,
                                  .kv_cache = KV_CACHE_FP8,
                                  .activations = ACTIVATIONS_8BIT},
                    .overlap_rows = 8,
                    .gather = GATHER_DIRECT,
                    .small_gathers = SMALL_GATHERS_SHM,
                    .step_deadline_ms = 10,
                    .remote = true,
                    .task = TASK_GATHER,
                    .hashes_files = true,
                    .kernels = KERNELS_ALL,
                    .disk_bytes = 9,
                    .random_shape = {.hidden = 128,
                                     .vocabulary = 64,
                                     .layers = 2,
                                     .max_positions = 9,
                                     .kda_heads = 3,
                                     .dsa_heads = 4,
                                     .q_rank = 256,
                                     .index_topk = 192,
                                     .dense_width = 384,
                                     .expert_width = 512,
                                     .shared_width = 640,
                                     .experts = 8,
                                     .experts_per_token = 5,
                                     .sinkhorn_rounds = 20,
                                     .norm_eps = 0.5f,
                                     .hc_eps = 0.25f,
                                     .gate_lower_bound = -5,
                                     .swiglu_limit = 10,
                                     .routed_scale = 2.5f,
                                     .normalise_routing = true,
                                     .attention = {ATTENTION_KDA, ATTENTION_DSA},
                                     .mlp = {MLP_MOE, MLP_DENSE}},
                    .vision = {10, 11, 0.5f, {-1, 2, 3}, {4, 5, 6}}}},
    {MESSAGE_REFUSE, 0, .cause = {STATUS_UNSUPPORTED, "no"}},
    {MESSAGE_OFFER, 2,
     .offer = {.weight_bytes = 1,
               .scratch_bytes = 2,
               .slot_bytes = 3,
               .page_bytes = 4,
               .available_bytes = UINT64_MAX,
               .address = {3, {0, 255, 0}},
               .has_mtp = true,
               .point_bytes = 5,
               .held_bytes = 6,
               .held_pages = 7,
               .held_points = 8,
               .cache_lasts = true,
               .labelled_tokens = 9,
               .labels_digest = 10,
               .held_demand = 11,
               .whole_attention_bytes = 12,
               .has_vision = true,
               .vision_bytes = 13}},
    {MESSAGE_START, 3,
     .start = {.pages = 9,
               .ranks = 3,
               .addresses = {{1, {7}}, {0, {0}}, {ADDRESS_BYTES, {1, 2}}},
               .snapshots = 7,
               .points = 8,
               .keepers = 5,
               .whole_attention = true,
               .tellers = 6,
               .demand = 10}},
    {MESSAGE_PROGRESS, 4, .progress = {5, UINT64_C(1) << 40, "a_case"}},
    {MESSAGE_READY, 5, .ready = {{1, 2, 3, 4, 5}, {6, 7, 8, 9, 0.5f}, true, "by shm"}},
    {.kind = MESSAGE_RELEASE, .epoch = 6},
    {MESSAGE_HEARTBEAT, UINT64_MAX, .gathers = 9, .silence_ms = RECLAIM_SILENCE_MS},
    {MESSAGE_FAULT, 8, .fault = {FAULT_FLIP, PHASE_DECODE, 3}},
    {MESSAGE_FAILURE, 7, .cause = {STATUS_ABORTED, "why"}},
    {MESSAGE_FINDING, 9, .finding = {GRADE_WARNING, "a", "b", "c", "d", 1.5f}},
    {MESSAGE_PROFILE, 2,
     .profile = {7, true, 8, {[WORK_DENSE] = {1, 2, 0}, [WORK_ONESHOT_GATHER] = {3, 4, 5}}}},
};

TEST(flat_messages_round_trip) {
    for (size_t i = 0; i < COUNT_OF(FLAT); i++) {
        struct message out;
        assert_ok(pass(&FLAT[i], &out));
        message_free(&out); /* START has an empty array. */
        assert_memory_equal(&out, &FLAT[i], sizeof out);
    }
}

TEST(a_plan_round_trips) {
    struct message in = good_plan(), out;
    assert_ok(pass(&in, &out));
    const struct step_plan *plan = &out.plan;
    INVARIANT(out.kind == MESSAGE_PLAN && plan->segment_count == 2);
    assert_true(plan->step == 8 && plan->token_count == 3 && plan->page_count == 1);
    for (int32_t i = 0; i < 2; i++) {
        assert_memory_equal(&plan->segments[i], &segments[i], sizeof *segments);
    }
    assert_true(plan->expert_form == EXPERTS_TILED && plan->cache_op_count == 1 &&
                plan->bias_count == 1);
    assert_memory_equal(plan->cache_ops, cache_ops, sizeof cache_ops);
    assert_memory_equal(plan->biases, biases, sizeof biases);
    assert_memory_equal(plan->masks, masks, sizeof masks);
    assert_memory_equal(plan->tokens, tokens, sizeof tokens);
    assert_memory_equal(plan->pages, pages, sizeof pages);
    assert_int_equal(plan->index_split, INDEX_SPLIT_ROWS);
    assert_true(plan->sequence_parallel && plan->is_profiled);
    assert_memory_equal(&plan->tower, &in.plan.tower, sizeof plan->tower);
    assert_memory_equal(plan->row_bounds, in.plan.row_bounds, sizeof plan->row_bounds);
    message_free(&out);
}

TEST(a_result_keeps_its_bits) {
    int32_t picks[] = {1, -1, 3};
    float logprobs[] = {-0.0f, NAN, -1e-45f};
    static struct drafted drafted = {1, 3, 2, {7, 8, 9}, true};
    struct token_value alternative = {9, -0.25f};
    struct message in = {MESSAGE_RESULT, 1,
                         .result = {2,
                                    UINT64_MAX,
                                    4,
                                    3,
                                    picks,
                                    logprobs,
                                    1,
                                    1,
                                    &drafted,
                                    &alternative,
                                    {0, UINT64_MAX, 5},
                                    {6, 0, 0, 7},
                                    2,
                                    11,
                                    12,
                                    true}},
                   out;
    assert_ok(pass(&in, &out));
    assert_true(out.result.step == 2 && out.result.digest == UINT64_MAX);
    assert_true(out.result.elapsed_us == 4 && out.result.count == 3);
    assert_true(out.result.recordings == 2 && out.result.bulk_gathers == 11 &&
                out.result.oneshot_gathers == 12 && out.result.overlapped);
    assert_memory_equal(out.result.sent, in.result.sent, sizeof in.result.sent);
    assert_memory_equal(out.result.received, in.result.received, sizeof in.result.received);
    assert_memory_equal(out.result.tokens, picks, sizeof picks);
    assert_memory_equal(out.result.logprobs, logprobs, sizeof logprobs);
    assert_true(out.result.drafted_count == 1 && out.result.alternative_count == 1);
    assert_memory_equal(out.result.drafted, &drafted, offsetof(struct drafted, copied) + 1);
    assert_memory_equal(out.result.alternatives, &alternative, sizeof alternative);
    message_free(&out);

    drafted.kept = 4;
    assert_fails_with(pass(&in, &out), "kept is 4");
    logprobs[1] = -1;
    assert_fails_with(pass(&in, &out), "a token is -1");
}

#define ASSERT_REFUSED(good, damage, text)                                                         \
    do {                                                                                           \
        struct message in = (good), out;                                                           \
        (damage);                                                                                  \
        assert_fails_with(pass(&in, &out), text);                                                  \
    } while (0)

TEST(fields_are_checked) {
    ASSERT_REFUSED(good_plan(), segments[1].slot = 3, "slot 3 appears twice");
    ASSERT_REFUSED(good_plan(), segments[1].slot = MAX_SLOTS, "segment 1: slot");
    ASSERT_REFUSED(good_plan(), segments[1].rows = 0, "rows is 0");
    ASSERT_REFUSED(good_plan(), segments[1].rows = 2, "3 tokens for 4 rows");
    ASSERT_REFUSED(good_plan(), segments[1].new_pages = 1, "1 pages");
    ASSERT_REFUSED(good_plan(), segments[0].position = MAX_CONTEXT - 1, "position");
    ASSERT_REFUSED(good_plan(), segments[0].output_rows = 3, "output_rows");
    ASSERT_REFUSED(good_plan(), segments[0].last_target = -2, "last_target");
    ASSERT_REFUSED(good_plan(), segments[0].sampling.temperature = NAN, "temperature");
    ASSERT_REFUSED(good_plan(), segments[0].sampling.top_p = 2, "top_p");
    ASSERT_REFUSED(good_plan(), segments[0].sampling.min_p = -1, "min_p");
    ASSERT_REFUSED(good_plan(), segments[0].mtp_drafts = 2, "mtp_drafts");
    ASSERT_REFUSED(good_plan(), segments[1].ngram_drafts = 1, "a speculative segment's rows");
    ASSERT_REFUSED(good_plan(), segments[1].biases = 1, "1 biases");
    ASSERT_REFUSED(good_plan(), segments[1].mask_words = 1, "2 words of masks");
    ASSERT_REFUSED(good_plan(), biases[0].value = INFINITY, "the biases");
    ASSERT_REFUSED(good_plan(), cache_ops[0].to = -1, "cache operation 0: target");
    ASSERT_REFUSED(good_plan(), tokens[1] = -1, "a token");
    ASSERT_REFUSED(good_plan(), tokens[1] = MAX_VOCABULARY, "a token");
    ASSERT_REFUSED(good_plan(), tokens[1] = FIRST_IMAGE_TOKEN, "0 embeddings for 1 image tokens");
    ASSERT_REFUSED(good_plan(), segments[1].last_target = MAX_VOCABULARY, "last_target");
    ASSERT_REFUSED(good_plan(), pages[0] = MAX_PAGES, "a page");
    ASSERT_REFUSED(good_plan(),
                   in.plan.segment_count = in.plan.cache_op_count = in.plan.tower.pieces = 0,
                   "segments");
    ASSERT_REFUSED(good_plan(), in.plan.index_split = 7, "index_split");
    ASSERT_REFUSED(good_plan(), in.plan.row_bounds[1] = 3, "row_bounds");
    ASSERT_REFUSED(good_plan(), in.plan.row_bounds[MAX_RANKS] = 4, "row_bounds");
    ASSERT_REFUSED(FLAT[MESSAGE_HELLO], in.hello.device = 2, "malformed HELLO message: device");
    ASSERT_REFUSED(FLAT[MESSAGE_ASSIGN], in.assignment.rank = 3, "rank is 3");
    ASSERT_REFUSED(FLAT[MESSAGE_ASSIGN], in.assignment.vision.embedding_rows = 9, "rows is 9");
    ASSERT_REFUSED(FLAT[MESSAGE_ASSIGN], in.assignment.vision.deviation[2] = 0, "deviation is 0");
    ASSERT_REFUSED(FLAT[MESSAGE_ASSIGN], in.assignment.random_shape.hidden = 100, "no multiple");
    ASSERT_REFUSED(FLAT[MESSAGE_ASSIGN], in.assignment.random_shape.experts = 4, "per_token is 5");
    ASSERT_REFUSED(FLAT[MESSAGE_REFUSE], in.cause.code = STATUS_OK, "code");
    ASSERT_REFUSED(FLAT[MESSAGE_OFFER], in.offer.slot_bytes = UINT64_MAX, "slot_bytes");
    ASSERT_REFUSED(FLAT[MESSAGE_READY], in.ready.pools.far_us = NAN, "far_us");
    ASSERT_REFUSED(FLAT[MESSAGE_START], in.start.ranks = 0, "addresses");
}

#define ASSERT_BYTES_REFUSED(bytes, text)                                                          \
    assert_fails_with(message_decode((const uint8_t *)(bytes), sizeof(bytes) - 1, &out), text)

/* The encoder cannot make these. Each begins with its body's field and length in the envelope. */
TEST(arrays_must_agree_and_fit) {
    struct message out;
    ASSERT_BYTES_REFUSED("\x52\x02\x20\x01", "0 logprobs where there must be 1");
    ASSERT_BYTES_REFUSED("\x52\x05\x2d\0\0\0\0", "1 logprobs where there must be 0");
    ASSERT_BYTES_REFUSED("\x52\x04\x3a\x02\x08\x01", "the alternatives: 0 values");
    ASSERT_BYTES_REFUSED("\x4a\x08\x32\x06\0\0\0\0\0\0", "the number of row_bounds is 6");
    ASSERT_BYTES_REFUSED("\x32\x06\x08\x01\x12\0\x28\x01", "1 moves");
    ASSERT_BYTES_REFUSED("\x7a\x12\x12\x10sixteen letters.", "check is longer than 15 bytes");
}

TEST(another_versions_hello_is_read) {
    struct message in = {MESSAGE_HELLO, .hello = {.protocol = 99, .device = 7}}, out;
    assert_ok(pass(&in, &out));
    assert_true(out.hello.protocol == 99 && out.hello.device == DEVICE_CPU);
    assert_ok(out.hello.trouble);
}

TEST(moves_travel_in_pairs) {
    int32_t moves[] = {7, 1, 8, 2};
    struct message in = FLAT[MESSAGE_START], out;
    in.start.move_count = 2;
    in.start.moves = moves;
    assert_ok(pass(&in, &out));
    assert_int_equal(out.start.move_count, 2);
    assert_memory_equal(out.start.moves, moves, sizeof moves);
    message_free(&out);
}

TEST(an_oversized_message_is_refused_by_its_sender) {
    struct message in = good_plan(), out;
    in.plan.page_count = MAX_MESSAGE_BYTES;
    in.plan.pages = allocate(MAX_MESSAGE_BYTES, sizeof(int32_t));
    assert_fails_with(pass(&in, &out), "over the limit");
    free(in.plan.pages);
}

/* Whatever still decodes must be a message that could have been sent. */
TEST(damaged_bytes_are_refused_or_valid) {
    uint64_t seed = 1;
    int32_t refused = 0, rounds = 20000;
    for (int32_t round = 0; round < rounds; round++) {
        struct message in = round % 2 ? good_plan() : FLAT[random_below(&seed, COUNT_OF(FLAT))];
        uint8_t *bytes;
        size_t length;
        assert_ok(message_encode(&in, &bytes, &length));
        bytes[random_below(&seed, (int32_t)length)] = (uint8_t)random_below(&seed, 256);
        struct message out, again;
        if (failed(message_decode(bytes, length - (round % 7 == 0), &out))) {
            refused++;
        } else {
            assert_ok(pass(&out, &again));
            message_free(&out);
            message_free(&again);
        }
        free(bytes);
    }
    assert_in_range(refused, 1, rounds - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flat_messages_round_trip),
        cmocka_unit_test(a_plan_round_trips),
        cmocka_unit_test(a_result_keeps_its_bits),
        cmocka_unit_test(fields_are_checked),
        cmocka_unit_test(arrays_must_agree_and_fit),
        cmocka_unit_test(another_versions_hello_is_read),
        cmocka_unit_test(moves_travel_in_pairs),
        cmocka_unit_test(an_oversized_message_is_refused_by_its_sender),
        cmocka_unit_test(damaged_bytes_are_refused_or_valid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
