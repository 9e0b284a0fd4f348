/* Sizes that the coordinator, the workers and the kernels all rely on. */
#ifndef PROTO_MODEL_LIMITS_H
#define PROTO_MODEL_LIMITS_H

/* Per-head sizes are the real model's. A config that differs is refused. */
enum {
    MHC_STREAMS = 4,
    KDA_DIM = 128,
    CONV_TAPS = 4,
    LATENT_DIM = 512,
    QK_DIM = 256,
    VALUE_DIM = 256,
    INDEX_HEADS = 32,
    INDEX_DIM = 128,
    POOL_TOKENS = 4,
};

enum {
    MAX_RANKS = 4,
    MAX_LAYERS = 256,
    MAX_HEADS = 256,
    MAX_HIDDEN = 8192,
    MAX_WIDTH = 65536, /* of an MLP or the query's low rank */
    MAX_EXPERTS = 1024,
    MAX_EXPERTS_PER_TOKEN = 16,
    MAX_INDEX_TOPK = 8192,
    MAX_VOCABULARY = 1 << 20,
    MAX_CONTEXT = 1 << 24,
    MAX_STOP_TOKENS = 16,
    MAX_SLOTS = 256,            /* sequences that hold state at once */
    MAX_STEP_ROWS = 16384,      /* rows in one step, over all its sequences */
    MAX_SNAPSHOTS = 1024,       /* states that the prefix cache keeps */
    MAX_POINTS = 2 * MAX_SLOTS, /* states that every rank holds whole, to recover from */
    MAX_DECODE_ROWS = 32,       /* drafts fill a decode window up to this many */
    MAX_DRAFTS = 15,            /* of one sequence in one step */
    MAX_ALTERNATIVES = 20,      /* likeliest tokens reported for a row */
    MAX_BIASES = 512,           /* tokens whose logits a request shifts */
    MAX_PAGES = 1 << 22,
    MAX_MESSAGE_BYTES = 4 << 20,
};

enum {
    PAGE_TOKENS = 256, /* a page holds these tokens' latents and pools, in every DSA layer */
    PAGE_POOLS = PAGE_TOKENS / POOL_TOKENS,
    DEFAULT_OVERLAP_ROWS = 4096, /* fewer, cut in parts, leave the kernels too little each */
    DELTA_CHUNK = 16,   /* the delta rule's chunks are aligned to multiples of this position */
    MAX_OPEN_ROWS = 48, /* that a sequence may have past its stored state */
};

#endif
