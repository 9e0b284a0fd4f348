/* A device is a place to compute: it has memory, and a form of every operation.
 *
 * Operations take effect in the order of their calls, and neither allocate nor make the host
 * wait. Their pointers are to device memory, and rows of activations are 16-byte aligned. A
 * `void *` holds elements of the device's `activation_type`. Strides count elements, and are
 * multiples of 8. Arguments that break a contract abort in contracts.c; a failure on the device
 * surfaces in the next poll(). */
#ifndef KERNELS_DEVICE_DEVICE_H
#define KERNELS_DEVICE_DEVICE_H

#include "base/host/device_kind.h"
#include "base/status.h"
#include "kernels/attention/attention.h"
#include "kernels/attention/kv_append.h"
#include "kernels/delta/delta.h"
#include "kernels/device/dtype.h"
#include "kernels/gather/oneshot_gather.h"
#include "kernels/gemm/exl3/exl3_rotate.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/prefetch.h"
#include "kernels/gemm/scaled/mma_check.h"
#include "kernels/indexer/scores.h"
#include "kernels/indexer/select.h"
#include "kernels/mhc/mhc.h"
#include "kernels/moe/combine.h"
#include "kernels/moe/route.h"
#include "kernels/moe/sort.h"
#include "kernels/rowwise/assemble.h"
#include "kernels/rowwise/digest.h"
#include "kernels/rowwise/lookup.h"
#include "kernels/rowwise/norm.h"
#include "kernels/rowwise/quantise.h"
#include "kernels/sample/sample.h"
#include "kernels/vision/full_attention.h"
#include "kernels/vision/gelu_norm.h"
#include "kernels/vision/patches.h"
#include "kernels/vision/rotary.h"
#include "kernels/vision/swiglu.h"

/* A fault is bad data that an operation met and worked around. The next poll() reports it, once. */
enum device_fault { FAULT_NONE, FAULT_ROW_ID, FAULT_EXPERT_ID };

/* All work goes to the main stream unless another is chosen. The collectives' is the most
 * urgent, and then come the others in order. */
enum { MAIN_STREAM = 0, COLLECTIVE_STREAM = 4, DEVICE_STREAMS };
enum { STREAM_EVENTS = 32, DEVICE_EVENTS = DEVICE_STREAMS * STREAM_EVENTS };

/* Each name has a `struct NAME_args`, a member of `struct device_ops`, and a form on each device.
 */
// clang-format off
#define DEVICE_OPERATIONS(X) \
    X(assemble) X(attention) X(combine) X(delta) X(digest) X(exl3_rotate) X(gemm) X(kv_append) \
    X(lookup) X(merge) X(mhc) X(norm) X(prefetch) X(quantise) X(route) X(sample) X(scores) \
    X(select) X(sort) \
    X(full_attention) X(gelu_norm) X(patches) X(rotary) X(swiglu)
// clang-format on

/* Declares an operation's two forms, and check_NAME(), which aborts unless the arguments keep the
 * operation's contract. Each operation gives a row the same
 * bits whatever other rows, heads or outputs the call covers. */
#define DECLARE_OPERATION(name)                                                                    \
    C_LINKAGE void check_##name(const struct name##_args *args);                                   \
    C_LINKAGE void name##_cpu(struct device *device, const struct name##_args *args);              \
    C_LINKAGE void name##_cuda(struct device *device, const struct name##_args *args);
DEVICE_OPERATIONS(DECLARE_OPERATION)
DECLARE_OPERATION(matrix_store)
DECLARE_OPERATION(oneshot_gather)

/* Defines checked_NAME(), which a device's table holds in place of its own `form`. */
#define DEFINE_CHECKED(name, form)                                                                 \
    static void checked_##name(struct device *device, const struct name##_args *args) {            \
        check_##name(args);                                                                        \
        form(device, args);                                                                        \
    }
#define CHECKED_ENTRY(name) .name = checked_##name,

/* When an operation may start, relative to those before it on its stream. */
enum start_rule {
    /* The operation starts when all earlier ones have ended, which is always safe. */
    START_AFTER,
    /* The operation is a programmatic dependent launch: it starts once the one before has released
     * it, and then waits for all earlier ones to end. Before that wait it touches only weights,
     * what the host uploaded, and operands whose comment begins "Early:". */
    START_EARLY,
    /* The operation depends on nothing that may still be running, so it waits only before it ends,
     * and releases the next at once. Kernels that cannot do this treat it as START_EARLY. */
    START_BESIDE,
};

