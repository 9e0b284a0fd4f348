#include "worker/session/offer.h"

#include "base/host/free_memory.h"

enum memory_kind memory_kind_of(const struct device *device) {
    if (device->kind == DEVICE_CPU)
        return MEMORY_HOST;
    return device->memory_id[0] == '\0' ? MEMORY_UNIFIED : MEMORY_GPU;
}

/* Gives what the host holds for a runner, where that comes out of the device's memory. */
static struct offer host_costs(const struct runner *runner) {
    if (memory_kind_of(runner->device) == MEMORY_GPU)
        return (struct offer){0};
    /* Between CPUs, the shards of two gathers may be on their way at once. */
    size_t frames = runner->device->kind == DEVICE_CPU ? 2 * runner->scratch.collective_bytes : 0;
    /* The loader's threads take up to as much again as its buffers, to convert what they read. */
    size_t loading = (size_t)2 * LOADER_HOST_BYTES;
    /* Images wait in the inbox. They come after the loader has gone, and take its room. */
    _Static_assert((STEPS_IN_FLIGHT + 1) * MAX_CANVAS_BYTES <= 2 * LOADER_HOST_BYTES, "they fit");
    return (struct offer){.scratch_bytes =
                              step_builder_host_bytes(&runner->builder) + frames + loading,
                          .page_bytes = sizeof *runner->cache.store.tokens};
}

struct status offer_make(const struct runner *runner, const struct runner *kept,
                         struct offer *offer) {
    struct offer host = host_costs(runner);
    *offer = runner->costs;
    offer->scratch_bytes += host.scratch_bytes;
    offer->page_bytes += host.page_bytes;
    if (kept) {
        host = host_costs(kept);
        offer->held_pages = kept->cache.store.pages;
        offer->held_points = kept->cache.store.points;
        offer->held_bytes = runner_held_bytes(kept) + offer->held_pages * host.page_bytes +
                            (kept->scratch.memory ? host.scratch_bytes : 0);
    }
    uint64_t free_bytes = 0;
    TRY(runner->device->ops->free_bytes(runner->device, &free_bytes));
    /* Reckoned from the free bytes alone, the reserve would shrink with each epoch. */
    uint64_t reserve =
        memory_reserve(memory_kind_of(runner->device), free_bytes + offer->held_bytes);
    offer->available_bytes = free_bytes > reserve ? free_bytes - reserve : 0;
    return status_ok();
}

void offer_describe_host(const char *root, const struct device *device, struct offer *offer) {
    struct memory_state memory = memory_state_read(root);
    if (memory_kind_of(device) == MEMORY_GPU || !memory.has_gpu_driver)
        return;
    offer->unused_bytes = memory.unused_bytes;
    offer->driver_keeps_memory = memory.driver_keeps_memory;
}

static void release_nothing(struct device *device, void *memory) {
    (void)device;
    INVARIANT(memory == NULL);
}

static struct status free_on_host(struct device *device, uint64_t *bytes) {
    (void)device;
    return host_free_bytes(bytes);
}

struct device sizing_gpu(void) {
    static const struct device_ops OPS = {
        .release = release_nothing, .free_bytes = free_on_host, .matrix_bytes = matrix_bytes_cuda};
    return (struct device){.ops = &OPS, .kind = DEVICE_CUDA, .activation_type = DTYPE_BF16};
}
