#include "worker/cache/store.h"

#include "base/alloc.h"

static struct status resize_array(void **array, struct device *device, size_t kept_bytes,
                                  size_t bytes) {
    void *memory = NULL;
    TRY(device->ops->allocate(device, bytes, &memory));
    if (kept_bytes > 0)
        device->ops->copy(device, memory, *array, kept_bytes);
    struct status status = device_finish(device);
    device->ops->release(device, *array);
    *array = memory;
    return status;
}

static struct status resize(struct store *store, struct device *device, int32_t pages) {
    const struct store_layout *layout = &store->layout;
    if (!store->point_memory)
        TRY(device->ops->allocate(device, store->points * layout->point_bytes,
                                  &store->point_memory));
    if (pages == store->pages)
        return status_ok();
    size_t kept = min_i32(pages, store->pages);
    void *tokens = allocate(pages, sizeof *store->tokens);
    if (kept > 0)
        memcpy(tokens, store->tokens, kept * sizeof *store->tokens);
    free(store->tokens);
    store->tokens = tokens;
    store->pages = pages;
    for (size_t i = 0; i < layout->array_count; i++)
        TRY(resize_array(&store->arrays[i], device, kept * layout->page_bytes[i],
                         pages * layout->page_bytes[i]));
    return status_ok();
}

struct status store_fit(struct store *store, struct device *device,
                        const struct store_layout *layout, int32_t pages, int32_t points) {
    if (store->points != points || memcmp(&store->layout, layout, sizeof *layout) != 0)
        store_free(store, device);
    store->layout = *layout;
    store->points = points;
    struct status status = resize(store, device, pages);
    if (failed(status))
        store_free(store, device);
    return status;
}

void store_free(struct store *store, struct device *device) {
    for (size_t i = 0; i < store->layout.array_count; i++)
        device->ops->release(device, store->arrays[i]);
    device->ops->release(device, store->point_memory);
    free(store->tokens);
    memset(store, 0, sizeof *store);
}

size_t store_bytes(const struct store *store) {
    size_t bytes = store->points * store->layout.point_bytes;
    for (size_t i = 0; i < store->layout.array_count; i++)
        bytes += store->pages * store->layout.page_bytes[i];
    return bytes;
}

void store_copy_page(struct store *store, struct device *device, int32_t from, int32_t to) {
    memcpy(store->tokens[to], store->tokens[from], sizeof *store->tokens);
    for (size_t i = 0; i < store->layout.array_count; i++) {
        char *memory = store->arrays[i];
        size_t bytes = store->layout.page_bytes[i];
        device->ops->copy(device, memory + to * bytes, memory + from * bytes, bytes);
    }
}
