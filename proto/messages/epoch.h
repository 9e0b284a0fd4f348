/* With these messages an epoch begins: a worker joins, gets a rank and a memory plan, and loads its
 * shard. */
#ifndef PROTO_MESSAGES_EPOCH_H
#define PROTO_MESSAGES_EPOCH_H

#include <float.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/host/device_kind.h"
#include "base/status.h"
#include "base/version.h"
#include "proto/messages/bench.h"
#include "proto/messages/tags.h"
#include "proto/messages/vision.h"
#include "proto/model/limits.h"
#include "proto/precision.h"

enum { PROTOCOL_VERSION = 3, ADDRESS_BYTES = 128 };

/* An offer may ask this much for any one thing, so that a memory plan cannot overflow. */
#define MAX_OFFER_BYTES (UINT64_C(1) << 48)

/* Cause, Hello.protocol, and the envelope's HELLO and REFUSE keep their numbers in every version,
 * so that programs of different versions can still refuse each other. */
WIRE_MESSAGE(Cause, struct status);
WIRE_MEMBER(code, 1, int32, RANGE(STATUS_INVALID, STATUS_ABORTED));
WIRE_MEMBER(message, 2, string, AS(text));

WIRE_MESSAGE(Precision, struct precision);
WIRE_MEMBER(dense, 1, int32, RANGE(DENSE_STORED, DENSE_NVFP4));
WIRE_MEMBER(kv_cache, 2, int32, RANGE(KV_CACHE_BF16, KV_CACHE_FP8));
WIRE_MEMBER(activations, 3, int32, RANGE(ACTIVATIONS_BF16, ACTIVATIONS_8BIT));

/* No field of HELLO has a range, since another version's HELLO must be read to be refused. */
WIRE_MESSAGE(Hello, struct hello);
struct hello {
    int32_t protocol WIRE(1, int32);
    int32_t pid WIRE(2, int32);
    enum device_kind device WIRE(3, int32);
    char host[NAME_BYTES] WIRE(4, string);
    char device_name[NAME_BYTES] WIRE(5, string);
    /* Workers that draw on the same memory give the same id. */
    char memory_id[NAME_BYTES] WIRE(6, string);
    bool allows_faults WIRE(12, bool);
    bool lacks_checkpoint WIRE(15, bool); /* It has no --model, so runs only random weights. */
    /* The fingerprints cover the model's shape, the tensors' headers with a sample of their bytes,
     * and the worker's program. */
    uint64_t shape_fingerprint WIRE(7, fixed64);
    uint64_t tensors_fingerprint WIRE(8, fixed64);
    uint64_t build_fingerprint WIRE(9, fixed64);
    /* The commit is only shown. Whether two workers run one build is for the fingerprint to say. */
    char commit[COMMIT_BYTES] WIRE(14, string);
    /* The worker still holds this rank's shard of the weights, unless `last_ranks` is 0. */
    int32_t last_rank WIRE(10, int32);
    int32_t last_ranks WIRE(11, int32);
    /* A worker that cannot start says why here, and then sends nothing more. */
    struct status trouble WIRE(13, Cause);
    /* If this is a failure, the worker would refuse to load in a group that checks kernels. */
    struct status kernel_refusal WIRE(16, Cause);
    /* The first names this node's copy of the checkpoint, and the second changes if it is
     * rewritten.
     */
    uint64_t copy_id WIRE(40, fixed64);
    uint64_t copy_stamp WIRE(41, fixed64);
    char newest_file[2 * NAME_BYTES] WIRE(42, string);
    /* For each setting, this is one more than the value that the worker's own flags name, or 0 if
     * it will take any. */
    int32_t named_precision[PRECISION_SETTINGS] WIRE(90, repeated int32);
};

/* Older workers send no commit. */
static inline const char *hello_commit(const struct hello *hello) {
    return hello->commit[0] != '\0' ? hello->commit : "unknown";
}

/* GPU ranks gather around a ring, or each straight to each other one. A race times both. */
enum gather_method { GATHER_RING, GATHER_DIRECT, GATHER_RACE, GATHER_RACE_UNLESS_SHARED };

/* The gathers of short steps go by the bulk transport, which for CPUs is ZeroMQ in NCCL's place, or
 * in one shot over one of two wires. The first choice times RDMA against the bulk transport. */
enum small_gathers_choice {
    SMALL_GATHERS_AUTO,
    SMALL_GATHERS_NCCL,
    SMALL_GATHERS_RDMA,
    SMALL_GATHERS_SHM
};

