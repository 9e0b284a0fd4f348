/* A place to compute: its memory, and its implementation of every operation.
 *
 * Operations run in the order of their calls and neither allocate nor wait. Their pointers are to
 * device memory, 16-byte aligned. A `void *` holds elements: float32 on the CPU, bf16 on CUDA.
 * Strides count elements, and are multiples of 8. A failure surfaces in the next poll(). */
#ifndef KERNELS_DEVICE_DEVICE_H
#define KERNELS_DEVICE_DEVICE_H

#include "base/host/device_kind.h"
#include "base/status.h"
#include "kernels/attention/attention.h"
#include "kernels/attention/kv_append.h"
#include "kernels/delta/delta.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/prefetch.h"
#include "kernels/indexer/scores.h"
#include "kernels/indexer/select.h"
#include "kernels/mhc/mhc.h"
#include "kernels/moe/combine.h"
#include "kernels/moe/route.h"
#include "kernels/moe/sort.h"
#include "kernels/rowwise/assemble.h"
#include "kernels/rowwise/lookup.h"
#include "kernels/rowwise/norm.h"
#include "kernels/sample/sample.h"

/* Bad data that an operation met and worked around. The next poll() reports it, once. */
enum device_fault { FAULT_NONE, FAULT_ROW_ID, FAULT_EXPERT_ID };

enum { SIDE_STREAM_EVENTS = 4 };

struct device_ops {
    /* Zeroed device memory. */
    struct status (*allocate)(struct device *, size_t bytes, void **memory);
    void (*release)(struct device *, void *memory);
    /* Host memory that uploads fast. */
    struct status (*allocate_host)(struct device *, size_t bytes, void **memory);
    void (*release_host)(struct device *, void *memory);
    /* What can still be allocated, with no reserve taken off. */
    struct status (*free_bytes)(struct device *, uint64_t *bytes);
    /* A source from allocate_host() must stay as it is until the device is idle. */
    void (*upload)(struct device *, void *to, const void *from, size_t bytes);
    /* Within device memory. */
    void (*copy)(struct device *, void *to, const void *from, size_t bytes);
    /* Waits for the work before it. */
    void (*download)(struct device *, void *to, const void *from, size_t bytes);
    struct status (*poll)(struct device *, bool *idle);
    void (*close)(struct device *);

    /* What is issued between the first two follows all earlier work and earlier asides, but runs
     * beside later work, until that is made to wait for it by its number, which is below
     * SIDE_STREAM_EVENTS. */
    void (*begin_side_stream)(struct device *);
    void (*end_side_stream)(struct device *, int32_t number);
    void (*await_side_stream)(struct device *, int32_t number);

    /* CUDA alone. Operations between the first two are recorded as a graph instead of being run. */
    void (*begin_graph)(struct device *);
    void *(*end_graph)(struct device *);
    void (*replay_graph)(struct device *, void *graph);
    void (*release_graph)(struct device *, void *graph);

    size_t (*matrix_bytes)(const struct matrix *);

    void (*assemble)(struct device *, const struct assemble_args *);
    void (*attention)(struct device *, const struct attention_args *);
    void (*combine)(struct device *, const struct combine_args *);
    void (*delta)(struct device *, const struct delta_args *);
    void (*mhc)(struct device *, const struct mhc_args *);
    void (*kv_append)(struct device *, const struct kv_append_args *);
    void (*gemm)(struct device *, const struct gemm_args *);
    void (*lookup)(struct device *, const struct lookup_args *);
    void (*matrix_store)(struct device *, const struct matrix_store_args *);
    void (*merge)(struct device *, const struct merge_args *);
    void (*norm)(struct device *, const struct norm_args *);
    void (*prefetch)(struct device *, const struct prefetch_args *);
    void (*route)(struct device *, const struct route_args *);
    void (*sample)(struct device *, const struct sample_args *);
    void (*scores)(struct device *, const struct scores_args *);
    void (*select)(struct device *, const struct select_args *);
    void (*sort)(struct device *, const struct sort_args *);
};

struct device {
    const struct device_ops *ops;
    enum device_kind kind;
    int32_t element_bytes;
    char name[NAME_BYTES];
    char memory_id[NAME_BYTES]; /* empty where the device uses the host's memory */
    enum device_fault *fault;   /* host memory that operations can write */
    /* CUDA alone: */
    int32_t ordinal, multiprocessors, l2_bytes;
    int32_t shared_bytes;                   /* of a multiprocessor */
    void *stream, *other_stream;            /* they trade places during an aside */
    void *fork, *joins[SIDE_STREAM_EVENTS]; /* events */
    void *prefetch_stream;
    float bytes_a_cycle; /* that memory can deliver, for each of a multiprocessor's */
    int32_t open_asides;
    bool recording, prefetching; /* a graph; in a stream that has yet to be joined */
    int first_error;
};

C_LINKAGE void device_open_cpu(struct device *device);

/* Opens GPU number `index` modulo their count, for the calling thread. STATUS_UNSUPPORTED means
 * that this build or machine has no GPU to offer. */
C_LINKAGE struct status device_open_cuda(struct device *device, int32_t index);

/* The last step of poll(). */
C_LINKAGE struct status device_take_fault(struct device *device);

/* Waits until the device is idle. Not for work that depends on other ranks. */
C_LINKAGE struct status device_finish(struct device *device);

/* Writes `count` values to host memory in the device's element type. */
C_LINKAGE void device_encode(const struct device *device, void *to, const float *values,
                             size_t count);

static inline void *element_at(const struct device *device, void *elements, size_t index) {
    return (char *)elements + index * (size_t)device->element_bytes;
}

#endif
