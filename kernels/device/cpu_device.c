/* The CPU is the reference device. Everything is float32, and has ended when its call returns. */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/host/free_memory.h"
#include "kernels/device/device.h"

static struct status cpu_allocate(struct device *device, size_t bytes, void **memory) {
    (void)device;
    *memory = calloc(bytes ? bytes : 1, 1);
    if (!*memory)
        return status_error(STATUS_EXHAUSTED, "cannot allocate %zu bytes of host memory", bytes);
    return status_ok();
}

static void cpu_release(struct device *device, void *memory) {
    (void)device;
    free(memory);
}

static struct status cpu_pin_host(struct device *device, void *memory, size_t bytes) {
    (void)device;
    (void)memory;
    (void)bytes;
    return status_ok();
}

static void cpu_unpin_host(struct device *device, void *memory) {
    (void)device;
    (void)memory;
}

static struct status cpu_free_bytes(struct device *device, uint64_t *bytes) {
    (void)device;
    return host_free_bytes(bytes);
}

static void cpu_copy(struct device *device, void *to, const void *from, size_t bytes) {
    (void)device;
    memcpy(to, from, bytes);
}

static struct status cpu_poll(struct device *device, bool *idle) {
    *idle = true;
    return device_take_fault(device);
}

static void cpu_close(struct device *device) {
    free(device->fault);
}

/* All streams' work runs at once, in the order of its calls. */
static void cpu_ignore_streams(struct device *device, int32_t number) {
    (void)device;
    (void)number;
}

#define CPU_OPERATION(name) DEFINE_CHECKED(name, name##_cpu)
DEVICE_OPERATIONS(CPU_OPERATION)
CPU_OPERATION(matrix_store)
CPU_OPERATION(oneshot_gather)

static const struct device_ops CPU_OPS = {.allocate = cpu_allocate,
                                          .release = cpu_release,
                                          .allocate_host = cpu_allocate,
                                          .release_host = cpu_release,
                                          .pin_host = cpu_pin_host,
                                          .unpin_host = cpu_unpin_host,
                                          .free_bytes = cpu_free_bytes,
                                          .upload = cpu_copy,
                                          .copy = cpu_copy,
                                          .download = cpu_copy,
                                          .poll = cpu_poll,
                                          .close = cpu_close,
                                          .use_stream = cpu_ignore_streams,
                                          .record_event = cpu_ignore_streams,
                                          .await_event = cpu_ignore_streams,
                                          .matrix_bytes = matrix_bytes_cpu,
                                          .matrix_store = checked_matrix_store,
                                          .oneshot_gather = checked_oneshot_gather,
                                          DEVICE_OPERATIONS(CHECKED_ENTRY)};

void device_open_cpu(struct device *device) {
    *device = (struct device){.ops = &CPU_OPS, .kind = DEVICE_CPU, .activation_type = DTYPE_F32};
    device->fault = allocate(1, sizeof *device->fault);
    snprintf(device->name, sizeof device->name, "CPU");
}
