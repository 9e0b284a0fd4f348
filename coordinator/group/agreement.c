#include "coordinator/group/agreement.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

struct status check_result(const struct step_result *result, uint64_t step, int32_t output_rows,
                           int32_t vocabulary) {
    if (result->step != step)
        return status_error(STATUS_INVALID, "answered step %" PRIu64 " during step %" PRIu64,
                            result->step, step);
    if (result->count != output_rows)
        return status_error(STATUS_INVALID, "gave %d tokens for %d output rows", result->count,
                            output_rows);
    for (int32_t row = 0; row < result->count; row++)
        if (!isnan(result->logprobs[row]) && result->tokens[row] >= vocabulary)
            return status_error(STATUS_INVALID, "gave token %d, past the vocabulary of %d",
                                result->tokens[row], vocabulary);
    return status_ok();
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static struct status compare(const struct step_result *a, const struct step_result *b) {
    if (a->digest != b->digest)
        return status_error(STATUS_ABORTED, "digest %016" PRIx64 " against %016" PRIx64, a->digest,
                            b->digest);
    for (int32_t row = 0; row < a->count; row++) {
        /* Such a row has no token, and a NaN's payload means nothing. */
        if (isnan(a->logprobs[row]) && isnan(b->logprobs[row]))
            continue;
        if (a->tokens[row] != b->tokens[row])
            return status_error(STATUS_ABORTED, "token %d against %d", a->tokens[row],
                                b->tokens[row]);
        if (bits_of(a->logprobs[row]) != bits_of(b->logprobs[row]))
            return status_error(STATUS_ABORTED, "log-probability %.9g against %.9g",
                                a->logprobs[row], b->logprobs[row]);
    }
    return status_ok();
}

static int32_t most_common(const struct step_result *results, int32_t ranks) {
    int32_t best = 0, best_votes = 0;
    for (int32_t rank = 0; rank < ranks && best_votes < ranks; rank++) {
        int32_t votes = 0;
        for (int32_t other = 0; other < ranks; other++)
            votes += !failed(compare(&results[rank], &results[other]));
        if (votes > best_votes) {
            best = rank;
            best_votes = votes;
        }
    }
    return best;
}

struct status check_agreement(const struct step_result *results, int32_t ranks,
                              int32_t *dissenter) {
    int32_t reference = most_common(results, ranks);
    for (int32_t rank = 0; rank < ranks; rank++) {
        struct status status = compare(&results[rank], &results[reference]);
        if (failed(status)) {
            *dissenter = rank;
            return status_within(status, "disagrees with rank %d in step %" PRIu64, reference,
                                 results[rank].step);
        }
    }
    return status_ok();
}
