#include "worker/bench/workload.h"

#include <stdio.h>

#include "base/alloc.h"
#include "kernels/gemm/exl3/exl3.h"

static const double ELEMENT = 2, WORD = 4;

/* The caller frees it. */
static void *fetched(struct device *gpu, const void *from, size_t count, size_t item_bytes) {
    void *copy = allocate(count, item_bytes);
    gpu->ops->download(gpu, copy, from, count * item_bytes);
    return copy;
}

#define PASSING_ONLY(name, bytes)                                                                  \
    struct workload name##_workload(struct device *gpu, const struct name##_args *args) {          \
        (void)gpu;                                                                                 \
        return (struct workload){#name, .passing_bytes = (bytes)};                                 \
    }

static double digested_bytes(const struct digest_args *args) {
    size_t bytes = 0;
    for (int i = 0; i < MAX_DIGEST_RANGES; i++)
        bytes += args->ranges[i].bytes;
    return (double)bytes;
}

PASSING_ONLY(combine, (args->picks + 2) * ELEMENT * args->rows * args->width)
PASSING_ONLY(digest, digested_bytes(args))
PASSING_ONLY(exl3_rotate, 2 * ELEMENT * args->rows * args->matrix->k)
PASSING_ONLY(gelu_norm, 2 * ELEMENT * args->rows * args->width)
PASSING_ONLY(lookup,
             ((args->float_table ? WORD : ELEMENT) + (args->float_output ? WORD : ELEMENT)) *
                 args->rows * args->width)
PASSING_ONLY(merge, (2 * merge_count(args) + args->k) * WORD * args->rows)
PASSING_ONLY(norm, (2 + !!args->addend + !!args->sum) * ELEMENT * args->rows * args->width)
PASSING_ONLY(patches, ELEMENT *PATCH_INPUTS * args->patches.count)
PASSING_ONLY(quantise,
             (RUN_BYTES + (dtype_has_runs(args->input_type) ? RUN_BYTES : ELEMENT * RUN_VALUES)) *
                 args->rows * args->runs)
PASSING_ONLY(rotary, 6 * ELEMENT * args->patches.count * args->width)
PASSING_ONLY(route, (args->experts + 2 * args->picks) * WORD * args->rows)
PASSING_ONLY(sample, args->vocabulary *WORD * args->rows)
PASSING_ONLY(select, (args->stride + args->k) * WORD * args->rows)
PASSING_ONLY(sort, 3 * WORD * args->picks)
PASSING_ONLY(swiglu, 3 * ELEMENT * args->rows * args->width)

struct workload full_attention_workload(struct device *gpu,
                                        const struct full_attention_args *args) {
    (void)gpu;
    double width = (double)args->heads * VISION_HEAD_DIM;
    return (struct workload){"full_attention", .flops = 4 * width * args->rows * args->keys,
                             .passing_bytes = 2 * ELEMENT * width * (args->rows + args->keys)};
}

/* A profile's names for operations are released, so this one, "hyper" and "linear" stay. */
struct workload kv_append_workload(struct device *gpu, const struct kv_append_args *args) {
    (void)gpu;
    double values = (double)args->query_rows * args->q_rank +
                    (double)args->batch.rows * (LATENT_DIM + INDEX_DIM);
    return (struct workload){"latent", .passing_bytes = 2 * ELEMENT * values};
}

struct workload assemble_workload(struct device *gpu, const struct assemble_args *args) {
    (void)gpu;
    double bytes = (double)args->rows * args->input.bounds[args->input.ranks];
    if (!args->whole)
        return (struct workload){"digest", .passing_bytes = bytes};
    return (struct workload){"assemble", .passing_bytes = 2 * bytes};
}

struct workload attention_workload(struct device *gpu, const struct attention_args *args) {
    const struct batch *batch = &args->batch;
    struct workload work = {"attention",
                            .passing_bytes = 2 * ELEMENT * batch->rows * args->heads * LATENT_DIM};
    struct row_place *places = fetched(gpu, batch->places, batch->rows, sizeof *places);
    double seen = 0;
    double token_bytes =
        args->latent_format == LATENTS_FP8 ? sizeof(struct fp8_latent) : LATENT_DIM * ELEMENT;
    for (int32_t row = 0; row < batch->rows; row++) {
        int32_t tokens = seen_tokens(places[row].position, args->k);
        seen += tokens;
        work.flops += 4.0 * tokens * args->heads * LATENT_DIM;
        if (row + 1 == batch->rows || places[row + 1].span != places[row].span) {
            work.held_bytes += fmin(seen, places[row].position + 1) * token_bytes;
            seen = 0;
        }
    }
    free(places);
    return work;
}

