/* A GPU is driven through the streams that device.h describes, and one more for prefetches. */
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "base/host/free_memory.h"
#include "kernels/device/cuda/probe.h"
#include "kernels/device/device.h"

static struct status checked(cudaError_t error, const char *what) {
    if (error == cudaSuccess)
        return status_ok();
    return status_error(error == cudaErrorMemoryAllocation ? STATUS_EXHAUSTED : STATUS_IO,
                        "CUDA failed %s: %s", what, cudaGetErrorString(error));
}

static struct status cuda_allocate(struct device *device, size_t bytes, void **memory) {
    TRY(status_within(checked(cudaMalloc(memory, bytes ? bytes : 1), "to allocate"),
                      "%zu bytes on the %s", bytes, device->name));
    note_error(device, cudaMemsetAsync(*memory, 0, bytes, device->stream));
    return status_ok();
}

static void cuda_release(struct device *device, void *memory) {
    note_error(device, cudaFree(memory));
}

static struct status cuda_allocate_host(struct device *device, size_t bytes, void **memory) {
    (void)device;
    return checked(cudaMallocHost(memory, bytes), "to allocate pinned host memory");
}

static void cuda_release_host(struct device *device, void *memory) {
    note_error(device, cudaFreeHost(memory));
}

static struct status cuda_pin_host(struct device *device, void *memory, size_t bytes) {
    (void)device;
    return checked(cudaHostRegister(memory, bytes, cudaHostRegisterMapped), "to pin host memory");
}

static void cuda_unpin_host(struct device *device, void *memory) {
    note_error(device, cudaHostUnregister(memory));
}

static struct status cuda_free_bytes(struct device *device, uint64_t *bytes) {
    /* On unified memory CUDA counts the page cache as used. */
    if (device->memory_id[0] == '\0')
        return host_free_bytes(bytes);
    size_t free_bytes = 0, total_bytes = 0;
    TRY(checked(cudaMemGetInfo(&free_bytes, &total_bytes), "to report free memory"));
    *bytes = free_bytes;
    return status_ok();
}

static void cuda_upload(struct device *device, void *to, const void *from, size_t bytes) {
    note_error(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, device->stream));
}

static void cuda_copy(struct device *device, void *to, const void *from, size_t bytes) {
    note_error(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, device->stream));
}

static void cuda_download(struct device *device, void *to, const void *from, size_t bytes) {
    note_error(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, device->stream));
    note_error(device, cudaStreamSynchronize(device->stream));
}

static struct status cuda_poll(struct device *device, bool *idle) {
    cudaError_t state = cudaStreamQuery(device->stream);
    *idle = state == cudaSuccess;
    if (state != cudaErrorNotReady)
        note_error(device, state);
    TRY(checked(device->first_error, "to run a kernel or a copy"));
    return *idle ? device_take_fault(device) : status_ok();
}

static void cuda_close(struct device *device) {
    for (int i = 0; i < DEVICE_STREAMS; i++)
        cudaStreamDestroy(device->streams[i]);
    cudaStreamDestroy(device->prefetch_stream);
    cudaEventDestroy(device->fork);
    for (int i = 0; i < DEVICE_EVENTS; i++)
        cudaEventDestroy(device->events[i]);
    cudaFreeHost(device->fault);
}

static void cuda_use_stream(struct device *device, int32_t stream) {
    device->stream = device->streams[stream];
}

static void cuda_record_event(struct device *device, int32_t event) {
    note_error(device, cudaEventRecord(device->events[event], device->stream));
}

static void cuda_await_event(struct device *device, int32_t event) {
    note_error(device, cudaStreamWaitEvent(device->stream, device->events[event], 0));
}

static void cuda_begin_graph(struct device *device) {
    __atomic_store_n(&device->recording, true, __ATOMIC_SEQ_CST);
    note_error(device, cudaStreamBeginCapture(device->stream, cudaStreamCaptureModeRelaxed));
    device->prefetching = false;
}

static void *cuda_end_graph(struct device *device) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t replayable = NULL;
    if (device->prefetching) {
        note_error(device, cudaEventRecord(device->fork, device->prefetch_stream));
        note_error(device, cudaStreamWaitEvent(device->stream, device->fork, 0));
    }
    note_error(device, cudaStreamEndCapture(device->stream, &graph));
    __atomic_store_n(&device->recording, false, __ATOMIC_SEQ_CST);
    note_error(device, cudaGraphInstantiate(&replayable, graph, 0));
    note_error(device, cudaGraphDestroy(graph));
    return replayable;
}

static void cuda_replay_graph(struct device *device, void *graph) {
    note_error(device, cudaGraphLaunch(graph, device->stream));
}

static void cuda_release_graph(struct device *device, void *graph) {
    note_error(device, cudaGraphExecDestroy(graph));
}

#define CUDA_OPERATION(name) DEFINE_CHECKED(name, name##_cuda)
DEVICE_OPERATIONS(CUDA_OPERATION)
CUDA_OPERATION(matrix_store)
CUDA_OPERATION(oneshot_gather)

