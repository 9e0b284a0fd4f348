#include "proto/message.h"

#include "base/alloc.h"

struct segment_result read_segment_result(struct result_reader *reader,
                                          const struct segment *segment) {
    const struct step_result *result = reader->result;
    struct segment_result part = {reader->outputs, segment->output_rows, reader->alternatives, {0}};
    if (is_speculative(segment)) {
        if (reader->drafted < result->drafted_count &&
            result->drafted[reader->drafted].segment == reader->segment)
            part.drafted = result->drafted[reader->drafted++];
        part.outputs = 1 + part.drafted.kept;
    }
    reader->segment++;
    reader->outputs += part.outputs;
    reader->alternatives += part.outputs * segment->alternatives;
    return part;
}

struct step_result step_result_copy(const struct step_result *result) {
    struct step_result copy = *result;
    copy.tokens = duplicate(result->tokens, result->count, sizeof *copy.tokens);
    copy.logprobs = duplicate(result->logprobs, result->count, sizeof *copy.logprobs);
    copy.drafted = duplicate(result->drafted, result->drafted_count, sizeof *copy.drafted);
    copy.alternatives =
        duplicate(result->alternatives, result->alternative_count, sizeof *copy.alternatives);
    return copy;
}

void step_result_free(struct step_result *result) {
    free(result->tokens);
    free(result->logprobs);
    free(result->drafted);
    free(result->alternatives);
    *result = (struct step_result){0};
}

void message_free(struct message *message) {
    if (message->kind == MESSAGE_PLAN) {
        free(message->plan.segments);
        free(message->plan.tokens);
        free(message->plan.pages);
        free(message->plan.cache_ops);
        free(message->plan.biases);
        message->plan = (struct step_plan){0};
    } else if (message->kind == MESSAGE_START) {
        free(message->start.moves);
        message->start.moves = NULL;
    } else if (message->kind == MESSAGE_RESULT) {
        step_result_free(&message->result);
    }
}

const char *message_kind_name(enum message_kind kind) {
    static const char *const names[] = {
        [MESSAGE_HELLO] = "HELLO",         [MESSAGE_ASSIGN] = "ASSIGN",
        [MESSAGE_REFUSE] = "REFUSE",       [MESSAGE_OFFER] = "OFFER",
        [MESSAGE_START] = "START",         [MESSAGE_PROGRESS] = "PROGRESS",
        [MESSAGE_READY] = "READY",         [MESSAGE_PLAN] = "PLAN",
        [MESSAGE_RESULT] = "RESULT",       [MESSAGE_RELEASE] = "RELEASE",
        [MESSAGE_HEARTBEAT] = "HEARTBEAT", [MESSAGE_FAILURE] = "FAILURE",
        [MESSAGE_FAULT] = "FAULT",         [MESSAGE_FINDING] = "FINDING",
    };
    INVARIANT((size_t)kind < sizeof names / sizeof *names);
    return names[kind];
}