struct workload delta_workload(struct device *gpu, const struct delta_args *args) {
    const struct batch *batch = &args->batch;
    struct row_place *last = fetched(gpu, batch->places + batch->rows - 1, 1, sizeof *last);
    double heads = args->heads, rows = args->rows, sequences = last->span + 1;
    free(last);
    return (struct workload){"delta", rows * heads * KDA_DIM * (6 * KDA_DIM + 8 * DELTA_CHUNK),
                             WORD * sequences * heads * KDA_DIM * KDA_DIM,
                             ELEMENT * rows * (delta_width(args) + 2 * heads * KDA_DIM), 0};
}

struct workload mhc_workload(struct device *gpu, const struct mhc_args *args) {
    (void)gpu;
    double weights = args->weights ? (double)MHC_LOGITS * MHC_STREAMS * args->hidden : 0;
    return (struct workload){"hyper", 2 * weights * args->rows, ELEMENT * weights,
                             (2 * MHC_STREAMS + 2) * ELEMENT * args->rows * args->hidden, 0};
}

static int32_t experts_used(struct device *gpu, const struct gemm_args *args, int32_t experts) {
    int32_t count = expert_tile_count(args->picks, experts, args->tile_rows), used = 0;
    struct expert_tile *tiles = fetched(gpu, args->tiles, count, sizeof *tiles);
    for (int32_t i = 0; i < count; i++)
        used += tiles[i].count > 0 && tiles[i].first >= args->first_row &&
                tiles[i].first < args->first_row + args->m &&
                (i == 0 || tiles[i].expert != tiles[i - 1].expert);
    free(tiles);
    return used;
}

/* Gives the average size of one of the matrices. */
static double stored_bytes(const struct matrix *matrix) {
    double halves = matrix_halves(matrix);
    double values =
        matrix->format == FORMAT_EXL3
            ? (double)trellis_bytes(matrix->total_bits, matrix->n, matrix->k) / matrix->count
            : halves * (double)format_value_bytes(matrix->format, matrix->n, matrix->k);
    return values + halves * (double)format_scale_bytes(matrix->format, matrix->n, matrix->k);
}

struct workload gemm_workload(struct device *gpu, const struct gemm_args *args) {
    struct workload work = {0};
    const struct matrix *first = args->problems[0].matrix;
    INVARIANT(first != NULL);
    int32_t used = args->tiles ? experts_used(gpu, args, first->count) : 1, outputs = 0;
    double rows = args->m;
    for (int32_t p = 0; p < MAX_GEMM_PROBLEMS && args->problems[p].matrix; p++) {
        const struct gemm_problem *product = &args->problems[p];
        const struct matrix *matrix = product->matrix;
        int32_t height = matrix->n * matrix_halves(matrix);
        outputs += height;
        work.flops += 2 * rows * height * matrix->k;
        work.held_bytes += used * stored_bytes(matrix);
        work.passing_bytes += rows * matrix->n * (product->float_output ? WORD : ELEMENT);
        double input_bytes =
            matrix->quantised_inputs
                ? (double)matrix->k * RUN_BYTES / RUN_VALUES
                : ELEMENT * (args->input_shards.ranks ? matrix->k : product->input_stride);
        if (p == 0 || product->input != args->problems[0].input)
            work.passing_bytes += rows / max_i32(args->picks_per_input, 1) * input_bytes;
    }
    snprintf(work.kind, sizeof work.kind, "%s %d x %d", args->tiles ? "experts" : "linear",
             first->k, outputs);
    return work;
}

struct workload scores_workload(struct device *gpu, const struct scores_args *args) {
    struct pool_range *ranges = fetched(gpu, args->ranges, args->rows, sizeof *ranges);
    struct row_place *places =
        fetched(gpu, args->batch.places + args->first_row, args->rows, sizeof *places);
    struct workload work = {"scores",
                            .passing_bytes = ELEMENT * args->rows * INDEX_HEADS * INDEX_DIM};
    for (int32_t row = 0; row < args->rows; row++) {
        work.flops += 2.0 * ranges[row].count * INDEX_HEADS * INDEX_DIM;
        work.passing_bytes += WORD * ranges[row].count;
        if (row + 1 == args->rows || places[row + 1].span != places[row].span)
            work.held_bytes += ELEMENT * ranges[row].count * INDEX_DIM;
    }
    free(ranges);
    free(places);
    return work;
}
