/* A pass is the model's view of a step: what it reads, and the list to which it appends. Making a
 * pass runs nothing. ops/ops.h has the operations, and the helpers here are for writing those. */
#ifndef WORKER_RUNNER_PASS_H
#define WORKER_RUNNER_PASS_H

#include "worker/cache/layout.h"
#include "worker/runner/op_list.h"
#include "worker/runner/step.h"
#include "worker/weights/weights.h"

struct pass {
    struct op_list *list;
    const struct sharding *sharding;
    const struct model_shape *shape;
    const struct weights *weights;
    const struct cache *cache;
    const struct step *step;
    enum dtype activation_type;
};

static inline int32_t pass_rows(const struct pass *pass) {
    return pass->step->batch.rows;
}

/* Gives the step whose rows a tensor has: the pass's own, or the one of this rank's rows. */
static inline const struct step *step_of(const struct pass *pass, struct tensor tensor) {
    return tensor.spread.by_owner ? pass->step->owned : pass->step;
}

/* The tensor lasts until the end of the block. Nothing is in it until an operation writes it. */
static inline struct tensor new_tensor(struct pass *pass, enum dtype type, int32_t rows,
                                       int32_t columns) {
    struct tensor tensor = tensor_at(NULL, type, rows, columns);
    tensor.data = op_list_allocate(pass->list, dtype_bytes(type) * rows * columns, REGION_BLOCK);
    return tensor;
}

/* Makes a tensor with the same rows as `like`, on the same ranks. */
static inline struct tensor new_rows_like(struct pass *pass, struct tensor like, enum dtype type,
                                          int32_t columns) {
    struct tensor tensor = new_tensor(pass, type, like.rows, columns);
    tensor.spread.by_owner = like.spread.by_owner;
    return tensor;
}

static inline struct tensor new_activations(struct pass *pass, struct tensor like,
                                            int32_t columns) {
    return new_rows_like(pass, like, pass->activation_type, columns);
}

/* Makes this rank's columns of a tensor that is spread as `shard` says. */
static inline struct tensor new_shard(struct pass *pass, enum dtype type, int32_t rows,
                                      struct shard shard) {
    struct tensor tensor = new_tensor(pass, type, rows, columns_for(type, shard.mine.count));
    tensor.spread = by_columns(type, shard, pass->list->ranks);
    return tensor;
}

/* Ends the life of the block's tensors but `result`, which lasts through the next block. */
static inline struct tensor end_block(struct pass *pass, struct tensor result) {
    op_list_end_block(pass->list, result);
    return result;
}

/* Appends an operation, and gives its arguments: APPEND(pass, lookup, .table = ...). */
#define APPEND(pass, name, ...)                                                                    \
    (&op_list_append(                                                                              \
          (pass)->list,                                                                            \
          (struct op){.kind = OP_##name, .args.name = {__VA_ARGS__}, .microbatches = 1})           \
          ->args.name)

/* Says that the last operation can run on any range of a tensor's rows, and which of its arguments
 * give that range; either may be NULL. An operation on this rank's own rows has few enough already,
 * so it runs in microbatches only if a collective needs that of it. */
static inline void by_rows(struct pass *pass, struct tensor tensor, const int32_t *count,
                           const int32_t *first) {
    struct op *op = op_list_last(pass->list);
    const char *args = (const char *)&op->args;
    INVARIANT((const char *)count != args && (const char *)first != args);
    op->row_fields[op_works_by_rows(op)] = (struct row_fields){
        count ? (const char *)count - args : 0, first ? (const char *)first - args : 0};
    op->rows = step_of(pass, tensor)->batch.rows;
    op->microbatch_rows = step_of(pass, tensor)->microbatch_rows;
    op->microbatches = tensor.spread.by_owner ? 1 : pass->step->microbatches;
}

/* Declares an operand whose stride the kernel is told. */
static inline void declare_strided(struct pass *pass, const void *field, unsigned access,
                                   struct tensor tensor, enum dtype type) {
    INVARIANT(tensor.type == type && tensor.spread.kind != SPREAD_GATHERED &&
              !tensor.spread.needs_digest);
    op_list_declare(pass->list, field, access, tensor);
}

/* Declares an operand, which the kernel takes to have this type and width, and no gaps. */
static inline void declare(struct pass *pass, const void *field, unsigned access,
                           struct tensor tensor, enum dtype type, int32_t columns) {
    INVARIANT(tensor.columns == columns && tensor.stride == (size_t)columns);
    declare_strided(pass, field, access, tensor, type);
}

/* Declares the places of a tensor's rows, so that each microbatch is given its own. */
static inline void declare_places(struct pass *pass, const void *field, struct tensor tensor) {
    const struct batch *batch = &step_of(pass, tensor)->batch;
    op_list_declare(pass->list, field, READS,
                    tensor_at(batch->places, DTYPE_BYTE, batch->rows, sizeof *batch->places));
}

/* Gives the last operation memory of its own to work in. */
static inline void declare_workspace(struct pass *pass, const void *field, size_t bytes) {
    struct tensor workspace = new_tensor(pass, DTYPE_BYTE, 1, (int32_t)bytes);
    op_list_declare(pass->list, field, WRITES | ALL_ROWS, workspace);
}

/* Declares all that a layer keeps in one kind of cache. */
static inline void declare_cache(struct pass *pass, const void *field, unsigned access,
                                 int32_t layer, enum cache_kind kind) {
    op_list_declare(pass->list, field, access | ALL_ROWS, cache_tensor(pass->cache, layer, kind));
}

#endif
