/* Holds replayed passes to those that are made afresh. The CPU has no graphs, so the test lends it
 * some: a recording keeps each operation's arguments, as CUDA's does. */
#include "base/alloc.h"
#include "base/testing.h"
#include "worker/runner/testing/toy_rank.h"

enum { HIDDEN = 128, STEPS = 70, MOST_DRAFTS = 3, PROMPT_ROWS = 3, MOST_CALLS = 256 };

struct recording {
    struct {
        enum op_kind kind;
        union op_args args;
    } calls[MOST_CALLS];
    int32_t count;
};

static struct {
    struct toy_rank rank;
    struct device_ops ops;
    const struct device_ops *real_ops;
    collective_function *real_gather;
    struct recording *open;
    int32_t replays, assembles;
} lent;

/* Gives false unless a recording is open. */
static bool record(enum op_kind kind, union op_args args) {
    if (!lent.open)
        return false;
    assert_true(lent.open->count < MOST_CALLS);
    lent.open->calls[lent.open->count].kind = kind;
    lent.open->calls[lent.open->count++].args = args;
    lent.assembles += kind == OP_assemble;
    return true;
}

#define RECORD_OR_RUN(name)                                                                        \
    static void lent_##name(struct device *device, const struct name##_args *args) {               \
        if (!record(OP_##name, (union op_args){.name = *args}))                                    \
            lent.real_ops->name(device, args);                                                     \
    }
DEVICE_OPERATIONS(RECORD_OR_RUN)

static struct status lent_gather(struct transport *transport, void *buffer, size_t stride_bytes,
                                 const size_t *shard_bytes) {
    union op_args args = {.collective = {.buffer = buffer, .stride_bytes = stride_bytes}};
    memcpy(args.collective.shard_bytes, shard_bytes, sizeof args.collective.shard_bytes);
    if (record(OP_all_gather, args))
        return status_ok();
    return lent.real_gather(transport, buffer, stride_bytes, shard_bytes);
}

static void begin_graph(struct device *device) {
    (void)device;
    lent.open = allocate(1, sizeof *lent.open);
}

static void *end_graph(struct device *device) {
    (void)device;
    struct recording *recording = lent.open;
    lent.open = NULL;
    return recording;
}

static void replay_graph(struct device *device, void *graph) {
    const struct recording *recording = graph;
    struct executor executor = {.device = device, .transport = &lent.rank.transport};
    for (int32_t i = 0; i < recording->count; i++)
        assert_ok(execute_op(&executor, recording->calls[i].kind, &recording->calls[i].args));
    lent.replays++;
}

static void release_graph(struct device *device, void *graph) {
    (void)device;
    free(graph);
}

static void lend_graphs(void) {
    lent.real_ops = lent.rank.device.ops;
    lent.ops = *lent.real_ops;
#define LEND(name) lent.ops.name = lent_##name;
    DEVICE_OPERATIONS(LEND)
    lent.ops.begin_graph = begin_graph;
    lent.ops.end_graph = end_graph;
    lent.ops.replay_graph = replay_graph;
    lent.ops.release_graph = release_graph;
    lent.rank.device.ops = &lent.ops;
    lent.real_gather = lent.rank.transport.all_gather;
    lent.rank.transport.all_gather = lent_gather;
}

/* After their prompts, any of the slots decode, each with any number of drafts. */
static void prepare_traffic(struct runner *runner, int32_t number) {
    struct segment segments[TOY_SLOTS];
    int32_t tokens[TOY_ROWS] = {0}, pages[TOY_SLOTS];
    struct step_plan plan = {.segments = segments, .tokens = tokens, .pages = pages};
    plan.index_split = number % 5 == 4 ? INDEX_SPLIT_POOLS : INDEX_SPLIT_NONE;
    for (int32_t slot = 0; slot < TOY_SLOTS; slot++) {
        uint64_t bits = counted_bits(number, slot);
        struct segment segment = {.slot = slot, .output_rows = 1, .last_target = TOKEN_SAMPLED};
        if (number == 0) {
            segment.rows = PROMPT_ROWS;
            segment.new_pages = 1;
            pages[plan.page_count++] = slot;
            tokens[plan.token_count] = slot;
        } else if (bits >> 32 & 1 || slot == number % TOY_SLOTS) {
            segment.position = POSITION_NEXT;
            segment.mtp_drafts = (int32_t)(bits % (MOST_DRAFTS + 1));
            segment.rows = segment.output_rows = 1 + segment.mtp_drafts;
            segment.settled = runner->builder.sequences[slot].length;
        } else {
            continue;
        }
        segments[plan.segment_count++] = segment;
        plan.token_count += segment.rows;
    }
    assert_ok(runner_prepare(runner, &plan));
}

/* Gives a hash of all the results, and counts the recordings. */
static uint64_t run_traffic(bool has_graphs, int32_t *recordings) {
    toy_rank_open(&lent.rank, 2, HIDDEN, false);
    if (has_graphs)
        lend_graphs();
    uint64_t hash = 0;
    for (int32_t number = 0; number < STEPS; number++) {
        struct step_result result;
        prepare_traffic(lent.rank.runner, number);
        assert_ok(runner_issue(lent.rank.runner));
        assert_ok(runner_collect(lent.rank.runner, &result));
        *recordings += result.recordings;
        hash = hash_result(hash, &result);
    }
    toy_rank_close(&lent.rank);
    return hash;
}

TEST(a_graph_serves_every_pass_of_its_shape_and_copies_no_shard) {
    int32_t recordings = 0;
    uint64_t expected = run_traffic(false, &recordings);
    assert_int_equal(recordings, 0);
    assert_int_equal(run_traffic(true, &recordings), expected);
    assert_true(recordings > 0 && lent.replays > STEPS);
    assert_int_equal(lent.assembles, 0);
}

static int32_t graphs_in_use(const struct graphs *graphs) {
    int32_t count = 0;
    for (int32_t i = 0; i < MAX_GRAPHS; i++)
        count += graphs->entries[i].uses > 0;
    return count;
}

/* The steps are only prepared, so all their drafts count as kept. */
TEST(shapes_follow_from_the_rows_and_the_deepest_draft_alone) {
    toy_rank_open(&lent.rank, 2, HIDDEN, false);
    struct runner *runner = lent.rank.runner;
    for (int32_t number = 0; number < STEPS; number++) {
        prepare_traffic(runner, number);
        for (int32_t slot = 0; slot < TOY_SLOTS; slot++)
            runner->builder.sequences[slot].sampled = true;
        if (!runner->step.selects || runner->step.index_split != INDEX_SPLIT_NONE)
            continue;
        assert_true(has_graph_shape(&runner->step));
        graphs_find(&runner->graphs, runner->device, trunk_shape(&runner->step));
        if (runner->step.level_count > 0)
            graphs_find(&runner->graphs, runner->device, drafts_shape(&runner->step));
    }
    assert_in_range(graphs_in_use(&runner->graphs), TOY_SLOTS, TOY_SLOTS * (2 * MOST_DRAFTS + 1));
    toy_rank_close(&lent.rank);
}

static atomic_bool is_aborted;

static void abort_and_begin_graph(struct device *device) {
    atomic_store(&is_aborted, true);
    begin_graph(device);
}

static void *end_empty_graph(struct device *device) {
    assert_int_equal(lent.open->count, 0);
    return end_graph(device);
}

/* The transport's watcher aborts NCCL unless it sees a recording, which it may just have missed. */
TEST(an_abort_that_comes_as_a_recording_begins_leaves_it_empty) {
    toy_rank_open(&lent.rank, 2, HIDDEN, false);
    lend_graphs();
    lent.ops.begin_graph = abort_and_begin_graph;
    lent.ops.end_graph = end_empty_graph;
    lent.rank.transport.aborted = &is_aborted;
    struct step_result result;
    prepare_traffic(lent.rank.runner, 0);
    assert_ok(runner_issue(lent.rank.runner));
    assert_ok(runner_collect(lent.rank.runner, &result));
    prepare_traffic(lent.rank.runner, 1);
    assert_ok(runner_issue(lent.rank.runner)); /* A shape's first pass is not recorded. */
    assert_int_equal(runner_issue(lent.rank.runner).code, STATUS_ABORTED);
    assert_null(lent.open);
    toy_rank_close(&lent.rank);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_graph_serves_every_pass_of_its_shape_and_copies_no_shard),
        cmocka_unit_test(shapes_follow_from_the_rows_and_the_deepest_draft_alone),
        cmocka_unit_test(an_abort_that_comes_as_a_recording_begins_leaves_it_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
