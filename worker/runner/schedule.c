#include "worker/runner/schedule.h"

#include "base/alloc.h"

enum { BRIEF_GEMM_K = 512 };

struct scheduler {
    const struct op_list *list;
    struct schedule *schedule;
    int32_t first_running; /* Launches from this one on may be running when the next starts. */
    /* The side stream's collectives are numbered in order, and number n records event n modulo
     * their count. Those from `collectives_awaited` on may still be travelling. */
    struct launch collectives[SIDE_STREAM_EVENTS];
    int32_t collectives_begun, collectives_awaited;
};

/* Says whether two launches touch the same memory, which at least one of them writes. Only those
 * operands of the later one count whose access includes `later_access`. */
static bool conflict(const struct op_list *list, struct launch earlier, struct launch later,
                     unsigned later_access) {
    const struct operand *firsts = list->operands + earlier.op->first_operand;
    const struct operand *seconds = list->operands + later.op->first_operand;
    for (const struct operand *b = seconds; b < seconds + later.op->operand_count; b++) {
        if ((b->access & later_access) != later_access)
            continue;
        for (const struct operand *a = firsts; a < firsts + earlier.op->operand_count; a++) {
            struct extent x = a->extents[earlier.microbatch], y = b->extents[later.microbatch];
            if ((a->access | b->access) & WRITES && x.start < y.end && y.start < x.end)
                return true;
        }
    }
    return false;
}

static bool conflicts_with_running(const struct scheduler *self, struct launch launch,
                                   unsigned access) {
    for (int32_t i = self->first_running; i < self->schedule->count; i++)
        if (self->schedule->launches[i].signals == NO_EVENT &&
            conflict(self->list, self->schedule->launches[i], launch, access))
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
               op->kind == OP_route || op->kind == OP_sort || op->kind == OP_digest;
    const struct gemm_problem *problems = op->args.gemm.problems;
    bool brief = op->args.gemm.m <= MAX_DECODE_ROWS;
    for (int32_t i = 0; i < MAX_GEMM_PROBLEMS && problems[i].matrix; i++)
        brief &= problems[i].matrix->k <= BRIEF_GEMM_K;
    return brief;
}

static enum start_rule start_rule_for(const struct scheduler *self, struct launch launch) {
    int32_t count = self->schedule->count;
    if (count == 0 || conflicts_with_running(self, launch, EARLY))
        return START_AFTER;
    bool follows_gemm = self->schedule->launches[count - 1].op->kind == OP_gemm;
    if (is_dense_gemm(launch.op) && follows_gemm && !conflicts_with_running(self, launch, 0))
        return START_BESIDE;
    return START_EARLY;
}

/* Gives the event of the last travelling collective that must end before the launch. */
static int32_t event_to_await(struct scheduler *self, struct launch launch) {
    bool travels = op_is_collective(launch.op);
    for (int32_t number = self->collectives_begun - 1; number >= self->collectives_awaited;
         number--) {
        int32_t event = number % SIDE_STREAM_EVENTS;
        /* Collectives keep their order across the two streams, and each needs a free event. */
        bool in_the_way = travels && (launch.op->microbatches == 1 ||
                                      self->collectives_begun - number == SIDE_STREAM_EVENTS);
        if (in_the_way || conflict(self->list, self->collectives[event], launch, 0)) {
            self->collectives_awaited = number + 1;
            return event;
        }
    }
    return NO_EVENT;
}

/* A launch with no rows, or whose outputs are all empty, as for an empty shard, would start no
 * kernel to wait for. A digest has no outputs to be empty. */
static bool has_work(const struct op_list *list, struct launch launch) {
    const struct op *op = launch.op;
    if (op_works_by_rows(op) && launch.microbatch * op->microbatch_rows >= op->rows)
        return false;
    bool has_outputs = false;
    for (int32_t i = 0; i < op->operand_count; i++) {
        const struct operand *operand = &list->operands[op->first_operand + i];
        struct extent extent = operand->extents[launch.microbatch];
        has_outputs |= operand->access & WRITES;
        if (operand->access & WRITES && extent.start < extent.end)
            return true;
    }
    return !has_outputs;
}

static void add_launch(struct scheduler *self, const struct op *op, int32_t microbatch) {
    struct launch launch = {op, microbatch, .signals = NO_EVENT};
    if (!has_work(self->list, launch))
        return;
    launch.awaits = event_to_await(self, launch);
    launch.order = (struct launch_order){start_rule_for(self, launch), is_brief(op),
                                         self->collectives_begun > self->collectives_awaited};
    if (op_is_collective(op) && op->microbatches > 1) {
        launch.signals = self->collectives_begun++ % SIDE_STREAM_EVENTS;
        self->collectives[launch.signals] = launch;
    }
    /* A kernel that waits before it releases the next has outlasted all that were ahead of it.
     * Nothing of the kind is assumed of a transport. */
    bool waits_first = launch.order.start == START_EARLY && !launch.order.releases_early;
    if (!op_is_collective(op) && (waits_first || launch.order.start == START_AFTER))
        self->first_running = self->schedule->count;
    self->schedule->launches[self->schedule->count++] = launch;
}

/* In the stage that begins at `first`, a microbatch of `op` would run ahead of the later
 * microbatches of the operations before it. That is right unless it conflicts with one of them. */
static bool joins_stage(const struct op_list *list, const struct op *first, const struct op *op) {
    if (op_is_collective(op - 1) || op->microbatches != first->microbatches)
        return false;
    for (const struct op *before = first; op->microbatches > 1 && before < op; before++)
        for (int32_t own = 0; own < op->microbatches; own++)
            for (int32_t later = own + 1; later < op->microbatches; later++)
                if (conflict(list, (struct launch){.op = before, .microbatch = later},
                             (struct launch){.op = op, .microbatch = own}, 0))
                    return false;
    return true;
}

void schedule_derive(struct schedule *schedule, const struct op_list *list, int32_t first_op) {
    schedule->launches =
        reallocate(schedule->launches, (size_t)list->op_capacity * MAX_MICROBATCHES,
                   sizeof *schedule->launches);
    schedule->count = 0;
    struct scheduler self = {.list = list, .schedule = schedule};
    const struct op *end = list->ops + list->op_count;
    for (const struct op *first = list->ops + first_op, *next; first < end; first = next) {
        for (next = first + 1; next < end && joins_stage(list, first, next);)
            next++;
        for (int32_t microbatch = 0; microbatch < first->microbatches; microbatch++)
            for (const struct op *op = first; op < next; op++)
                add_launch(&self, op, microbatch);
    }
    /* Something must read all that is gathered, or it would be missing from the digest. */
    INVARIANT(self.collectives_awaited == self.collectives_begun);
}
