#include "worker/model/cache.h"

enum { PAGE_LATENTS = PAGE_TOKENS * LATENT_DIM, PAGE_KEYS = PAGE_POOLS * INDEX_DIM };

size_t cache_slot_bytes(const struct share *share, const struct device *device) {
    return share->kda_layers * delta_slot_bytes(share->kda_heads.count, device->element_bytes) +
           (share->dsa_layers + share->predicts) * latent_slot_bytes(device->element_bytes);
}

size_t cache_page_bytes(const struct share *share, const struct device *device) {
    return (size_t)(share->dsa_layers + share->predicts) * (PAGE_LATENTS + PAGE_KEYS) *
           device->element_bytes;
}

void cache_lay_out(struct cache *cache, const struct share *share, const struct device *device,
                   void *memory, int32_t snapshots, int32_t pages) {
    cache->layer_count = share->shape.layers + share->predicts;
    cache->slot_bytes = cache_slot_bytes(share, device);
    char *slot = cache->slots = memory;
    cache->snapshots = slot + share->assignment.slots * cache->slot_bytes;
    void *paged = cache->snapshots + snapshots * cache->slot_bytes;
    for (int32_t index = 0; index < cache->layer_count; index++) {
        struct layer_cache *layer = &cache->layers[index];
        layer->slots = slot;
        if (index < share->shape.layers && share->shape.attention[index] == ATTENTION_KDA) {
            slot += delta_slot_bytes(share->kda_heads.count, device->element_bytes);
            continue;
        }
        slot += latent_slot_bytes(device->element_bytes);
        layer->latents = paged;
        layer->pools = element_at(device, layer->latents, (size_t)pages * PAGE_LATENTS);
        paged = element_at(device, layer->pools, (size_t)pages * PAGE_KEYS);
    }
}

static void copy_item(struct device *device, char *to, const char *from, struct cache_copy copy,
                      size_t item_bytes) {
    device->ops->copy(device, to + copy.to * item_bytes, from + copy.from * item_bytes, item_bytes);
}

void cache_copy(const struct cache *cache, struct device *device, struct cache_copy copy) {
    if (copy.kind == COPY_SAVE)
        copy_item(device, cache->snapshots, cache->slots, copy, cache->slot_bytes);
    if (copy.kind == COPY_RESTORE)
        copy_item(device, cache->slots, cache->snapshots, copy, cache->slot_bytes);
    for (int32_t index = 0; copy.kind == COPY_PAGE && index < cache->layer_count; index++) {
        const struct layer_cache *layer = &cache->layers[index];
        if (!layer->latents)
            continue;
        size_t element_bytes = device->element_bytes;
        copy_item(device, layer->latents, layer->latents, copy, PAGE_LATENTS * element_bytes);
        copy_item(device, layer->pools, layer->pools, copy, PAGE_KEYS * element_bytes);
    }
}
