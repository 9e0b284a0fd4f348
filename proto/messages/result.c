#include "proto/messages/result.h"

#include "base/alloc.h"

struct segment_result read_segment_result(struct result_reader *reader,
                                          const struct segment *segment) {
    const struct step_result *result = reader->result;
    struct segment_result own = {reader->outputs, segment->output_rows, reader->alternatives, {0}};
    if (is_speculative(segment)) {
        if (reader->drafted < result->drafted_count &&
            result->drafted[reader->drafted].segment == reader->segment)
            own.drafted = result->drafted[reader->drafted++];
        own.outputs = 1 + own.drafted.kept;
    }
    reader->segment++;
    reader->outputs += own.outputs;
    reader->alternatives += own.outputs * segment->alternatives;
    return own;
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
