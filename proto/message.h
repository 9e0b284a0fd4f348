/* The messages between the coordinator and a worker, as plain C.
 *
 *     worker               coordinator
 *     HELLO          ->                  repeated until it is answered
 *                    <-    ASSIGN        or REFUSE, on which the worker exits
 *     OFFER          ->                  what the assignment costs, from headers alone
 *                    <-    START         the memory plan, and where the other ranks are
 *     PROGRESS ...   ->
 *     READY          ->                  what the indexer and a gather take
 *                    <-    PLAN          numbered from 1 in each epoch
 *     RESULT         ->
 *                    <-    RELEASE       the epoch is over; the worker says HELLO again
 *
 * From ASSIGN on, both sides send a HEARTBEAT every HEARTBEAT_MS and give up on a peer that has
 * been silent for SILENCE_MS. A worker that cannot go on sends FAILURE. `enum epoch_task` gives the
 * shorter epochs of `lockstep plan` and `lockstep doctor`. */
#ifndef PROTO_MESSAGE_H
#define PROTO_MESSAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/host/device_kind.h"
#include "base/status.h"
#include "proto/model/limits.h"
#include "proto/model/sampling.h"

enum {
    PROTOCOL_VERSION = 2,
    STEPS_IN_FLIGHT = 2, /* a plan may be sent before the last one's result */
    HEARTBEAT_MS = 250,
    SILENCE_MS = 4000,
    ADDRESS_BYTES = 128,
};

/* The most that an offer may ask for any one thing, so that a memory plan cannot overflow. */
#define MAX_OFFER_BYTES (UINT64_C(1) << 48)

struct hello {
    int32_t protocol, pid;
    enum device_kind device;
    char host[NAME_BYTES], device_name[NAME_BYTES];
    char memory_id[NAME_BYTES]; /* equal for workers that draw on the same memory */
    bool allows_faults;
    uint64_t shape_fingerprint;
    uint64_t tensors_fingerprint;  /* of the tensors' headers, and a sample of their bytes */
    uint64_t build_fingerprint;    /* of the worker's program */
    int32_t last_rank, last_ranks; /* whose weights it still holds; 0 ranks if none */
    struct status trouble;         /* why it cannot start; then this is its last word */
};

/* What unquantised projections are turned into at load. */
enum dense_format { DENSE_STORED, DENSE_FP8, DENSE_NVFP4 };

/* How GPU ranks gather: around a ring, or each straight to each other one. A race times both. */
enum gather_method { GATHER_RING, GATHER_DIRECT, GATHER_RACE, GATHER_RACE_UNLESS_SHARED };

/* What an epoch is for. After all but the first, the worker waits for RELEASE. */
enum epoch_task {
    TASK_SERVE,
    TASK_SIZE,      /* OFFER */
    TASK_SIZE_CUDA, /* OFFER, with a GPU's costs whatever the worker's device is */
    TASK_EXAMINE,   /* FINDINGs about the node, an OFFER if its weights bind, and READY */
    TASK_GATHER,    /* OFFER for the address; after START, FINDINGs about gathers, and READY */
};

enum kernel_checks { KERNELS_NONE, KERNELS_QUICK, KERNELS_ALL };

struct assignment {
    int32_t rank, ranks;
    int32_t max_rows; /* in one step */
    int32_t slots;
    int32_t context;    /* no sequence will be longer */
    int32_t tokens;     /* head rows from this one on have no token and are never sampled */
    bool shares_device; /* some two ranks of the group use one GPU */
    bool times_splits;  /* READY is to carry timings */
    bool drafts;        /* the MTP layer is to be loaded, if there is one */
    enum dense_format dense;
    int32_t overlap_rows; /* a step of this many overlaps its gathers with its work; 0 for never */
    enum gather_method gather;
    bool remote; /* the workers came by themselves, so may be on several nodes */
    enum epoch_task task;
    bool hashes_files;          /* TASK_EXAMINE reads the whole checkpoint */
    enum kernel_checks kernels; /* and runs these */
};

/* How the other ranks reach this one: opaque to the coordinator, and possibly empty. */
struct address {
    int32_t length;
    uint8_t bytes[ADDRESS_BYTES];
};

/* The rank will use weight_bytes + scratch_bytes + (slots + snapshots) * slot_bytes + points *
 * point_bytes + pages * page_bytes. */
