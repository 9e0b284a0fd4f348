#include "worker/parallel/collectives.h"
#include "worker/runner/ops/ops.h"

struct residual new_residual(struct pass *pass, struct tensor like) {
    struct residual residual = {
        .streams = new_activations(pass, like, MHC_STREAMS * pass->shape->hidden),
        .merges = new_rows_like(pass, like, DTYPE_BYTE, sizeof(struct mhc_merge))};
    pass->list->storages[residual.streams.data.storage].region = REGION_PASS;
    pass->list->storages[residual.merges.data.storage].region = REGION_PASS;
    return residual;
}

struct tensor mhc(struct pass *pass, const struct mhc_weights *weights, const float *norm,
                  struct residual *residual, struct tensor output) {
    const struct model_shape *shape = pass->shape;
    INVARIANT(output.type == pass->activation_type && output.columns == shape->hidden);
    struct tensor input = new_activations(pass, output, shape->hidden);
    struct mhc_args *args = APPEND(pass, mhc, .first = !residual->begun, .weights = weights,
                                   .norm_weight = norm, .rows = input.rows, .hidden = shape->hidden,
                                   .sinkhorn_rounds = shape->sinkhorn_rounds,
                                   .norm_eps = shape->norm_eps, .hc_eps = shape->hc_eps);
    unsigned carried = residual->begun ? UPDATES | EARLY : WRITES;
    residual->begun = true;
    by_rows(pass, output, &args->rows, &args->block_output.first_row);
    declare_gathered(pass, &args->block_output, output);
    declare(pass, &args->streams, carried, residual->streams, input.type,
            MHC_STREAMS * args->hidden);
    declare_strided(pass, &args->merges, carried, residual->merges, DTYPE_BYTE);
    declare(pass, &args->block_input, WRITES, input, input.type, args->hidden);
    return input;
}

struct tensor rms_norm(struct pass *pass, struct norm norm) {
    enum dtype type = pass->activation_type;
    int32_t rows = step_of(pass, norm.x)->batch.rows;
    INVARIANT(norm.x.type == type && norm.x.columns == norm.output.columns);
    INVARIANT(!norm.x_rows || pass->step->microbatches == 1);
    struct norm_args *args = APPEND(pass, norm, .input_rows = norm.x_rows, .weight = norm.weight,
                                    .rows = rows, .output_stride = (int32_t)norm.output.stride,
                                    .width = norm.output.columns, .eps = pass->shape->norm_eps);
    by_rows(pass, norm.x, &args->rows, &args->input.first_row);
    declare_gathered(pass, &args->input, norm.x);
    if (norm.zeroes_position_0)
        declare_places(pass, &args->places, norm.x);
    if (norm.addend)
        declare(pass, &args->addend, READS, *norm.addend, type, args->width);
    if (norm.sum)
        declare(pass, &args->sum, WRITES, *norm.sum, type, args->width);
    if (norm.output_rows)
        declare(pass, &args->output_rows, READS, tensor_at(norm.output_rows, DTYPE_I32, rows, 1),
                DTYPE_I32, 1);
    declare_strided(pass, &args->output, norm.output_rows ? WRITES | ALL_ROWS : WRITES, norm.output,
                    type);
    return norm.output;
}

struct tensor embed(struct pass *pass, const int32_t *tokens) {
    struct tensor output =
        new_shard(pass, pass->activation_type, pass_rows(pass), pass->sharding->hidden);
    struct lookup_args *args =
        APPEND(pass, lookup, .table = pass->weights->embedding, .rows = output.rows,
               .table_rows = pass->shape->vocabulary + image_embedding_rows(pass->sharding),
               .width = output.columns);
    by_rows(pass, output, &args->rows, NULL);
    declare(pass, &args->ids, READS, tensor_at(tokens, DTYPE_I32, output.rows, 1), DTYPE_I32, 1);
    declare(pass, &args->output, WRITES, output, output.type, args->width);
    return output;
}

void sample(struct pass *pass, struct tensor logits, int32_t first, const int32_t *row_inputs,
            int32_t *row_tokens) {
    const struct step *step = pass->step;
    int32_t most_rows = pass->sharding->assignment.max_rows;
    struct sample_args *args = APPEND(
        pass, sample, .draws = step->device.draws + first,
        .logprobs = step->device.logprobs ? step->device.logprobs + first : NULL,
        .alternatives = step->memory.alternatives + (size_t)first * MAX_ALTERNATIVES,
        .tallies = step->memory.tallies, .masks = step->memory.masks, .rows = logits.rows,
        .vocabulary = pass->shape->vocabulary, .candidates = pass->sharding->assignment.tokens);
    INVARIANT(logits.type == DTYPE_F32);
    declare_gathered(pass, &args->logits, logits);
    declare_strided(pass, &args->tokens, WRITES,
                    tensor_at(step->device.output_tokens + first, DTYPE_I32, logits.rows, 1),
                    DTYPE_I32);
    declare_strided(pass, &args->row_inputs, READS, tensor_at(row_inputs, DTYPE_I32, most_rows, 1),
                    DTYPE_I32);
    declare_strided(pass, &args->row_tokens, UPDATES,
                    tensor_at(row_tokens, DTYPE_I32, most_rows, 1), DTYPE_I32);
    declare_workspace(pass, &args->workspace, sample_workspace_bytes(logits.rows, logits.columns));
}
