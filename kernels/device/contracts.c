/* The limits, multiples and alignments that the operations' headers state. Breaking one is a fault
 * of the caller, which on a GPU would show only as wrong bits or a stray access. What lies in
 * device memory cannot be checked here. */
#include "kernels/device/device.h"

static void check_gathered(const struct gathered *input) {
    INVARIANT(input->ranks >= 0 && input->ranks <= MAX_RANKS && input->bounds[0] == 0);
    for (int32_t rank = 0; rank < input->ranks; rank++)
        INVARIANT(input->bounds[rank + 1] >= input->bounds[rank] &&
                  input->bounds[rank + 1] % 16 == 0 && is_aligned(input->shards[rank]));
}

void check_assemble(const struct assemble_args *args) {
    check_gathered(&args->input);
    INVARIANT(args->input.ranks > 0 && is_aligned(args->whole));
}

void check_attention(const struct attention_args *args) {
    INVARIANT(args->k <= MAX_PICKS && is_aligned(args->queries) && is_aligned(args->latent_cache));
}

void check_combine(const struct combine_args *args) {
    INVARIANT(args->picks > 0 && args->picks <= MAX_EXPERTS_PER_TOKEN && args->width % 16 == 0);
    INVARIANT(is_aligned(args->expert_outputs) && is_aligned(args->sums));
}

void check_delta(const struct delta_args *args) {
    INVARIANT(args->heads == 0 || (args->key_heads > 0 && args->heads % args->key_heads == 0));
    INVARIANT(args->gate_lower_bound >= -5 && args->gate_lower_bound <= 0);
    INVARIANT(args->rule == RULE_KDA || !args->mxfp8_output);
    INVARIANT(is_aligned(args->inputs) && is_aligned(args->output) && is_aligned(args->slots));
}

void check_digest(const struct digest_args *args) {
    for (int i = 0; i < MAX_DIGEST_RANGES; i++) {
        const struct digest_range *range = &args->ranges[i];
        INVARIANT(range->bytes == 0 ||
                  (range->bytes % 16 == 0 && is_aligned(range->memory) && range->digest));
    }
}

void check_exl3_rotate(const struct exl3_rotate_args *args) {
    INVARIANT(args->matrix->format == FORMAT_EXL3 && args->matrix->shares_rotation);
    INVARIANT(args->input_stride % 8 == 0 && is_aligned(args->input) && is_aligned(args->output));
}

static void check_rotations(const struct gemm_args *args) {
    const struct matrix *matrix = args->problems[0].matrix, *next = args->rotate_for;
    INVARIANT(matrix && matrix->format == FORMAT_EXL3 && !args->problems[1].matrix);
    INVARIANT(args->tiles && args->tile_rows == WIDE_TILE_ROWS && !args->problems[0].group_outputs);
    if (!next)
        return;
    INVARIANT(matrix->gated && !next->gated && next->format == FORMAT_EXL3);
    INVARIANT(next->count == matrix->count && next->n > 0);
    INVARIANT(args->rotate_from % EXL3_RUN == 0 && args->rotate_from + matrix->n <= next->k);
}

/* The bounds count bytes, and an element has two or four, by the device. */
static void check_input_shards(const struct gemm_args *args) {
    const struct gathered *input = &args->input_shards;
    const struct gemm_problem *p = args->problems;
    check_gathered(input);
    INVARIANT(p->matrix && !p[1].matrix && !p->group_outputs && !args->row_map);
    size_t row_bytes = input->bounds[input->ranks], k = p->matrix->k;
    bool has_runs = p->matrix->quantised_inputs;
    INVARIANT(k > 0 &&
              (has_runs ? row_bytes == k / RUN_VALUES * RUN_BYTES
                        : row_bytes == k * sizeof(uint16_t) || row_bytes == k * sizeof(float)));
    for (int32_t rank = 0; rank < input->ranks; rank++)
        INVARIANT(input->bounds[rank] % (has_runs ? RUN_BYTES : 16 * row_bytes / k) == 0);
}

static void check_output_runs(const struct gemm_args *args) {
    const struct gemm_problem *p = args->problems;
    INVARIANT(p->matrix && !p[1].matrix && p->matrix->gated && p->matrix->quantised_inputs);
    INVARIANT(p->matrix->n % RUN_VALUES == 0 && p->output_stride % 16 == 0);
}

void check_gemm(const struct gemm_args *args) {
    if (args->input_shards.ranks != 0)
        check_input_shards(args);
    if (args->rotated_input || args->rotate_for)
        check_rotations(args);
    if (dtype_has_runs(args->run_type))
        check_output_runs(args);
    INVARIANT(!args->tiles || args->tile_rows == NARROW_TILE_ROWS ||
              args->tile_rows == WIDE_TILE_ROWS);
    for (int i = 0; i < MAX_GEMM_PROBLEMS && args->problems[i].matrix; i++) {
        const struct gemm_problem *p = &args->problems[i];
        INVARIANT(p->matrix->k % 128 == 0 && p->group_outputs % 256 == 0);
        INVARIANT(p->input_stride % 8 == 0 && is_aligned(p->input));
        INVARIANT(!p->matrix->quantised_inputs || (p->input_stride % 16 == 0 && !p->group_outputs));
        INVARIANT(p->float_output
                      ? !p->matrix->gated && !args->tiles
                      : (p->matrix->n | p->output_stride) % 8 == 0 && is_aligned(p->output));
    }
}

void check_full_attention(const struct full_attention_args *args) {
    INVARIANT(args->keys > 0 && args->keys % 2 == 0 && is_aligned(args->keys_values));
    INVARIANT(is_aligned(args->queries) && is_aligned(args->output));
}

void check_gelu_norm(const struct gelu_norm_args *args) {
    INVARIANT(args->width % 16 == 0 && is_aligned(args->input) && is_aligned(args->output));
}

