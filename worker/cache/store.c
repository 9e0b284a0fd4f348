#include "worker/cache/store.h"

#include "base/alloc.h"

static struct status resize_array(struct paged_array *array, struct device *device, int32_t from,
                                  int32_t to) {
    void *memory = NULL;
    TRY(device->ops->allocate(device, to * array->page_bytes, &memory));
    if (from > 0)
        device->ops->copy(device, memory, array->memory, min_i32(from, to) * array->page_bytes);
    struct status status = device_finish(device);
    device->ops->release(device, array->memory);
    array->memory = memory;
    return status;
}

static struct status resize(struct store *store, struct device *device, struct store_size size) {
    int32_t pages = store->size.pages;
    store->size = size;
    if (!store->points)
        TRY(device->ops->allocate(device, size.points * size.point_bytes, &store->points));
    if (pages == size.pages)
        return status_ok();
    void *tokens = allocate(size.pages, sizeof *store->tokens);
    if (pages > 0)
        memcpy(tokens, store->tokens, min_i32(pages, size.pages) * sizeof *store->tokens);
    free(store->tokens);
    store->tokens = tokens;
    for (int32_t i = 0; i < 2 * size.layers; i++) {
        store->arrays[i].page_bytes =
            (size_t)(i % 2 ? PAGE_KEYS : PAGE_LATENTS) * dtype_bytes(device->activation_type);
        TRY(resize_array(&store->arrays[i], device, pages, size.pages));
    }
    return status_ok();
}

struct status store_fit(struct store *store, struct device *device, struct store_size size) {
    if (store->size.points != size.points || store->size.layers != size.layers)
        store_free(store, device);
    struct status status = resize(store, device, size);
    if (failed(status))
        store_free(store, device);
    return status;
}

void store_free(struct store *store, struct device *device) {
    for (int32_t i = 0; i < 2 * store->size.layers; i++)
        device->ops->release(device, store->arrays[i].memory);
    device->ops->release(device, store->points);
    free(store->tokens);
    memset(store->arrays, 0, sizeof store->arrays);
    store->size = (struct store_size){0};
    store->tokens = store->points = NULL;
    store->is_kept = false;
}

size_t store_bytes(const struct store *store) {
    size_t bytes = store->size.points * store->size.point_bytes;
    for (int32_t i = 0; i < 2 * store->size.layers; i++)
        bytes += store->size.pages * store->arrays[i].page_bytes;
    return bytes;
}

void store_copy_page(struct store *store, struct device *device, int32_t from, int32_t to) {
    memcpy(store->tokens[to], store->tokens[from], sizeof *store->tokens);
    for (int32_t i = 0; i < 2 * store->size.layers; i++) {
        char *memory = store->arrays[i].memory;
        size_t bytes = store->arrays[i].page_bytes;
        device->ops->copy(device, memory + to * bytes, memory + from * bytes, bytes);
    }
}
