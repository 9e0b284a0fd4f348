#include "worker/cache/layout.h"

static size_t state_bytes(const struct share *share, const struct device *device, int32_t heads) {
    return share->kda_layers * delta_slot_bytes(heads, device->element_bytes) +
           (share->dsa_layers + share->predicts) * latent_slot_bytes(device->element_bytes);
}

size_t cache_slot_bytes(const struct share *share, const struct device *device) {
    return state_bytes(share, device, share->kda_heads.count);
}

size_t cache_point_bytes(const struct share *share, const struct device *device) {
    return state_bytes(share, device, share->shape.kda_heads);
}

size_t cache_page_bytes(const struct share *share, const struct device *device) {
    return (size_t)(share->dsa_layers + share->predicts) * (PAGE_LATENTS + PAGE_KEYS) *
           device->element_bytes;
}

void cache_lay_out(struct cache *cache, const struct share *share, const struct device *device,
                   void *states, struct store *store) {
    cache->layer_count = share->shape.layers + share->predicts;
    cache->slot_bytes = cache_slot_bytes(share, device);
    cache->point_bytes = cache_point_bytes(share, device);
    cache->store = store;
    char *slot = cache->slots = states;
    cache->snapshots = slot + share->assignment.slots * cache->slot_bytes;
    const struct paged_array *array = store->arrays;
    size_t point_offset = 0;
    for (int32_t index = 0; index < cache->layer_count; index++) {
        struct layer_cache *layer = &cache->layers[index];
        *layer = (struct layer_cache){.slots = slot, .point_offset = point_offset};
        if (index < share->shape.layers && share->shape.attention[index] == ATTENTION_KDA) {
            slot += delta_slot_bytes(share->kda_heads.count, device->element_bytes);
            point_offset += delta_slot_bytes(share->shape.kda_heads, device->element_bytes);
            continue;
        }
        slot += latent_slot_bytes(device->element_bytes);
        point_offset += latent_slot_bytes(device->element_bytes);
        layer->latents = array++->memory;
        layer->pools = array++->memory;
    }
}