/* An epoch has one of these tasks. After all but the first, the worker waits for RELEASE. */
enum epoch_task {
    TASK_SERVE,
    TASK_SIZE,      /* The worker sends an OFFER. */
    TASK_SIZE_CUDA, /* The OFFER has a GPU's costs, whatever the worker's device is. */
    TASK_EXAMINE,   /* FINDINGs about the node come first, an OFFER if weights bind, then READY. */
    TASK_GATHER,    /* The OFFER gives its address. FINDINGs on gathers and READY follow START. */
};

enum kernel_checks { KERNELS_NONE, KERNELS_QUICK, KERNELS_ALL };

WIRE_MESSAGE(Assignment, struct assignment);
struct assignment {
    int32_t rank WIRE(1, int32);
    int32_t ranks WIRE(2, int32, RANGE(1, MAX_RANKS));
    /* No step will have more rows than `max_rows`, and no sequence more tokens than `context`. */
    int32_t max_rows WIRE(3, int32, RANGE(1, MAX_STEP_ROWS));
    int32_t slots WIRE(4, int32, RANGE(1, MAX_SLOTS));
    int32_t context WIRE(5, int32, RANGE(1, MAX_CONTEXT));
    /* The head's rows from this one on have no token, and are never sampled. */
    int32_t tokens WIRE(6, int32, RANGE(1, MAX_VOCABULARY));
    bool shares_device WIRE(7, bool); /* Some two ranks of the group use one GPU. */
    bool times_splits WIRE(8, bool);  /* READY is to carry timings. */
    bool drafts WIRE(9, bool);        /* The MTP layer is to be loaded, if there is one. */
    struct precision precision WIRE(90, Precision);
    /* A step of at least this many rows overlaps its gathers with its work. With 0, none does. */
    int32_t overlap_rows WIRE(20, int32, RANGE(0, MAX_STEP_ROWS));
    bool sequence_parallel WIRE(30, bool); /* Some steps may be sequence parallel. */
    enum gather_method gather WIRE(21, int32, RANGE(GATHER_RING, GATHER_RACE_UNLESS_SHARED));
    enum small_gathers_choice small_gathers WIRE(70, int32, RANGE(0, SMALL_GATHERS_SHM));
    int32_t step_deadline_ms WIRE(71, int32, RANGE(0, 1000000000));
    bool remote WIRE(22, bool); /* The workers came by themselves, so may be on several nodes. */
    enum epoch_task task WIRE(23, int32, RANGE(TASK_SERVE, TASK_GATHER));
    /* These say whether TASK_EXAMINE reads the whole checkpoint, and which kernels it checks. */
    bool hashes_files WIRE(24, bool);
    enum kernel_checks kernels WIRE(25, int32, RANGE(KERNELS_NONE, KERNELS_ALL));
    /* Before it loads, the rank is to make sure that the quick kernel cases pass on its device. */
    bool checks_kernels WIRE(26, bool);
    uint64_t disk_bytes WIRE(40, uint64); /* A worker's disk cache may take this much. */
    /* Each run of `lockstep chaos` has a number, and a cache that is apart from all others. */
    uint64_t campaign WIRE(43, fixed64);
    /* If this has layers, the worker makes up weights of this shape and reads no checkpoint. */
    struct model_shape random_shape WIRE(27, Shape);
    struct vision_settings vision WIRE(60, VisionSettings);
};

static inline bool has_random_weights(const struct assignment *assignment) {
    return assignment->random_shape.layers > 0;
}

/* The other ranks reach a rank at its address, which may be empty. The coordinator only passes it
 * on. */
struct address {
    int32_t length;
    uint8_t bytes[ADDRESS_BYTES];
};

/* The rank will use weight_bytes + scratch_bytes + (slots + snapshots) * slot_bytes + points *
 * point_bytes + pages * page_bytes. */
