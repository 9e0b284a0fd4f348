/* The end of a step: which drafts were right, and the result that follows. */
#include <math.h>

#include "worker/runner/step_builder.h"

static int32_t keep_drafts(struct step_builder *builder, const struct step *step,
                           const struct running_segment *running) {
    const struct segment *segment = &running->segment;
    const int32_t *drafts = step->host.tokens + running->first_row + 1;
    const int32_t *sampled = step->host.output_tokens + running->first_output;
    const float *logprobs = step->host.logprobs + running->first_output;
    int32_t kept = 0;
    for (; kept + 1 < segment->rows && drafts[kept] == sampled[kept] && !isnan(logprobs[kept]);
         kept++)
        *history_token(&builder->history, segment->slot, segment->position + 1 + kept) =
            drafts[kept];
    builder->sequences[segment->slot].length = segment->position + 1 + kept;
    return kept;
}

/* The result's arrays are the step's own, closed up over the rejected rows. */
static void give_outputs(struct step_builder *builder, const struct step *step,
                         const struct running_segment *running, int32_t outputs,
                         struct step_result *result) {
    const struct segment *segment = &running->segment;
    for (size_t from = running->first_output; from < (size_t)running->first_output + outputs;
         from++) {
        result->tokens[result->count] = step->host.output_tokens[from];
        result->logprobs[result->count++] = step->host.logprobs[from];
        for (int32_t i = 0; i < segment->alternatives; i++)
            result->alternatives[result->alternative_count++] =
                builder->alternatives[from * MAX_ALTERNATIVES + i];
    }
    struct slot_sequence *sequence = &builder->sequences[segment->slot];
    sequence->sampled = outputs > 0 && segment->last_target == TOKEN_SAMPLED;
    if (sequence->sampled)
        sequence->next_token = result->tokens[result->count - 1];
}

struct status step_settle(struct step_builder *builder, const struct step *step,
                          struct step_result *result) {
    struct device *device = builder->device;
    device->ops->download(device, step->host.digests, step->device.digests,
                          step->host.result_bytes);
    bool has_alternatives = false;
    for (int32_t i = 0; i < builder->running_count; i++)
        has_alternatives |= builder->running[i].segment.alternatives > 0;
    if (has_alternatives)
        device->ops->download(device, builder->alternatives, step->memory.alternatives,
                              step->outputs * sizeof(struct token_value[MAX_ALTERNATIVES]));
    TRY(device_finish(device));

    *result = (struct step_result){.digest = step->host.digests->gathered,
                                   .tokens = step->host.output_tokens,
                                   .logprobs = step->host.logprobs,
                                   .drafted = builder->drafted,
                                   .alternatives = builder->alternatives};
    memcpy(result->sent, step->host.digests->sent, sizeof result->sent);
    memcpy(result->received, step->host.digests->received, sizeof result->received);
    for (int32_t i = 0; i < builder->running_count; i++) {
        const struct running_segment *running = &builder->running[i];
        int32_t outputs = running->segment.output_rows;
        if (is_speculative(&running->segment)) {
            struct drafted *drafted = &result->drafted[result->drafted_count++];
            *drafted = (struct drafted){i, outputs - 1, keep_drafts(builder, step, running),
                                        .copied = running->copied};
            memcpy(drafted->tokens, step->host.tokens + running->first_row + 1,
                   drafted->offered * sizeof *drafted->tokens);
            outputs = 1 + drafted->kept;
        }
        give_outputs(builder, step, running, outputs, result);
    }
    return status_ok();
}
