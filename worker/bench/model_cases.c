/* Whole steps, and the routed experts, through the worker's own forward pass. */
#include "base/clock.h"
#include "worker/bench/rank.h"
#include "worker/bench/synthetic.h"
#include "worker/bench/timing.h"
#include "worker/model/blocks.h"
#include "worker/model/forward.h"

enum { CHUNK = 2048, LONG_CHUNK = 8192, CONTEXT = 33 * 1024, MILLION = 1 << 20 };

static const struct rank_spec FOUR_LAYERS = {1, 4, 4, CHUNK, 1, CONTEXT, .drafts = false};
static const struct rank_spec SHARE = {4, REAL_LAYERS, REAL_LAYERS,    CHUNK,
                                       8, CONTEXT,     .drafts = false};

static void issue_step(struct bench *bench, void *runner) {
    (void)bench;
    must(runner_issue_pass(runner, draft_tokens));
    must(runner_issue_pass(runner, forward));
}

/* Times mean little if the values have overflowed. The residual streams come first in the scratch.
 */
static void check_finite(struct runner *runner) {
    uint16_t row[MAX_HIDDEN];
    int32_t hidden = runner->sharding.shape.hidden;
    runner->device->ops->download(runner->device, row, runner->scratch.memory,
                                  hidden * sizeof *row);
    for (int32_t i = 0; i < hidden; i++)
        if (!isfinite(bf16_value(row[i])))
            must(status_error(STATUS_INVALID, "the residual streams are not finite"));
}

static void time_step(struct bench *bench, struct rank_spec rank, struct step_spec step) {
    struct runner *runner = bench_rank(bench, rank);
    prepare_step(runner, step);
    time_and_report(bench, (struct timed_work){issue_step, runner,
                                               runner->step.microbatches > 1 ? EAGER : COLD, 0});
    check_finite(runner);
}

static void layers_prompt(struct bench *bench) {
    time_step(bench, FOUR_LAYERS, (struct step_spec){.streams = 1, .rows = CHUNK});
}

static void layers_decode(struct bench *bench) {
    time_step(bench, FOUR_LAYERS, (struct step_spec){.streams = 1, .position = CHUNK, .rows = 1});
}

static void share_prompt(struct bench *bench) {
    struct rank_spec rank = SHARE;
    rank.reads_prompts = true;
    time_step(bench, rank, (struct step_spec){1, 30720, CHUNK, .is_prompt = true});
}

/* Fewer ranks hold more weights than an H100 has room for, so their later layers reuse some. */
static struct rank_spec long_rank(int32_t ranks, int32_t rows, int32_t context) {
    return (struct rank_spec){
        ranks, REAL_LAYERS, ranks == 4 ? REAL_LAYERS : 16, max_i32(rows, LONG_CHUNK),
        1,     context,     .reads_prompts = rows > 1};
}

static void time_chunk(struct bench *bench, int32_t ranks, int32_t rows, int32_t position) {
    time_step(bench, long_rank(ranks, rows, position < CONTEXT ? CONTEXT : MILLION),
              (struct step_spec){1, position, rows, .is_prompt = true});
}

#define GROUP_CASES(name, ranks)                                                                   \
    static void name##_prompt(struct bench *bench) {                                               \
        time_chunk(bench, ranks, LONG_CHUNK, 24576);                                               \
    }                                                                                              \
    static void name##_longest(struct bench *bench) {                                              \
        time_chunk(bench, ranks, MAX_STEP_ROWS, 16384);                                            \
    }                                                                                              \
    static void name##_middle(struct bench *bench) {                                               \
        time_chunk(bench, ranks, LONG_CHUNK, MILLION / 2);                                         \
    }                                                                                              \
    static void name##_decode(struct bench *bench) {                                               \
        time_step(bench, long_rank(ranks, 1, CONTEXT),                                             \
                  (struct step_spec){1, 32768, 1, .output_rows = 1});                              \
    }
GROUP_CASES(pair, 2)
GROUP_CASES(trio, 3)
GROUP_CASES(quad, 4)

