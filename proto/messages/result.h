/* A result is what one rank computed in one step. All ranks must send the same, but for their
 * times and the digests of their own links. */
#ifndef PROTO_MESSAGES_RESULT_H
#define PROTO_MESSAGES_RESULT_H

#include "proto/messages/plan.h"

/* This is what came of a speculative segment's drafts. The segment gives 1 + `kept` outputs. */
WIRE_MESSAGE(Drafted, struct drafted);
struct drafted {
    int32_t segment WIRE(1, int32);
    int32_t offered;
    int32_t kept WIRE(3, int32);
    /* Zeros follow the tokens that were offered. */
    int32_t tokens[MAX_DRAFTS] WIRE(2, repeated int32, AS(offered), COUNT(offered),
                                    LENGTH(1, MAX_DRAFTS));
    bool copied WIRE(4, bool); /* They are n-gram drafts, and not the MTP layer's. */
};

WIRE_MESSAGE(Result, struct step_result);
struct step_result {
    uint64_t step WIRE(1, uint64);
    uint64_t digest WIRE(2, fixed64); /* The digest covers this step's all-gathers. */
    uint64_t elapsed_us WIRE(3, uint64);
    /* The outputs are each segment's in turn. A row whose logits were not all finite has NaN for
     * its log-probability, and a token that means nothing. */
    int32_t count;
    int32_t *tokens WIRE(4, repeated int32, COUNT(count), LENGTH(0, MAX_STEP_ROWS));
    float *logprobs WIRE(5, repeated float, COUNT(count));
    int32_t drafted_count, alternative_count;
    /* Each speculative segment that was offered any drafts has an entry, in the plan's order. */
    struct drafted *drafted WIRE(6, repeated Drafted, COUNT(drafted_count), LENGTH(0, MAX_SLOTS));
    /* The alternatives are each output row's in turn, with their log-probabilities. */
    struct token_value *alternatives WIRE(7, TokenValues, COUNT(alternative_count),
                                          LABEL("the alternatives"));
    /* These digests cover what the step's all-to-alls sent to each other rank, and received from
     * it. They are zero where nothing travelled. */
    uint64_t sent[MAX_RANKS] WIRE(30, repeated fixed64);
    uint64_t received[MAX_RANKS] WIRE(31, repeated fixed64);
    int32_t recordings WIRE(50, int32, RANGE(0, 2)); /* The step recorded this many graphs. */
    /* The step made this many all-gathers and all-to-alls by each transport. */
    int32_t bulk_gathers WIRE(70, int32, RANGE(0, INT32_MAX));
    int32_t oneshot_gathers WIRE(71, int32, RANGE(0, INT32_MAX));
    bool overlapped WIRE(8, bool); /* The step ran in several microbatches. */
};

/* A reader walks a result segment by segment. It starts with only `.result` set. */
struct result_reader {
    const struct step_result *result;
    int32_t segment, outputs, drafted, alternatives; /* The reader has passed this many. */
};

struct segment_result {
    int32_t first_output, outputs, first_alternative;
    struct drafted drafted;
};

struct segment_result read_segment_result(struct result_reader *reader,
                                          const struct segment *segment);

/* The copy owns its arrays, until step_result_free(). */
struct step_result step_result_copy(const struct step_result *result);
void step_result_free(struct step_result *result);

#endif
