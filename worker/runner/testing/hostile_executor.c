#include "worker/runner/testing/hostile_executor.h"

#include "base/alloc.h"
#include "base/testing.h"

/* As a float this is NaN. As an index it is -1, which the kernels survive or the sanitizers see. */
enum { POISON = 0xFF };

struct hostile {
    struct runner *runner;
    size_t bytes;
    char *values; /* The scratch itself holds poison between kernels, and this its true values. */
    char **early; /* Each launch's early operands, as they were when it started. */
    bool *done;
};

/* Copies an operand's rows, but not the gaps between them, from one image of the scratch to
 * another. With no source it poisons them. */
static void copy_operand(const struct hostile *self, const struct operand *operand,
                         int32_t microbatch, char *to, const char *from) {
    struct extent extent = operand->extents[microbatch];
    size_t element_bytes = dtype_bytes(operand->tensor.type);
    size_t width = operand->tensor.columns * element_bytes;
    for (char *row = extent.start; operand->tensor.data.storage != NO_STORAGE && row < extent.end;
         row += operand->tensor.stride * element_bytes) {
        size_t at = row - self->runner->scratch.memory;
        assert_true(at + width <= self->bytes);
        if (from)
            memcpy(to + at, from + at, width);
        else
            memset(to + at, POISON, width);
    }
}

/* Copies the launch's operands that have any of these kinds of access, or with 0 all of them. */
static void copy_operands(const struct hostile *self, int32_t index, unsigned access, char *to,
                          const char *from) {
    const struct launch *launch = &self->runner->schedule.launches[index];
    const struct operand *operands = self->runner->list.operands + launch->op->first_operand;
    for (int32_t i = 0; i < launch->op->operand_count; i++)
        if (access == 0 || operands[i].access & access)
            copy_operand(self, &operands[i], launch->microbatch, to, from);
}

static void run(struct hostile *self, int32_t index) {
    struct runner *runner = self->runner;
    const struct launch *launch = &runner->schedule.launches[index];
    copy_operands(self, index, READS, runner->scratch.memory, self->values);
    if (self->early[index])
        copy_operands(self, index, EARLY, runner->scratch.memory, self->early[index]);
    union op_args args = op_list_bind(&runner->list, launch->op, launch->microbatch);
    assert_ok(execute_op(&(struct executor){runner->device, .transport = runner->transport},
                         launch->op->kind, &args));
    copy_operands(self, index, WRITES, self->values, runner->scratch.memory);
    copy_operands(self, index, 0, runner->scratch.memory, NULL);
    free(self->early[index]);
    self->done[index] = true;
}

/* The last microbatch's stream has the first turn, and the collectives' stream the last. */
static int32_t stream_for(int32_t turn) {
    return turn < COLLECTIVE_STREAM ? COLLECTIVE_STREAM - 1 - turn : turn;
}

/* Runs a launch, after those that it follows on its stream and those that it waits for. */
static void finish(struct hostile *self, int32_t index) {
    if (index == NO_LAUNCH || self->done[index])
        return;
    const struct launch *launch = &self->runner->schedule.launches[index];
    finish(self, launch->previous);
    for (int32_t turn = 0; turn < DEVICE_STREAMS; turn++)
        finish(self, launch->awaits[stream_for(turn)]);
    run(self, index);
}

static void finish_main_stream(struct hostile *self, int32_t end) {
    for (int32_t i = 0; i < end; i++)
        if (!self->done[i])
            run(self, i);
}

/* Starts a launch of a schedule that has one stream. */
static void start(struct hostile *self, int32_t index) {
    const struct launch *launch = &self->runner->schedule.launches[index];
    if (op_is_collective(launch->op))
        return;
    if (launch->order.start == START_BESIDE) {
        run(self, index);
        return;
    }
    if (launch->order.start == START_AFTER)
        finish_main_stream(self, index);
    self->early[index] = malloc(self->bytes);
    copy_operands(self, index, EARLY, self->early[index], self->values);
    if (!launch->order.releases_early)
        finish_main_stream(self, index);
}

bool execute_with_hostility(struct runner *runner) {
    int32_t count = runner->schedule.count;
    size_t bytes = scratch_bytes(&runner->scratch);
    struct hostile self = {runner, bytes, allocate(bytes, 1), allocate(count, sizeof(char *)),
                           allocate(count, sizeof(bool))};
    memset(self.values, POISON, bytes);
    memset(runner->scratch.memory, POISON, bytes);
    for (int32_t turn = 0; runner->schedule.is_concurrent && turn < DEVICE_STREAMS; turn++)
        finish(&self, runner->schedule.last[stream_for(turn)]);
    for (int32_t index = 0; !runner->schedule.is_concurrent && index < count; index++)
        start(&self, index);
    finish_main_stream(&self, count);
    memset(self.values, POISON, bytes);
    bool tidy = memcmp(runner->scratch.memory, self.values, bytes) == 0;
    free(self.values);
    free(self.early);
    free(self.done);
    return tidy;
}