/* The rank has a default server's slots and context, so its step is padded as that one's is. */
static void time_round(struct bench *bench, int32_t ranks) {
    enum { DRAFTS = 3 };
    struct rank_spec rank = long_rank(ranks, 1, MILLION);
    rank.streams = SHARE.streams;
    rank.filled = CONTEXT;
    rank.drafts = true;
    time_step(bench, rank,
              (struct step_spec){1, 32768, 1 + DRAFTS, 1 + DRAFTS, .mtp_drafts = DRAFTS});
}

static void pair_round(struct bench *bench) {
    time_round(bench, 2);
}

static void trio_round(struct bench *bench) {
    time_round(bench, 3);
}

static void quad_round(struct bench *bench) {
    time_round(bench, 4);
}

static void share_sampled(struct bench *bench) {
    time_step(bench, SHARE,
              (struct step_spec){1, 32768, 1, .output_rows = 1,
                                 .sampling = {.temperature = 1, .top_p = 0.95F}});
}

static void share_window(struct bench *bench) {
    time_step(bench, SHARE, (struct step_spec){8, 32768, 4, .output_rows = 4});
}

/* A step's work grows evenly with its position, so a step in the middle gives the limit. */
static struct workload million_workload(struct bench *bench, struct rank_spec rank) {
    struct runner *runner = bench_rank(bench, rank);
    prepare_step(runner,
                 (struct step_spec){1, (MILLION - LONG_CHUNK) / 2, LONG_CHUNK, .is_prompt = true});
    struct meter *counter = meter_create(&bench->gpu, METER_WORK);
    meter_start(counter);
    must(runner_issue(runner));
    meter_stop(counter);
    struct workload step = meter_workload(counter), total = {0};
    meter_destroy(counter);
    for (int32_t i = 0; i < MILLION / LONG_CHUNK; i++)
        add_workload(&total, &step);
    return total;
}

static void share_million(struct bench *bench) {
    struct workload least = million_workload(bench, long_rank(4, LONG_CHUNK, MILLION));
    struct runner *runner = bench_rank(bench, long_rank(4, LONG_CHUNK, MILLION));
    must(device_finish(&bench->gpu));
    int64_t start_us = monotonic_us();
    for (int32_t position = 0; position < MILLION; position += LONG_CHUNK) {
        prepare_step(runner,
                     (struct step_spec){1, position, LONG_CHUNK, position + LONG_CHUNK == MILLION,
                                        .is_prompt = true});
        must(runner_issue(runner));
        must(device_finish(&bench->gpu));
    }
    report(bench, (double)(monotonic_us() - start_us), least);
    check_finite(runner);
}

static void issue_experts(struct bench *bench, void *runner) {
    (void)bench;
    must(runner_execute(runner, 0));
}

enum expert_weights { NVFP4, EXL3_SHARED_ROTATION, EXL3_OWN_ROTATIONS };

/* Each row picks `picks` distinct experts at random among the first `among`. */
static void time_experts(struct bench *bench, int32_t rows, int32_t among,
                         enum expert_weights weights) {
    struct runner *runner =
        bench_rank(bench, (struct rank_spec){4, 4, 4, CHUNK, 1, CONTEXT, .drafts = false});
    struct mlp_weights *experts = &runner->weights.layers[3].moe.experts;
    if (weights != NVFP4)
        *experts = synthetic_exl3(bench, experts, weights == EXL3_SHARED_ROTATION);
    prepare_step(runner, (struct step_spec){.streams = 1, .rows = rows});
    struct pass pass = runner_begin_pass(runner);
    int32_t picks = pass.shape->experts_per_token, hidden = pass.shape->hidden;
    struct route_args routed = {.logits = case_noise(bench, NOISE_FLOAT, (size_t)rows * among),
                                .bias = case_memory(bench, among * sizeof(float)),
                                .expert_ids = case_memory(bench, sizeof(int32_t) * rows * picks),
                                .weights = case_memory(bench, sizeof(float) * rows * picks),
                                .rows = rows,
                                .experts = among,
                                .picks = picks,
                                .scale = 1,
                                .normalise = true};
    CALL(bench, route, &routed);
    struct routing routing = sort_picks(
        &pass, (struct routing){.expert_ids = tensor_at(routed.expert_ids, DTYPE_I32, rows, picks),
                                .weights = tensor_at(routed.weights, DTYPE_F32, rows, picks)});
    struct tensor x =
        tensor_at(case_noise(bench, NOISE_BF16, (size_t)rows * hidden), DTYPE_BF16, rows, hidden);
    x = all_gather(&pass, experts_up(&pass, experts, x, routing));
    x = experts_down(&pass, experts, x, routing);
    x = combine(&pass, x, routing, new_shard(&pass, DTYPE_BF16, rows, pass.sharding->hidden));
    assemble(&pass, all_gather(&pass, x));
    time_and_report(bench, (struct timed_work){issue_experts, runner, COLD, 0});
}

