#include "coordinator/group/agreement.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static struct status check_counts(const struct step_result *result, const struct step_plan *plan) {
    struct result_reader reader = {.result = result};
    for (int32_t i = 0; i < plan->segment_count; i++) {
        const struct segment *segment = &plan->segments[i];
        struct drafted drafted = read_segment_result(&reader, segment).drafted;
        if (drafted.offered > (drafted.copied ? segment->ngram_drafts : segment->mtp_drafts))
            return status_error(STATUS_INVALID, "offered %d drafts, more than it was asked for",
                                drafted.offered);
    }
    if (reader.drafted != result->drafted_count)
        return status_error(STATUS_INVALID,
                            "offered drafts where there was no speculative segment");
    if (result->count != reader.outputs)
        return status_error(STATUS_INVALID, "gave %d tokens for %d output rows", result->count,
                            reader.outputs);
    if (result->alternative_count != reader.alternatives)
        return status_error(STATUS_INVALID, "gave %d alternatives where %d were due",
                            result->alternative_count, reader.alternatives);
    return status_ok();
}

static struct status check_token(int32_t token, int32_t vocabulary) {
    if (token >= vocabulary)
        return status_error(STATUS_INVALID, "gave token %d, past the vocabulary of %d", token,
                            vocabulary);
    return status_ok();
}

struct status check_result(const struct step_result *result, const struct step_plan *plan,
                           int32_t vocabulary) {
    if (result->step != plan->step)
        return status_error(STATUS_INVALID, "answered step %" PRIu64 " during step %" PRIu64,
                            result->step, plan->step);
    TRY(check_counts(result, plan));
    for (int32_t row = 0; row < result->count; row++)
        if (!isnan(result->logprobs[row]))
            TRY(check_token(result->tokens[row], vocabulary));
    for (int32_t i = 0; i < result->alternative_count; i++)
        TRY(check_token(result->alternatives[i].token, vocabulary));
    return status_ok();
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static bool same_drafts(const struct step_result *a, const struct step_result *b) {
    bool same = a->drafted_count == b->drafted_count;
    for (int32_t i = 0; same && i < a->drafted_count; i++) {
        const struct drafted *x = &a->drafted[i], *y = &b->drafted[i];
        same = x->segment == y->segment && x->offered == y->offered && x->kept == y->kept &&
               x->copied == y->copied && memcmp(x->tokens, y->tokens, sizeof x->tokens) == 0;
    }
    return same;
}

/* Checked results with the same drafts have the same counts. */
static struct status compare(const struct step_result *a, const struct step_result *b) {
    if (a->digest != b->digest)
        return status_error(STATUS_ABORTED, "digest %016" PRIx64 " against %016" PRIx64, a->digest,
                            b->digest);
    if (!same_drafts(a, b))
        return status_error(STATUS_ABORTED, "other drafts");
    if (a->alternative_count > 0 && memcmp(a->alternatives, b->alternatives,
                                           a->alternative_count * sizeof *a->alternatives) != 0)
        return status_error(STATUS_ABORTED, "other alternatives");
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

/* Sets `*has_rival` if another result is just as common. */
static int32_t most_common(const struct step_result *results, int32_t ranks, bool *has_rival) {
    int32_t best = 0, best_votes = 0;
    for (int32_t rank = 0; rank < ranks && best_votes < ranks; rank++) {
        int32_t votes = 0;
        for (int32_t other = 0; other < ranks; other++)
            votes += !failed(compare(&results[rank], &results[other]));
        if (votes > best_votes) {
            best = rank;
            best_votes = votes;
            *has_rival = false;
        } else if (votes == best_votes && failed(compare(&results[rank], &results[best]))) {
            *has_rival = true;
        }
    }
    return best;
}

static struct status check_links(const struct step_result *results, int32_t ranks,
                                 int32_t *dissenter) {
    for (int32_t receiver = 0; receiver < ranks; receiver++) {
        for (int32_t sender = 0; sender < ranks; sender++) {
            uint64_t sent = results[sender].sent[receiver];
            uint64_t received = results[receiver].received[sender];
            if (sender == receiver || sent == received)
                continue;
            *dissenter = receiver;
            return status_error(STATUS_ABORTED,
                                "disagrees with rank %d in step %" PRIu64
                                ": the all-to-alls from there arrived with digest %016" PRIx64
                                ", and left with %016" PRIx64 "%s",
                                sender, results[receiver].step, received, sent,
                                ranks == 4 && (sender + 2) % 4 == receiver
                                    ? "; in a ring, the rank after the sender relays them"
                                    : "");
        }
    }
    return status_ok();
}

/* The links come first, because damage on one may cause any other difference. */
struct status check_agreement(const struct step_result *results, int32_t ranks,
                              int32_t *dissenter) {
    TRY(check_links(results, ranks, dissenter));
    bool has_rival = false;
    int32_t reference = most_common(results, ranks, &has_rival);
    for (int32_t rank = 0; rank < ranks; rank++) {
        struct status status = compare(&results[rank], &results[reference]);
        if (failed(status) && has_rival) {
            *dissenter = NO_DISSENTER;
            return status_within(status,
                                 "rank %d disagrees with rank %d in step %" PRIu64
                                 ", and no majority says which is wrong",
                                 rank, reference, results[rank].step);
        }
        if (failed(status)) {
            *dissenter = rank;
            return status_within(status, "disagrees with rank %d in step %" PRIu64, reference,
                                 results[rank].step);
        }
    }
    return status_ok();
}