void check_kv_append(const struct kv_append_args *args) {
    INVARIANT(args->q_rank % 16 == 0 && is_aligned(args->low_queries) && is_aligned(args->slots));
    INVARIANT(args->input_stride % 8 == 0 && args->input_stride >= LATENT_DIM);
    INVARIANT(is_aligned(args->latents) && is_aligned(args->pool_inputs));
    INVARIANT(args->query_rows >= 0 && args->query_rows <= args->batch.rows);
}

void check_lookup(const struct lookup_args *args) {
    INVARIANT(args->rows >= 0 && args->width >= 0);
}

void check_matrix_store(const struct matrix_store_args *args) {
    const struct matrix *matrix = args->matrix;
    const struct matrix_rows *source = &args->source;
    INVARIANT(args->index < matrix->count && (int32_t)args->half < matrix_halves(matrix));
    INVARIANT(matrix->n == matrix_stored_outputs(matrix));
    INVARIANT(!matrix->quantised_inputs || format_has_scaled_mma(matrix->format));
    INVARIANT(source->inputs == matrix->k && args->first_output + source->rows <= matrix->n);
    INVARIANT(args->first_output % format_row_granule(matrix->format) == 0);
    if (matrix->format != FORMAT_EXL3)
        return;
    INVARIANT(source->format == FORMAT_EXL3 && (matrix->n | source->rows) % EXL3_RUN == 0);
    INVARIANT(source->bits >= EXL3_MIN_BITS && source->bits <= EXL3_MAX_BITS);
    INVARIANT(args->bits_before + source->bits <= matrix->total_bits);
}

void check_merge(const struct merge_args *args) {
    check_gathered(&args->candidates);
    INVARIANT(merge_count(args) <= MAX_CANDIDATES &&
              !args->chosen.picks != !args->chosen.candidates);
}

void check_mhc(const struct mhc_args *args) {
    check_gathered(&args->block_output);
    INVARIANT(args->hidden % 128 == 0 && args->hidden <= MAX_HIDDEN);
    INVARIANT(is_aligned(args->streams) && is_aligned(args->block_input));
    INVARIANT(!args->input_runs ||
              (dtype_has_runs(args->run_type) && is_aligned(args->input_runs)));
    INVARIANT(!args->weights || args->weights->fn.format <= FORMAT_F32);
}

void check_norm(const struct norm_args *args) {
    INVARIANT(args->width % 16 == 0 && args->width <= MAX_HIDDEN && args->output_stride % 8 == 0);
    check_gathered(&args->input);
    INVARIANT(is_aligned(args->output) && !(args->input_rows && args->input.digest));
}

void check_oneshot_gather(const struct oneshot_gather_args *args) {
    INVARIANT(args->rank >= 0 && args->rank < args->ranks && args->ranks <= MAX_RANKS);
    INVARIANT(is_aligned(args->buffer) && is_aligned(args->mailbox));
    INVARIANT(args->stride_bytes % 16 == 0 && args->stride_bytes <= MAX_ONESHOT_BYTES);
    for (int32_t rank = 0; rank < args->ranks; rank++)
        INVARIANT(args->shard_bytes[rank] % 16 == 0 &&
                  args->shard_bytes[rank] <= args->stride_bytes);
}

void check_patches(const struct patches_args *args) {
    INVARIANT(args->patches.token_columns > 0 && is_aligned(args->output));
}

void check_prefetch(const struct prefetch_args *args) {
    INVARIANT(args->matrices[0] && !(args->tiles && args->matrices[1]));
}

void check_quantise(const struct quantise_args *args) {
    INVARIANT(dtype_has_runs(args->output_type) && args->input_type != DTYPE_MXFP8);
    INVARIANT(args->input_stride % (dtype_has_runs(args->input_type) ? 16 : 8) == 0);
    INVARIANT(is_aligned(args->input) && is_aligned(args->output));
}

void check_rotary(const struct rotary_args *args) {
    INVARIANT(args->width % VISION_HEAD_DIM == 0 && args->width <= MAX_VISION_WIDTH);
    INVARIANT(args->patches.token_columns > 0 && is_aligned(args->qkv));
    INVARIANT(is_aligned(args->queries) && is_aligned(args->keys_values));
}

void check_route(const struct route_args *args) {
    INVARIANT(args->picks <= min_i32(args->experts, MAX_EXPERTS_PER_TOKEN));
    INVARIANT(args->experts <= MAX_EXPERTS);
    if (args->sort.picks == 0)
        return;
    INVARIANT(args->sort.picks == args->rows * args->picks &&
              args->sort.expert_ids == args->expert_ids);
    check_sort(&args->sort);
}

void check_sample(const struct sample_args *args) {
    check_gathered(&args->logits);
    INVARIANT(args->logits.bounds[args->logits.ranks] == args->vocabulary * sizeof(float));
    INVARIANT(args->candidates > 0 && args->candidates <= args->vocabulary);
}

void check_scores(const struct scores_args *args) {
    INVARIANT(args->stride % PAGE_POOLS == 0 && args->first_row + args->rows <= args->batch.rows);
}

void check_select(const struct select_args *args) {
    INVARIANT(args->k <= MAX_PICKS && !args->chosen.picks != !args->chosen.candidates);
}

void check_sort(const struct sort_args *args) {
    INVARIANT(args->experts <= MAX_EXPERTS);
    INVARIANT(args->tile_rows == NARROW_TILE_ROWS || args->tile_rows == WIDE_TILE_ROWS);
}

void check_swiglu(const struct swiglu_args *args) {
    INVARIANT(args->width % 8 == 0 && is_aligned(args->output));
    INVARIANT(is_aligned(args->gate) && is_aligned(args->up));
}