static void experts_prompt(struct bench *bench) {
    time_experts(bench, CHUNK, 288, NVFP4);
}

static void experts_skewed(struct bench *bench) {
    time_experts(bench, CHUNK, 8, NVFP4);
}

static void experts_decode(struct bench *bench) {
    time_experts(bench, 8, 288, NVFP4);
}

static void experts_exl3(struct bench *bench) {
    time_experts(bench, 8, 288, EXL3_SHARED_ROTATION);
}

static void experts_exl3_prompt(struct bench *bench) {
    time_experts(bench, CHUNK, 288, EXL3_SHARED_ROTATION);
}

static void experts_exl3_general(struct bench *bench) {
    time_experts(bench, CHUNK, 288, EXL3_OWN_ROTATIONS);
}

const struct bench_case MODEL_CASES[] = {
    {"layers.prompt", layers_prompt, "one rank, 4 real-width layers, 2,048 rows, no head"},
    {"layers.decode", layers_decode, "the same, 1 row at position 2,048"},
    {"experts.prompt", experts_prompt, "rank 0 of 4: a layer's routed experts, 2,048 rows"},
    {"experts.skewed", experts_skewed, "the same, every row on the same 8 experts"},
    {"experts.decode", experts_decode, "the same, 8 rows"},
    {"experts.exl3", experts_exl3, "the same with EXL3 weights of 4 bits"},
    {"experts.exl3.prompt", experts_exl3_prompt, "the same, 2,048 rows; gates and ups share suh"},
    {"experts.exl3.general", experts_exl3_general, "the same, but no two matrices share suh"},
    {"share.prompt", share_prompt,
     "the busiest of 4 ranks: 45 layers and MTP upkeep, 2,048 rows at position 30,720"},
    {"share.decode", quad_decode,
     "rank 0 of 4: 45 layers, head and greedy choice, 1 row at 32,768"},
    {"share.sampled", share_sampled, "the same at temperature 1 and top_p 0.95"},
    {"share.window", share_window, "the same, greedy, 8 streams of 4 rows"},
    {"quad.round", quad_round,
     "rank 0 of 4: 3 MTP drafts at 32,768, and the step that checks them"},
    {"share.middle", quad_middle, "the busiest of 4: 8,192 rows at position 524,288"},
    {"share.million", share_million, "the busiest of 4: a whole prompt of 1,048,576 tokens, once"},
    {"quad.prompt", quad_prompt, "the busiest of 4: 8,192 rows at position 24,576"},
    {"quad.longest", quad_longest, "the same, 16,384 rows at position 16,384"},
    {"trio.prompt", trio_prompt, "the same for the busiest of 3"},
    {"trio.middle", trio_middle, "the same at position 524,288"},
    {"trio.longest", trio_longest, "the same, 16,384 rows at position 16,384"},
    {"trio.decode", trio_decode, "share.decode for rank 0 of 3"},
    {"trio.round", trio_round, "quad.round for rank 0 of 3"},
    {"pair.prompt", pair_prompt, "the busiest of 2: 8,192 rows at position 24,576"},
    {"pair.middle", pair_middle, "the same at position 524,288"},
    {"pair.longest", pair_longest, "the same, 16,384 rows at position 16,384"},
    {"pair.decode", pair_decode, "share.decode for rank 0 of 2"},
    {"pair.round", pair_round, "quad.round for rank 0 of 2"},
    {0},
};
