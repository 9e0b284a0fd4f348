#include "worker/cache/layout.h"

static size_t state_bytes(const struct sharding *sharding, const struct device *device,
                          int32_t heads) {
    return sharding->kda_layers * delta_slot_bytes(heads, dtype_bytes(device->activation_type)) +
           (sharding->dsa_layers + sharding->has_mtp) *
               pool_tail_bytes(dtype_bytes(device->activation_type));
}

size_t cache_slot_bytes(const struct sharding *sharding, const struct device *device) {
    return state_bytes(sharding, device, sharding->kda_heads.count);
}

size_t cache_point_bytes(const struct sharding *sharding, const struct device *device) {
    return state_bytes(sharding, device, sharding->shape.kda_heads);
}

size_t cache_page_bytes(const struct sharding *sharding, const struct device *device) {
    return (size_t)(sharding->dsa_layers + sharding->has_mtp) * (PAGE_LATENTS + PAGE_KEYS) *
           dtype_bytes(device->activation_type);
}

void cache_lay_out(struct cache *cache, const struct sharding *sharding,
                   const struct device *device, void *states, struct store *store) {
    cache->layer_count = sharding->shape.layers + sharding->has_mtp;
    cache->slot_bytes = cache_slot_bytes(sharding, device);
    cache->point_bytes = cache_point_bytes(sharding, device);
    cache->store = store;
    char *slot = cache->slots = states;
    cache->snapshots = slot + sharding->assignment.slots * cache->slot_bytes;
    const struct paged_array *array = store->arrays;
    size_t point_offset = 0;
    for (int32_t index = 0; index < cache->layer_count; index++) {
        struct layer_cache *layer = &cache->layers[index];
        *layer = (struct layer_cache){.slots = slot, .point_offset = point_offset};
        if (index < sharding->shape.layers && sharding->shape.attention[index] == ATTENTION_KDA) {
            slot +=
                delta_slot_bytes(sharding->kda_heads.count, dtype_bytes(device->activation_type));
            point_offset +=
                delta_slot_bytes(sharding->shape.kda_heads, dtype_bytes(device->activation_type));
            continue;
        }
        slot += pool_tail_bytes(dtype_bytes(device->activation_type));
        point_offset += pool_tail_bytes(dtype_bytes(device->activation_type));
        layer->latents = array++->memory;
        layer->pools = array++->memory;
    }
}