struct offer {
    uint64_t weight_bytes, scratch_bytes, slot_bytes, page_bytes;
    uint64_t available_bytes; /* of its memory_id, less a reserve */
    struct address address;
    bool has_mtp; /* it has the MTP layer */
    uint64_t point_bytes;
    /* What it still holds from an earlier epoch. A START with as many points keeps them, and the
     * pages. */
    uint64_t held_bytes;
    int32_t held_pages, held_points;
};

struct start {
    int32_t pages;
    int32_t ranks;
    struct address addresses[MAX_RANKS];
    int32_t snapshots, points;
    /* Pages that are held from an earlier epoch, and must move into a smaller pool: pairs of a
     * source and a target. */
    int32_t move_count, *moves;
    int32_t keepers; /* bit r: rank r holds the pages and points that count, and is sent none */
};

struct progress {
    uint64_t done_bytes, total_bytes;
};

/* What one layer's indexer took for some rows, unsplit, with `near_pools` and with `far_pools`
 * before them, and what a split of them would add. All zero if nothing was timed. */
struct split_timing {
    int32_t near_pools, far_pools;
    float near_us, far_us, exchange_us;
};

struct ready {
    struct split_timing rows, pools; /* of a prompt's chunk, and of a decode window */
    bool fell_back;                  /* NCCL joins it to other nodes by TCP */
};

enum grade { GRADE_OK, GRADE_WARNING, GRADE_FAILURE };

enum { CHECK_NAME_BYTES = 16, SUBJECT_BYTES = 256 };

/* One outcome of `lockstep doctor`'s checks. */
struct finding {
    enum grade grade;
    char check[CHECK_NAME_BYTES];
    char text[STATUS_MESSAGE_BYTES]; /* with the remedy; empty if there is only a fact to compare */
    /* A fact, such as a file and its hash, that the coordinator compares between nodes. */
    char subject[SUBJECT_BYTES], value[NAME_BYTES];
    float measure; /* or 0 */
};

enum { POSITION_NEXT = -1, ALL_SETTLED = 0 };

/* Consecutive rows of one sequence. A slot appears at most once in a plan. */
struct segment {
    int32_t slot;
    /* Of the first row: 0 starts the slot afresh, and otherwise it lies between the slot's stored
     * state and its length. POSITION_NEXT is its length, and makes the first token the one that it
     * sampled last, so that a step can be planned before the last one's result is known. */
    int32_t position;
    int32_t rows;
    /* Pages appended to the slot's table before the step. The table must then cover every row. */
    int32_t new_pages;
    /* The last `output_rows` rows each yield a token and its log-probability. The token is the next
     * row's; for the last row it is `last_target`, which may be TOKEN_SAMPLED. */
    int32_t output_rows;
    int32_t last_target;
    /* The stored state moves up to the last chunk boundary at or before this position, or with
     * ALL_SETTLED the segment's end. Rows past it can be undone. */
    int32_t settled;
    /* Either makes it a window, whose rows after the first are drafts that the worker fills in:
     * `copies` tokens from the context if it repeats, else `predictions` from the MTP layer. Rows
     * beyond those are dropped. Each row samples, and a draft is kept while it is what was sampled.
     */
    int32_t mtp_drafts, ngram_drafts;
    int32_t alternatives;  /* for each output row */
    int32_t prompt_tokens; /* the tokens after these count as generated, for penalties */
    int32_t biases;        /* in a sequence's first segment in this slot */
    struct sampling sampling;
};

static inline bool is_speculative(const struct segment *segment) {
    return segment->mtp_drafts > 0 || segment->ngram_drafts > 0;
}

enum cache_op_kind {
    CACHE_SAVE,    /* a slot's state to a snapshot */
    CACHE_RESTORE, /* a snapshot to a slot, whose page table is emptied */
    CACHE_COPY_PAGE,
    CACHE_GATHER,     /* every rank's part of a slot's state to a recovery point, on all ranks */
    CACHE_SCATTER,    /* a recovery point to a slot, as CACHE_RESTORE */
    CACHE_SEND_PAGE,  /* page `to`, from the rank `from` to those that are not keepers; only in a
                        plan  of such copies */
    CACHE_SEND_POINT, /* likewise */
};

struct cache_op {
    enum cache_op_kind kind;
    int32_t from, to;
};

enum { MAX_CACHE_OPS = 6 * MAX_SLOTS };

