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
    int32_t held_until; /* Rows before this position do not choose a token that is held back. */
};

/* Two biases are more than shifts. A banned token is never chosen, at any temperature. A token that
 * is held back is banned only at first, and keeps any other bias that it is given. */
#define BIAS_BANNED (-1e30F)
#define BIAS_HELD_BACK (-2e30F)

struct token_value {
    int32_t token;
    float value;
};

#endif
