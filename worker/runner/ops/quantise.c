#include "worker/runner/ops/ops.h"

enum dtype input_type(const struct pass *pass, const struct weight *weight) {
    return takes_quantised(weight) ? run_type_for(weight->matrix.format) : pass->activation_type;
}

/* Makes a tensor for some rows of x in runs, which the ranks divide as they do x. */
static struct tensor new_runs(struct pass *pass, enum dtype type, struct tensor x, int32_t rows) {
    struct tensor runs =
        new_tensor(pass, type, rows, columns_for(type, values_in(x.type, x.columns)));
    runs.spread = x.spread;
    for (int32_t rank = 0; x.spread.kind == SPREAD_COLUMNS && rank <= pass->list->ranks; rank++)
        runs.spread.bounds[rank] = columns_for(type, values_in(x.type, x.spread.bounds[rank]));
    return runs;
}

struct tensor quantise(struct pass *pass, enum dtype type, struct tensor x, const int32_t *row_map,
                       int32_t rows) {
    struct tensor output = new_runs(pass, type, x, rows);
    struct quantise_args *args =
        APPEND(pass, quantise, .row_map = row_map, .rows = rows, .runs = output.columns / RUN_BYTES,
               .input_stride = (int32_t)x.stride, .input_type = x.type, .output_type = type);
    /* The experts' activations have several rows for each of the step's. */
    int32_t step_rows = step_of(pass, x)->batch.rows;
    if (!row_map && rows >= step_rows)
        by_rows(pass, x, &args->rows, NULL);
    declare_strided(pass, &args->input, READS, x, x.type);
    declare(pass, &args->output, WRITES, output, type, output.columns);
    return output;
}

/* Gives the last operation's arguments, if it is the mHC that draws x and it makes no runs yet. */
static struct mhc_args *mhc_that_draws(const struct pass *pass, struct tensor x) {
    struct op *last = op_list_last(pass->list);
    bool draws = last && last->kind == OP_mhc && !dtype_has_runs(last->args.mhc.run_type) &&
                 pass->list->storages[x.data.storage].writer == pass->list->op_count - 1 &&
                 x.rows == last->args.mhc.rows && x.columns == last->args.mhc.hidden;
    return draws ? &last->args.mhc : NULL;
}

struct tensor input_for(struct pass *pass, const struct weight *weight, struct tensor x) {
    enum dtype type = input_type(pass, weight);
    if (x.type == type)
        return x;
    struct mhc_args *args = mhc_that_draws(pass, x);
    if (!args)
        return quantise(pass, type, x, NULL, x.rows);
    struct tensor runs = new_runs(pass, type, x, x.rows);
    args->run_type = type;
    declare(pass, &args->input_runs, WRITES, runs, type, runs.columns);
    return runs;
}
