/* These settings say how a token is drawn. A request gives them, and the sampling kernel reads
 * them. */
#ifndef PROTO_MODEL_SAMPLING_H
#define PROTO_MODEL_SAMPLING_H

#include <stdint.h>

/* This stands in place of a token where the row is to sample one. */
enum { TOKEN_SAMPLED = -1 };

/* Zero is neutral for everything after `choice`. kernels/sample/sample.h gives the arithmetic. */
struct sampling {
    float temperature; /* 0 means greedy. */
    float top_p;
    uint64_t seed;
    int32_t choice;
    int32_t top_k;
    float min_p;
    float presence_penalty, frequency_penalty, repetition_penalty;
};

struct token_value {
    int32_t token;
    float value;
};

#endif
