/* The coordinator, the workers and the kernels all rely on these sizes. */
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
    MAX_WIDTH = 65536, /* This bounds an MLP's width and the query's low rank. */
    MAX_EXPERTS = 1024,
    MAX_EXPERTS_PER_TOKEN = 16,
    MAX_INDEX_TOPK = 8192,
    MAX_VOCABULARY = 1 << 20,
    MAX_CONTEXT = 1 << 24,
    MAX_STOP_TOKENS = 16,
    MAX_SLOTS = 256,            /* This many sequences may hold state at once. */
    MAX_STEP_ROWS = 16384,      /* A step may have this many rows, over all sequences. */
    MAX_SNAPSHOTS = 1024,       /* The prefix cache may keep this many states. */
    MAX_POINTS = 2 * MAX_SLOTS, /* Every rank holds these recovery points whole. */
    MAX_DECODE_ROWS = 32,       /* Drafts fill a decode step up to this many rows. */
    MAX_DRAFTS = 15,            /* A speculative segment may have this many drafts. */
    MAX_ALTERNATIVES = 20,      /* A row may report this many likeliest tokens. */
    MAX_BIASES = 576,           /* A sequence may shift, ban or hold back this many tokens. */
    MASK_WORD_BITS = 32,        /* One word of a mask allows or forbids this many tokens. */
    MAX_PAGES = 1 << 22,
    MAX_MESSAGE_BYTES = 4 << 20,
};

/* An image is cut into square patches of RGB pixels, and a square of four patches is one token. */
enum {
    VISION_HEAD_DIM = 64,
    PIXEL_CHANNELS = 3,
    PATCH_PIXELS = 14,
    TOKEN_PIXELS = 2 * PATCH_PIXELS,
    TOKEN_PATCHES = 4,
    TOKEN_PIXEL_BYTES = TOKEN_PIXELS * TOKEN_PIXELS * PIXEL_CHANNELS,
    PATCH_FRAMES = 2, /* A patch has two frames of a video, or the same image twice. */
    PATCH_VALUES = PIXEL_CHANNELS * PATCH_FRAMES * PATCH_PIXELS * PATCH_PIXELS,
    MAX_VISION_DEPTH = 64,
    MAX_VISION_WIDTH = 2048,
    MAX_IMAGE_TOKENS = 16384,
    MAX_EMBEDDING_ROWS = 16 * MAX_IMAGE_TOKENS,
};

enum {
    PAGE_TOKENS = 256, /* A page holds this many tokens' KV cache, for every DSA layer. */
    PAGE_POOLS = PAGE_TOKENS / POOL_TOKENS,
    DEFAULT_OVERLAP_ROWS = 4096, /* A shorter step's microbatches would be too small. */
    /* A shorter step gains less from dividing its rows than the extra exchanges cost. */
    DEFAULT_SEQUENCE_PARALLEL_ROWS = 512,
    DELTA_CHUNK = 16,   /* The delta rule's chunks start at multiples of this position. */
    MAX_OPEN_ROWS = 48, /* A sequence may have this many rows past its stored state. */
};

#endif
