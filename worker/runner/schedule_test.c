/* Holds derived schedules of the real forward pass to the list that they come from. */
#include <math.h>

#include "base/alloc.h"
#include "base/testing.h"
#include "worker/model/forward.h"
#include "worker/runner/testing/hostile_executor.h"
#include "worker/runner/testing/toy_rank.h"

/* At the first width every GEMM of a decode step is brief. At the second, as in the real model,
 * each block has one that is not, and attention's matrices are whole. */
enum { NARROW = 256, WIDE = 640 };

struct step_spec {
    int32_t rows[2], outputs, mtp_drafts;
    enum index_split split;
    bool sequence_parallel;
};

/* These run in turn: prompts in uneven microbatches, with and without outputs and past one batch of
 * logits, and then decode steps with and without drafts, and then sequence-parallel steps. */
static const struct step_spec STEPS[] = {
    {{12, 7}, 0, 0, INDEX_SPLIT_NONE, false}, {{35, 35}, 35, 0, INDEX_SPLIT_ROWS, false},
    {{1, 1}, 1, 0, INDEX_SPLIT_POOLS, false}, {{4, 4}, 4, 3, INDEX_SPLIT_POOLS, false},
    {{1, 0}, 1, 0, INDEX_SPLIT_NONE, false},  {{19, 14}, 2, 0, INDEX_SPLIT_NONE, true},
    {{3, 2}, 1, 0, INDEX_SPLIT_POOLS, true},
};
enum { LONG_STEP = 1, DECODE_STEP = 2 };

static void prepare(struct runner *runner, struct step_spec spec) {
    struct segment segments[2];
    int32_t tokens[TOY_ROWS], pages[] = {0, 1};
    struct step_plan plan = {.segments = segments,
                             .tokens = tokens,
                             .pages = pages,
                             .index_split = spec.split,
                             .sequence_parallel = spec.sequence_parallel};
    for (int32_t slot = 0; slot < 2 && spec.rows[slot] > 0; slot++) {
        int32_t length = runner->builder.sequences[slot].length;
        segments[plan.segment_count++] = (struct segment){
            .slot = slot,
            .position = length,
            .rows = spec.rows[slot],
            .new_pages = length == 0,
            .output_rows = spec.outputs,
            .last_target = TOKEN_SAMPLED,
            .settled =
                spec.mtp_drafts ? length - 1 : (spec.rows[slot] > 1 ? ALL_SETTLED : length - 1),
            .mtp_drafts = spec.mtp_drafts};
        plan.page_count += length == 0;
        for (int32_t i = 0; i < spec.rows[slot]; i++)
            tokens[plan.token_count++] = (int32_t)(counted_bits(slot, length + i) % TOY_VOCABULARY);
    }
    for (int32_t rank = 1; rank <= MAX_RANKS; rank++)
        plan.row_bounds[rank] =
            rank < runner->transport->ranks ? plan.token_count / 2 : plan.token_count;
    assert_ok(runner_prepare(runner, &plan));
}

static void derive(struct runner *runner, void (*make)(struct pass *)) {
    struct pass pass = runner_begin_pass(runner);
    make(&pass);
    op_list_place(&runner->list, &runner->scratch);
    schedule_begin(&runner->schedule, &runner->list, 0);
    while (schedule_extend(&runner->schedule))
        ;
}

/* The reference ignores the schedule. */
static bool execute_in_list_order(struct runner *runner) {
    for (const struct op *op = runner->list.ops; op < runner->list.ops + runner->list.op_count;
         op++) {
        for (int32_t microbatch = 0; microbatch < op->microbatches; microbatch++) {
            union op_args args = op_list_bind(&runner->list, op, microbatch);
            assert_ok(execute_op(&(struct executor){runner->device, .transport = runner->transport},
                                 op->kind, &args));
        }
    }
    return true;
}

struct toy_group {
    int32_t ranks, hidden;
    enum precision_preset preset;
};

/* Gives a hash of all the results of the first `steps` steps, or 0 if one of them is unsound.
 * `tamper` may be NULL, and otherwise spoils the last step's trunk before it is run. */
static uint64_t outcome(struct toy_group group, size_t steps, bool (*execute_pass)(struct runner *),
                        void (*tamper)(struct runner *)) {
    struct toy_rank rank;
    toy_rank_open_at(&rank, group.ranks, group.hidden, group.ranks > 1 && group.hidden == WIDE,
                     preset_precision(group.preset));
    uint64_t hash = 1;
    bool sound = true;
    for (size_t i = 0; i < steps; i++) {
        prepare(rank.runner, STEPS[i]);
        derive(rank.runner, draft_tokens);
        sound &= execute_pass(rank.runner);
        derive(rank.runner, forward);
        if (tamper && i + 1 == steps)
            tamper(rank.runner);
        sound &= execute_pass(rank.runner);
        struct step_result result;
        assert_ok(runner_collect(rank.runner, &result));
        hash = hash_result(hash, &result);
        for (int32_t j = 0; j < result.count; j++)
            sound &= isfinite(result.logprobs[j]);
    }
    toy_rank_close(&rank);
    return sound ? hash : 0;
}