static const struct device_ops CUDA_OPS = {.allocate = cuda_allocate,
                                           .release = cuda_release,
                                           .allocate_host = cuda_allocate_host,
                                           .release_host = cuda_release_host,
                                           .pin_host = cuda_pin_host,
                                           .unpin_host = cuda_unpin_host,
                                           .free_bytes = cuda_free_bytes,
                                           .upload = cuda_upload,
                                           .copy = cuda_copy,
                                           .download = cuda_download,
                                           .poll = cuda_poll,
                                           .close = cuda_close,
                                           .use_stream = cuda_use_stream,
                                           .record_event = cuda_record_event,
                                           .await_event = cuda_await_event,
                                           .begin_graph = cuda_begin_graph,
                                           .end_graph = cuda_end_graph,
                                           .replay_graph = cuda_replay_graph,
                                           .release_graph = cuda_release_graph,
                                           .run_mma_trials = run_mma_trials_cuda,
                                           .matrix_bytes = matrix_bytes_cuda,
                                           .matrix_store = checked_matrix_store,
                                           .oneshot_gather = checked_oneshot_gather,
                                           DEVICE_OPERATIONS(CHECKED_ENTRY)};

/* A GPU that shares the host's memory reports no usable memory clock, and gets a GB10's figure. */
static float bytes_a_cycle(int ordinal, bool integrated) {
    int core_khz = 0, memory_khz = 0, bus_bits = 0;
    cudaDeviceGetAttribute(&core_khz, cudaDevAttrClockRate, ordinal);
    cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, ordinal);
    cudaDeviceGetAttribute(&bus_bits, cudaDevAttrGlobalMemoryBusWidth, ordinal);
    if (integrated || core_khz <= 0 || memory_khz <= 0 || bus_bits <= 0)
        return 110;
    return 2.0F * (float)memory_khz * (float)bus_bits / 8 / (float)core_khz;
}

static void describe(struct device *device, const struct cudaDeviceProp *properties) {
    device->multiprocessors = properties->multiProcessorCount;
    device->shared_bytes = (int32_t)properties->sharedMemPerMultiprocessor;
    device->l2_bytes = properties->l2CacheSize;
    device->bytes_a_cycle = bytes_a_cycle(device->ordinal, properties->integrated);
    int mps = 0;
    cudaDeviceGetAttribute(&mps, cudaDevAttrMpsEnabled, device->ordinal);
    device->is_under_mps = mps != 0;
    snprintf(device->name, sizeof device->name, "%.100s", properties->name);
    for (size_t i = 0; !properties->integrated && i < sizeof properties->uuid.bytes; i++)
        snprintf(device->memory_id + 2 * i, 3, "%02x", (unsigned char)properties->uuid.bytes[i]);
}

static struct status create_streams(struct device *device) {
    int least = 0, greatest = 0;
    note_error(device, cudaDeviceGetStreamPriorityRange(&least, &greatest));
    /* Lower streams are more urgent, so that microbatches reach the link one after another instead
     * of all at once. A smaller number is a higher priority. */
    for (int i = 0; i < DEVICE_STREAMS; i++) {
        int priority = i == COLLECTIVE_STREAM ? greatest : least - (COLLECTIVE_STREAM - 1 - i);
        note_error(device, cudaStreamCreateWithPriority((cudaStream_t *)&device->streams[i],
                                                        cudaStreamNonBlocking, priority));
    }
    cuda_use_stream(device, MAIN_STREAM);
    note_error(device, cudaStreamCreateWithPriority((cudaStream_t *)&device->prefetch_stream,
                                                    cudaStreamNonBlocking, least));
    for (int i = 0; i <= DEVICE_EVENTS; i++)
        note_error(device,
                   cudaEventCreateWithFlags(
                       (cudaEvent_t *)(i < DEVICE_EVENTS ? &device->events[i] : &device->fork),
                       cudaEventDisableTiming));
    return checked(device->first_error, "to create its streams");
}

struct status device_open_cuda(struct device *device, int32_t index) {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess || count == 0)
        return status_error(STATUS_UNSUPPORTED, "no usable GPU: %s", cudaGetErrorString(error));
    *device = (struct device){.ops = &CUDA_OPS,
                              .kind = DEVICE_CUDA,
                              .activation_type = DTYPE_BF16,
                              .ordinal = index % count};
    struct cudaDeviceProp properties;
    TRY(checked(cudaGetDeviceProperties(&properties, device->ordinal), "to describe the GPU"));
    describe(device, &properties);
    TRY(checked(cudaSetDevice(device->ordinal), "to open the GPU"));
    if (!build_fits_gpu())
        return status_error(STATUS_UNSUPPORTED,
                            "this build has no code for the %s (compute capability %d.%d)",
                            device->name, properties.major, properties.minor);
    TRY(create_streams(device));
    TRY(cuda_allocate_host(device, sizeof *device->fault, (void **)&device->fault));
    *device->fault = FAULT_NONE;
    return status_ok();
}
