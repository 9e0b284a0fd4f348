#include "worker/model/head.h"

#include "worker/parallel/collectives.h"

void embed(struct pass *pass, const int32_t *tokens) {
    struct gather output =
        gather_columns(pass, pass->scratch->block_output, pass->sharding->hidden);
    RUN(pass, lookup, .table = pass->weights->embedding, .ids = tokens, .output = output.mine[0],
        .rows = pass->rows, .table_rows = pass->sharding->shape.vocabulary,
        .width = pass->sharding->hidden.mine.count);
    all_gather(pass, &output);
}

void choose_tokens(struct pass *pass, const int32_t *row_inputs, int32_t *row_tokens) {
    const struct step *step = pass->step;
    struct shard vocabulary = pass->sharding->vocabulary;
    float *logits = pass->scratch->logits;
    for (int32_t first = 0; first < step->outputs; first += LOGIT_ROWS) {
        int32_t rows = min_i32(LOGIT_ROWS, step->outputs - first);
        struct gather gather =
            gather_one(pass, split_columns(pass, logits, rows, vocabulary, sizeof(float)));
        RUN(pass, gemm,
            {float_product_of(&pass->weights->head, pass->scratch->block_input, gather.mine[0])},
            .m = rows, .row_map = step->device.output_rows + first);
        all_gather(pass, &gather);
        RUN(pass, sample, .logits = logits, .draws = step->device.draws + first,
            .tokens = step->device.output_tokens + first, .logprobs = step->device.logprobs + first,
            .alternatives = step->memory.alternatives + (size_t)first * MAX_ALTERNATIVES,
            .tallies = step->memory.tallies, .row_inputs = row_inputs, .row_tokens = row_tokens,
            .workspace = pass->scratch->adjusted_logits, .rows = rows,
            .vocabulary = vocabulary.total, .candidates = pass->sharding->assignment.tokens);
    }
}