/* An operation with no work launches nothing, so it neither waits nor holds the next one back. The
 * CPU ignores the order, since each of its operations has ended when the call returns. */
struct launch_order {
    enum start_rule start;
    /* The operation may release the next before it has waited itself, which hides the next one's
     * start behind a short kernel. Only assemble, combine, digest, gemm, kv_append, quantise, route
     * and sort do. */
    bool releases_early;
    /* Other streams need multiprocessors too, so no kernel should keep them all. */
    bool shares_device;
};

struct device_ops {
    /* The memory comes zeroed. */
    struct status (*allocate)(struct device *, size_t bytes, void **memory);
    void (*release)(struct device *, void *memory);
    /* This gives pinned host memory, which uploads fast. */
    struct status (*allocate_host)(struct device *, size_t bytes, void **memory);
    void (*release_host)(struct device *, void *memory);
    /* This pins host memory that was mapped elsewhere, so that operations can use its address. */
    struct status (*pin_host)(struct device *, void *memory, size_t bytes);
    void (*unpin_host)(struct device *, void *memory);
    /* This reports what can still be allocated, with no reserve taken off. */
    struct status (*free_bytes)(struct device *, uint64_t *bytes);
    /* A source from allocate_host() must stay as it is until the device is idle. */
    void (*upload)(struct device *, void *to, const void *from, size_t bytes);
    /* Both ends are in device memory. */
    void (*copy)(struct device *, void *to, const void *from, size_t bytes);
    /* The host waits for this copy, and so for all work before it. */
    void (*download)(struct device *, void *to, const void *from, size_t bytes);
    struct status (*poll)(struct device *, bool *idle);
    void (*close)(struct device *);

    /* Streams run side by side. The current one records an event when its work so far has ended, or
     * holds its later work until an event's last recording has happened. */
    void (*use_stream)(struct device *, int32_t stream);
    void (*record_event)(struct device *, int32_t event);
    void (*await_event)(struct device *, int32_t event);

    /* Only CUDA has graphs. Operations between the first two calls are recorded instead of run. */
    void (*begin_graph)(struct device *);
    void *(*end_graph)(struct device *);
    void (*replay_graph)(struct device *, void *graph);
    void (*release_graph)(struct device *, void *graph);

    /* Only CUDA has block-scaled MMAs to try. */
    void (*run_mma_trials)(struct device *, struct mma_trial *trials, int32_t count);

    size_t (*matrix_bytes)(const struct matrix *);
    void (*matrix_store)(struct device *, const struct matrix_store_args *);
    /* A transport calls this. On the CPU it makes the host wait for the other ranks. */
    void (*oneshot_gather)(struct device *, const struct oneshot_gather_args *);

#define OPERATION_MEMBER(name) void (*(name))(struct device *, const struct name##_args *);
    DEVICE_OPERATIONS(OPERATION_MEMBER)
};

struct device {
    const struct device_ops *ops;
    enum device_kind kind;
    enum dtype activation_type;
    struct launch_order launch_order; /* The caller sets this before each operation. */
    char name[NAME_BYTES];
    char memory_id[NAME_BYTES]; /* empty where the device uses the host's memory */
    enum device_fault *fault;   /* host memory that operations can write */
    /* Only CUDA uses the rest. */
    int32_t ordinal, multiprocessors, l2_bytes;
    int32_t shared_bytes; /* of a multiprocessor */
    void *stream;         /* the current one */
    void *streams[DEVICE_STREAMS], *events[DEVICE_EVENTS];
    void *fork; /* This event orders the prefetches' stream. */
    void *prefetch_stream;
    float bytes_a_cycle;         /* what memory delivers in a multiprocessor's cycle */
    bool recording, prefetching; /* a graph is open; a prefetch has yet to be joined */
    bool is_under_mps;           /* Other processes' kernels share its multiprocessors. */
    int first_error;
};

C_LINKAGE void device_open_cpu(struct device *device);

/* Opens GPU number `index` modulo their count, for the calling thread. STATUS_UNSUPPORTED means
 * that this build or machine has no GPU to offer. */
C_LINKAGE struct status device_open_cuda(struct device *device, int32_t index);

/* Reports and clears the device's fault, as the last step of poll(). */
C_LINKAGE struct status device_take_fault(struct device *device);

/* Waits until the device is idle. The wait has no deadline, so the work must not depend on other
 * ranks. */
C_LINKAGE struct status device_finish(struct device *device);

#endif