TEST(a_hostile_order_with_poisoned_scratch_gives_the_bits_of_the_list) {
    const struct toy_group groups[] = {{1, NARROW, PRECISION_STORED},
                                       {2, NARROW, PRECISION_STORED},
                                       {2, WIDE, PRECISION_STORED},
                                       {2, NARROW, PRECISION_FAST}};
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        uint64_t expected = outcome(groups[i], COUNT_OF(STEPS), execute_in_list_order, NULL);
        assert_int_not_equal(expected, 0);
        assert_int_equal(outcome(groups[i], COUNT_OF(STEPS), execute_with_hostility, NULL),
                         expected);
    }
}

/* Takes some access off the operand in `field` of the first operation of a kind. The kernel is
 * still given its address. */
static void undeclare(struct runner *runner, enum op_kind kind, size_t field, unsigned access) {
    const struct op *op = runner->list.ops;
    while (op->kind != kind)
        op++;
    struct operand *operand = &runner->list.operands[op->first_operand];
    while (operand->field != field)
        operand++;
    assert_true(operand->access & access);
    operand->access &= ~access;
}

static void forget_a_read(struct runner *runner) {
    undeclare(runner, OP_delta, offsetof(struct delta_args, output_gate), READS);
}

static void forget_a_write(struct runner *runner) {
    undeclare(runner, OP_delta, offsetof(struct delta_args, output), WRITES);
}

static void forget_the_waits(struct runner *runner) {
    for (int32_t i = 0; i < runner->schedule.count; i++)
        if (runner->schedule.launches[i].op->kind == OP_mhc)
            runner->schedule.launches[i].awaits[COLLECTIVE_STREAM] = NO_LAUNCH;
}

static void start_all_early(struct runner *runner) {
    for (int32_t i = 0; i < runner->schedule.count; i++)
        if (runner->schedule.launches[i].order.start == START_AFTER)
            runner->schedule.launches[i].order.start = START_EARLY;
}

static void assert_caught(size_t steps, void (*tamper)(struct runner *)) {
    struct toy_group group = {2, NARROW, PRECISION_STORED};
    uint64_t expected = outcome(group, steps, execute_in_list_order, tamper);
    assert_int_not_equal(expected, 0);
    assert_int_not_equal(outcome(group, steps, execute_with_hostility, tamper), expected);
}

TEST(an_undeclared_read_is_caught) {
    assert_caught(1, forget_a_read);
}

TEST(an_undeclared_write_is_caught) {
    assert_caught(1, forget_a_write);
}

TEST(a_missing_wait_for_a_gather_is_caught) {
    assert_caught(1, forget_the_waits);
}

TEST(an_early_start_against_a_writer_is_caught) {
    assert_caught(DECODE_STEP + 1, start_all_early);
}

static bool writes_what_it_reads(const struct op_list *list, const struct launch *writer,
                                 const struct launch *reader, unsigned access) {
    for (int32_t w = 0; w < writer->op->operand_count; w++) {
        for (int32_t r = 0; r < reader->op->operand_count; r++) {
            const struct operand *written = &list->operands[writer->op->first_operand + w];
            const struct operand *read = &list->operands[reader->op->first_operand + r];
            struct extent a = written->extents[writer->microbatch];
            struct extent b = read->extents[reader->microbatch];
            if (written->access & WRITES && read->access & access && a.start < b.end &&
                b.start < a.end)
                return true;
        }
    }
    return false;
}

/* Looks back from each launch through all that may still be running, caches included. */
static void check_early_starts(const struct runner *runner, int32_t *starts) {
    const struct launch *launches = runner->schedule.launches;
    for (const struct launch *own = launches; own < launches + runner->schedule.count; own++) {
        starts[own->order.start]++;
        unsigned unguarded = own->order.start == START_BESIDE ? READS : EARLY;
        for (const struct launch *ahead = own;
             own->order.start != START_AFTER && ahead > launches;) {
            ahead--;
            assert_false(writes_what_it_reads(&runner->list, ahead, own, unguarded));
            bool waited = ahead->order.start == START_AFTER ||
                          (ahead->order.start == START_EARLY && !ahead->order.releases_early);
            if (waited && !op_is_collective(ahead->op))
                break;
        }
    }
}

/* Marks every launch that must end before one begins, by stream order and waits. */
static void mark_earlier(const struct launch *launches, int32_t index, bool *earlier) {
    for (int32_t stream = 0; stream <= DEVICE_STREAMS; stream++) {
        int32_t before =
            stream < DEVICE_STREAMS ? launches[index].awaits[stream] : launches[index].previous;
        if (before != NO_LAUNCH && !earlier[before]) {
            earlier[before] = true;
            mark_earlier(launches, before, earlier);
        }
    }
}