WIRE_MESSAGE(Offer, struct offer);
struct offer {
    uint64_t weight_bytes WIRE(1, uint64, RANGE(0, MAX_OFFER_BYTES));
    uint64_t scratch_bytes WIRE(2, uint64, RANGE(0, MAX_OFFER_BYTES));
    uint64_t slot_bytes WIRE(3, uint64, RANGE(0, MAX_OFFER_BYTES));
    uint64_t page_bytes WIRE(4, uint64, RANGE(0, MAX_OFFER_BYTES));
    uint64_t available_bytes WIRE(5, uint64); /* The memory has this much, less a reserve. */
    struct address address WIRE(6, bytes);
    bool has_mtp WIRE(7, bool);
    uint64_t point_bytes WIRE(8, uint64, RANGE(0, MAX_OFFER_BYTES));
    /* The rank still holds these from an earlier epoch. A START with as many recovery points keeps
     * the points and the pages. */
    uint64_t held_bytes WIRE(9, uint64, RANGE(0, MAX_OFFER_BYTES));
    int32_t held_pages WIRE(10, int32);
    int32_t held_points WIRE(11, int32);
    bool cache_lasts WIRE(40, bool); /* The rank takes CACHE_ORDERS, and sends CACHE_NEWS. */
    /* The held points' labels cover this many tokens that the assignment could use. Ranks with the
     * same digest hold the same. */
    uint64_t labelled_tokens WIRE(41, uint64);
    uint64_t labels_digest WIRE(42, fixed64);
    uint64_t held_demand WIRE(43, fixed64); /* This is the `demand` of the last START, or 0. */
    /* Whole attention matrices would add this to `weight_bytes`. It is 0 on a lone rank. */
    uint64_t whole_attention_bytes WIRE(30, uint64, RANGE(0, MAX_OFFER_BYTES));
    /* The vision tower was asked for, and the checkpoint has it. It accounts for `vision_bytes` of
     * `weight_bytes` and `scratch_bytes` together. */
    bool has_vision WIRE(60, bool);
    uint64_t vision_bytes WIRE(61, uint64, RANGE(0, MAX_OFFER_BYTES));
    /* A rank that shares the host's memory with a GPU's driver gives these, as in `struct
     * memory_state`. Other ranks give zeros. */
    uint64_t unused_bytes WIRE(12, uint64);
    bool driver_keeps_memory WIRE(13, bool);
};

WIRE_MESSAGE(Start, struct start);
struct start {
    int32_t pages WIRE(1, int32, RANGE(1, MAX_PAGES));
    int32_t ranks;
    struct address addresses[MAX_RANKS] WIRE(2, repeated bytes, COUNT(ranks), LENGTH(1, MAX_RANKS));
    int32_t snapshots WIRE(3, int32, RANGE(0, MAX_SNAPSHOTS));
    int32_t points WIRE(4, int32, RANGE(0, MAX_POINTS));
    /* Pages that are held from an earlier epoch may have to move into a smaller pool. Each move is
     * a source and a target. */
    int32_t move_count;
    int32_t *moves WIRE(5, repeated int32, COUNT(move_count), PAIRS, RANGE(0, MAX_PAGES - 1),
                        LABEL("a moved page"));
    /* Bit r is set if rank r holds the pages and points that count, so that it is sent none. */
    int32_t keepers WIRE(6, int32);
    /* Every rank loads the attention matrices whole, and not only its own slices. */
    bool whole_attention WIRE(30, bool);
    int32_t tellers WIRE(40, int32);   /* If bit r is set, rank r is to send its HOLDINGS. */
    uint64_t demand WIRE(41, fixed64); /* This is a hash of the settings that the plan is for. */
};

WIRE_MESSAGE(Progress, struct progress);
struct progress {
    uint64_t done_bytes WIRE(1, uint64);
    uint64_t total_bytes WIRE(2, uint64);
    /* This case is about to run, and is to blame if the worker then hangs or dies. */
    char kernel_case[NAME_BYTES] WIRE(3, string);
};

/* One layer's indexer took these times for some rows, unsplit, with `near_pools` and with
 * `far_pools` before them. A split would add `exchange_us`. All are zero if nothing was timed. */
WIRE_MESSAGE(SplitTiming, struct split_timing);
struct split_timing {
    int32_t near_pools WIRE(1, int32);
    int32_t far_pools WIRE(2, int32, RANGE(0, MAX_CONTEXT / POOL_TOKENS));
    float near_us WIRE(3, float, RANGE(0, FLT_MAX));
    float far_us WIRE(4, float, RANGE(0, FLT_MAX));
    float exchange_us WIRE(5, float, RANGE(0, FLT_MAX));
};

enum { SUMMARY_BYTES = 512 };

WIRE_MESSAGE(Ready, struct ready);
struct ready {
    struct split_timing rows WIRE(1, SplitTiming);      /* This times a prefill chunk. */
    struct split_timing pools WIRE(2, SplitTiming);     /* This times a decode step. */
    bool fell_back WIRE(3, bool);                       /* NCCL reaches other nodes by TCP. */
    char small_gathers[SUMMARY_BYTES] WIRE(70, string); /* Which transport has them, and why. */
};

#endif
