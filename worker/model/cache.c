#include "worker/model/cache.h"

enum { PAGE_LATENTS = PAGE_TOKENS * LATENT_DIM, PAGE_KEYS = PAGE_POOLS * INDEX_DIM };

size_t cache_slot_bytes(const struct share *share, const struct device *device) {
    return share->kda_layers * delta_slot_bytes(share->kda_heads.count, device->element_bytes) +
           share->dsa_layers * latent_slot_bytes(device->element_bytes);
}

size_t cache_page_bytes(const struct share *share, const struct device *device) {
    return (size_t)share->dsa_layers * (PAGE_LATENTS + PAGE_KEYS) * device->element_bytes;
}

void cache_lay_out(struct cache *cache, const struct share *share, const struct device *device,
                   void *memory, int32_t pages) {
    cache->slot_bytes = cache_slot_bytes(share, device);
    char *slot = memory;
    void *paged = slot + share->assignment.slots * cache->slot_bytes;
    for (int32_t index = 0; index < share->shape.layers; index++) {
        struct layer_cache *layer = &cache->layers[index];
        layer->slots = slot;
        if (share->shape.attention[index] == ATTENTION_KDA) {
            slot += delta_slot_bytes(share->kda_heads.count, device->element_bytes);
            continue;
        }
        slot += latent_slot_bytes(device->element_bytes);
        layer->latents = paged;
        layer->pools = element_at(device, layer->latents, (size_t)pages * PAGE_LATENTS);
        paged = element_at(device, layer->pools, (size_t)pages * PAGE_KEYS);
    }
}