/* Gives the number of collectives that some kernel may run beside. */
static int32_t check_streams(const struct runner *runner) {
    const struct launch *launches = runner->schedule.launches;
    int32_t count = runner->schedule.count, overlapped = 0;
    bool *overlaps = allocate(count, sizeof *overlaps);
    for (int32_t later = 0; later < count; later++) {
        bool *earlier = allocate(count, sizeof *earlier);
        mark_earlier(launches, later, earlier);
        for (int32_t i = 0; i < later; i++) {
            if (earlier[i])
                continue;
            assert_false(
                writes_what_it_reads(&runner->list, &launches[i], &launches[later], UPDATES));
            assert_false(
                writes_what_it_reads(&runner->list, &launches[later], &launches[i], UPDATES));
            overlaps[i] = overlaps[later] = true;
        }
        free(earlier);
    }
    for (int32_t i = 0; i < count; i++)
        overlapped += op_is_collective(launches[i].op) && overlaps[i];
    free(overlaps);
    return overlapped;
}

struct census {
    int32_t starts[START_BESIDE + 1];
    int32_t split_collectives, overlapped_collectives;
};

/* Checks the trunk's schedule in each step, and counts its launches. */
static void survey(int32_t hidden, struct census census[COUNT_OF(STEPS)]) {
    struct toy_rank rank;
    toy_rank_open(&rank, 2, hidden, hidden == WIDE);
    const struct schedule *schedule = &rank.runner->schedule;
    for (size_t i = 0; i < COUNT_OF(STEPS); i++) {
        prepare(rank.runner, STEPS[i]);
        derive(rank.runner, forward);
        check_early_starts(rank.runner, census[i].starts);
        census[i].overlapped_collectives = check_streams(rank.runner);
        for (const struct launch *own = schedule->launches;
             own < schedule->launches + schedule->count; own++)
            census[i].split_collectives += op_is_collective(own->op) && own->op->microbatches > 1;
    }
    toy_rank_close(&rank);
}

TEST(no_operation_starts_early_against_one_whose_writes_it_reads) {
    struct census census[COUNT_OF(STEPS)] = {0};
    survey(NARROW, census);
    assert_true(census[DECODE_STEP].starts[START_AFTER] > 1);
}

TEST(collectives_overlap_and_a_decode_step_starts_every_kernel_early) {
    struct census census[COUNT_OF(STEPS)] = {0};
    survey(WIDE, census);
    for (size_t i = 0; i < COUNT_OF(STEPS); i++)
        assert_true(census[i].overlapped_collectives >= census[i].split_collectives);
    assert_true(census[0].split_collectives > 0);
    assert_int_equal(census[DECODE_STEP].starts[START_AFTER], 1);
    /* These are the shared experts' down projections, and DSA's keys beside its indexer. */
    assert_int_equal(census[DECODE_STEP].starts[START_BESIDE], 3);
}

/* Only the head, which takes a few of the last mHC's rows, leaves that work to `quantise`. */
TEST(a_long_step_is_quantised_by_mhc_kda_and_the_gates) {
    struct toy_rank rank;
    toy_rank_open_at(&rank, 2, NARROW, false, preset_precision(PRECISION_FAST));
    prepare(rank.runner, STEPS[LONG_STEP]);
    derive(rank.runner, forward);
    const struct op_list *list = &rank.runner->list;
    int32_t checked = 0;
    for (const struct op *op = list->ops; op < list->ops + list->op_count; op++) {
        if (op->kind != OP_quantise || op->args.quantise.row_map)
            continue;
        int32_t input = list->operands[op->first_operand].tensor.data.storage;
        const struct op *writer = &list->ops[list->storages[input].writer];
        assert_true(writer->kind != OP_mhc && writer->kind != OP_delta);
        assert_false(writer->kind == OP_gemm && writer->args.gemm.problems[0].matrix->gated);
        checked++;
    }
    assert_true(checked > 0);
    toy_rank_close(&rank);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hostile_order_with_poisoned_scratch_gives_the_bits_of_the_list),
        cmocka_unit_test(an_undeclared_read_is_caught),
        cmocka_unit_test(an_undeclared_write_is_caught),
        cmocka_unit_test(a_missing_wait_for_a_gather_is_caught),
        cmocka_unit_test(an_early_start_against_a_writer_is_caught),
        cmocka_unit_test(no_operation_starts_early_against_one_whose_writes_it_reads),
        cmocka_unit_test(collectives_overlap_and_a_decode_step_starts_every_kernel_early),
        cmocka_unit_test(a_long_step_is_quantised_by_mhc_kda_and_the_gates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