/* Two schedules of the routed experts' sums, with the same bits. */
enum expert_form { EXPERTS_BY_SIZE, EXPERTS_STREAMED, EXPERTS_TILED };

enum index_split {
    INDEX_SPLIT_NONE,
    INDEX_SPLIT_ROWS,  /* each rank picks for some rows */
    INDEX_SPLIT_POOLS, /* each rank scores some of every row's pools */
};

enum { INDEX_SPLITS = INDEX_SPLIT_POOLS + 1, MAX_POOL_SPLIT_ROWS = 64 };

struct step_plan {
    uint64_t step;
    int32_t segment_count, token_count, page_count; /* with copies, there may be no segment */
    struct segment *segments;
    int32_t *tokens; /* each segment's rows in turn */
    int32_t *pages;  /* each segment's new pages in turn */
    enum index_split index_split;
    /* With INDEX_SPLIT_ROWS, rank r picks pools for rows [row_bounds[r], row_bounds[r + 1]).
     * Entries past the last rank equal token_count. */
    int32_t row_bounds[MAX_RANKS + 1];
    enum expert_form expert_form;
    int32_t cache_op_count, bias_count;
    struct cache_op *cache_ops; /* made in this order, before the rows */
    struct token_value *biases; /* each segment's in turn */
};

/* What came of a window's drafts. It gives 1 + `kept` outputs. */
struct drafted {
    int32_t segment;
    int32_t offered, kept;
    int32_t tokens[MAX_DRAFTS]; /* that were offered; then zeros */
    bool copied;
};

struct step_result {
    uint64_t step;
    uint64_t digest; /* of everything gathered in this step */
    uint64_t elapsed_us;
    int32_t count;
    int32_t *tokens; /* each segment's output rows in turn */
    float *logprobs; /* NaN where the row's logits were not all finite */
    int32_t drafted_count, alternative_count;
    struct drafted *drafted;          /* by segment, for the windows that were offered any */
    struct token_value *alternatives; /* each output row's in turn, with log-probabilities */
};

/* Walks a result segment by segment. Start it with `.result` alone. */
struct result_reader {
    const struct step_result *result;
    int32_t segment, outputs, drafted, alternatives; /* passed so far */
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

enum fault_kind {
    FAULT_KILL,
    FAULT_FREEZE,
    FAULT_STALL,
    FAULT_DELAY,
    FAULT_CUT,
    FAULT_FLIP,
    FAULT_ALLOC,
    FAULT_KINDS
};
enum fault_phase {
    PHASE_LOAD,
    PHASE_PREFILL,
    PHASE_GATHER,
    PHASE_DECODE,
    PHASE_IDLE,
    PHASE_RECOVERY,
    FAULT_PHASES
};

/* For a worker that allows faults to suffer, once it has passed `skips` moments of the phase. It
 * sends the message back as it does. */
struct fault {
    enum fault_kind kind;
    enum fault_phase phase;
    int32_t skips;
};

enum message_kind {
    MESSAGE_HELLO,
    MESSAGE_ASSIGN,
    MESSAGE_REFUSE,
    MESSAGE_OFFER,
    MESSAGE_START,
    MESSAGE_PROGRESS,
    MESSAGE_READY,
    MESSAGE_PLAN,
    MESSAGE_RESULT,
    MESSAGE_RELEASE,
    MESSAGE_HEARTBEAT,
    MESSAGE_FAILURE,
    MESSAGE_FAULT,
    MESSAGE_FINDING,
};

struct message {
    enum message_kind kind;
    uint64_t epoch; /* 0 in HELLO and REFUSE */
    union {
        struct hello hello;
        struct assignment assignment;
        struct offer offer;
        struct start start;
        struct progress progress;
        struct ready ready;
        struct step_plan plan;
        struct step_result result;
        struct fault fault;
        struct finding finding;
        uint64_t gathers;    /* HEARTBEAT: that a worker has entered in this epoch */
        struct status cause; /* REFUSE and FAILURE */
    };
};

/* The caller frees `*bytes`. */
struct status message_encode(const struct message *message, uint8_t **bytes, size_t *length);

/* Checks what a message can be checked for alone: enums, string lengths, the limits, and that a
 * plan's counts add up. On success the message owns its arrays, until message_free(). */
struct status message_decode(const uint8_t *bytes, size_t length, struct message *message);

void message_free(struct message *message);

const char *message_kind_name(enum message_kind kind);

#endif
