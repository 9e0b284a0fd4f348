#include "worker/runner/schedule.h"

#include "base/alloc.h"

enum { BRIEF_GEMM_K = 512 };

_Static_assert((int)MAX_MICROBATCHES <= COLLECTIVE_STREAM, "each microbatch has a stream");

/* Says whether two launches touch the same memory, which at least one of them writes. Only those
 * operands of the later one count whose access includes `later_access`. */
static bool conflict(const struct op_list *list, const struct launch *earlier,
                     const struct launch *later, unsigned later_access) {
    const struct operand *firsts = list->operands + earlier->op->first_operand;
    const struct operand *seconds = list->operands + later->op->first_operand;
    for (const struct operand *b = seconds; b < seconds + later->op->operand_count; b++) {
        if ((b->access & later_access) != later_access)
            continue;
        for (const struct operand *a = firsts; a < firsts + earlier->op->operand_count; a++) {
            struct extent x = a->extents[earlier->microbatch], y = b->extents[later->microbatch];
            if ((a->access | b->access) & WRITES && x.start < y.end && y.start < x.end)
                return true;
        }
    }
    return false;
}

static bool conflicts_with_running(const struct schedule *self, const struct launch *launch,
                                   unsigned access) {
    for (int32_t i = self->first_running; i < self->count; i++)
        if (conflict(self->list, &self->launches[i], launch, access))
            return true;
    return false;
}

static bool is_dense_gemm(const struct op *op) {
    return op->kind == OP_gemm && op->args.gemm.picks == 0 && !op->args.gemm.row_map;
}

/* A brief kernel takes less time than the next one needs to start, so it releases that early. */
static bool is_brief(const struct op *op) {
    if (!is_dense_gemm(op))
        return op->kind == OP_assemble || op->kind == OP_combine || op->kind == OP_kv_append ||
               op->kind == OP_route || op->kind == OP_sort || op->kind == OP_digest ||
               op->kind == OP_quantise;
    const struct gemm_problem *problems = op->args.gemm.problems;
    bool brief = op->args.gemm.m <= MAX_DECODE_ROWS;
    for (int32_t i = 0; i < MAX_GEMM_PROBLEMS && problems[i].matrix; i++)
        brief &= problems[i].matrix->k <= BRIEF_GEMM_K;
    return brief;
}

static enum start_rule start_rule_for(const struct schedule *self, const struct launch *launch) {
    int32_t count = self->count;
    if (count == 0 || conflicts_with_running(self, launch, EARLY))
        return START_AFTER;
    bool follows_kernel = !op_is_collective(self->launches[count - 1].op);
    if (is_dense_gemm(launch->op) && follows_kernel && !conflicts_with_running(self, launch, 0))
        return START_BESIDE;
    return START_EARLY;
}

/* Finds the last launch of each other stream that this one must follow, unless that is already
 * known to end first. The collectives' stream comes first, since it has waited for the others. */
static void find_waits(const struct schedule *self, struct launch *launch) {
    for (int32_t stream = DEVICE_STREAMS - 1; stream >= 0; stream--) {
        int32_t index = self->last[stream];
        while (index > launch->after[stream] &&
               !conflict(self->list, &self->launches[index], launch, 0))
            index = self->launches[index].previous;
        if (index <= launch->after[stream])
            continue;
        launch->awaits[stream] = index;
        for (int32_t other = 0; other < DEVICE_STREAMS; other++)
            launch->after[other] =
                max_i32(launch->after[other], self->launches[index].after[other]);
    }
}

/* A launch with no rows, or whose outputs are all empty, as for an empty shard, would start no
 * kernel to wait for. A digest has no outputs to be empty. */
static bool has_work(const struct op_list *list, const struct launch *launch) {
    const struct op *op = launch->op;
    if (op_works_by_rows(op) && launch->microbatch * op->microbatch_rows >= op->rows)
        return false;
    bool has_outputs = false;
    for (int32_t i = 0; i < op->operand_count; i++) {
        const struct operand *operand = &list->operands[op->first_operand + i];
        struct extent extent = operand->extents[launch->microbatch];
        has_outputs |= operand->access & WRITES;
        if (operand->access & WRITES && extent.start < extent.end)
            return true;
    }
    return !has_outputs;
}

static void add_launch(struct schedule *self, const struct op *op, int32_t microbatch) {
    struct launch *launch = &self->launches[self->count];
    int32_t stream = self->is_concurrent && op_is_collective(op) ? COLLECTIVE_STREAM : microbatch;
    *launch = (struct launch){op, microbatch, stream, .previous = self->last[stream]};
    if (!has_work(self->list, launch))
        return;
    const struct launch *previous =
        launch->previous == NO_LAUNCH ? NULL : &self->launches[launch->previous];
    launch->place = previous ? previous->place + 1 : 0;
    for (int32_t other = 0; other < DEVICE_STREAMS; other++) {
        launch->awaits[other] = NO_LAUNCH;
        launch->after[other] = previous ? previous->after[other] : NO_LAUNCH;
    }
    launch->after[stream] = self->count;
    if (self->is_concurrent) {
        /* A kernel that started early would hold multiprocessors that other streams could use. */
        find_waits(self, launch);
        launch->order.shares_device = op->microbatches > 1 || launch->after[COLLECTIVE_STREAM] <
                                                                  self->last[COLLECTIVE_STREAM];
    } else {
        launch->order = (struct launch_order){start_rule_for(self, launch), is_brief(op), false};
        /* A kernel that waits before it releases the next has outlasted all that were ahead of it.
         * Nothing of the kind is assumed of a transport. */
        bool waits_first = launch->order.start == START_EARLY && !launch->order.releases_early;
        if (!op_is_collective(op) && (waits_first || launch->order.start == START_AFTER))
            self->first_running = self->count;
    }
    self->last[stream] = self->count++;
}

/* In the stage that begins at `first`, a microbatch of `op` would run ahead of the later
 * microbatches of the operations before it. That is right unless it conflicts with one of them. */
static bool joins_stage(const struct op_list *list, const struct op *first, const struct op *op) {
    if (op_is_collective(op - 1) || op->microbatches != first->microbatches)
        return false;
    for (const struct op *before = first; op->microbatches > 1 && before < op; before++)
        for (int32_t own = 0; own < op->microbatches; own++)
            for (int32_t later = own + 1; later < op->microbatches; later++)
                if (conflict(list, &(struct launch){.op = before, .microbatch = later},
                             &(struct launch){.op = op, .microbatch = own}, 0))
                    return false;
    return true;
}

void schedule_begin(struct schedule *self, const struct op_list *list, int32_t first_op) {
    *self =
        (struct schedule){reallocate(self->launches, (size_t)list->op_capacity * MAX_MICROBATCHES,
                                     sizeof *self->launches),
                          .list = list, .next_op = list->ops + first_op};
    for (int32_t stream = 0; stream < DEVICE_STREAMS; stream++)
        self->last[stream] = NO_LAUNCH;
    for (int32_t i = first_op; i < list->op_count; i++)
        self->is_concurrent |= list->ops[i].microbatches > 1;
}

bool schedule_extend(struct schedule *self) {
    const struct op *first = self->next_op, *end = self->list->ops + self->list->op_count;
    if (first == end)
        return false;
    do
        self->next_op++;
    while (self->next_op < end && joins_stage(self->list, first, self->next_op));
    for (int32_t microbatch = 0; microbatch < first->microbatches; microbatch++)
        for (const struct op *op = first; op < self->next_op; op++)
            add_launch(self, op, microbatch);
    return true;
}
