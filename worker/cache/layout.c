#include "worker/cache/layout.h"

static void describe_kinds(struct cache_descriptor *kinds, const struct sharding *sharding,
                           size_t element_bytes) {
    const struct shard heads = {sharding->shape.kda_heads, 1, sharding->kda_heads};
    const struct shard whole = {1, 0, {0, 1}};
    kinds[KDA_STATES] = (struct cache_descriptor){ATTENTION_KDA, false,
                                                  delta_slot_bytes(1, element_bytes), heads, 0};
    kinds[POOL_TAILS] =
        (struct cache_descriptor){ATTENTION_DSA, false, pool_tail_bytes(element_bytes), whole, 0};
    kinds[MLA_LATENTS] = (struct cache_descriptor){
        ATTENTION_DSA, true, element_bytes * PAGE_TOKENS * LATENT_DIM, whole, PAGE_TOKENS};
    kinds[INDEX_KEYS] = (struct cache_descriptor){
        ATTENTION_DSA, true, element_bytes * PAGE_POOLS * INDEX_DIM, whole, PAGE_POOLS};
    kinds[FP8_LATENTS] = (struct cache_descriptor){
        ATTENTION_DSA, true, sizeof(struct fp8_latent[PAGE_TOKENS]), whole, PAGE_TOKENS};
}

static void add_array(struct cache *cache, int32_t layer, enum cache_kind kind) {
    const struct cache_descriptor *descriptor = &cache->kinds[kind];
    struct store_layout *store = &cache->store_layout;
    cache->arrays[cache->array_count++] = (struct cache_array){
        layer, kind, cache->slot_bytes, store->point_bytes, store->array_count};
    if (descriptor->paged) {
        INVARIANT(descriptor->units.granule == 0 && store->array_count < MAX_PAGED_ARRAYS);
        cache->page_bytes += store->page_bytes[store->array_count++] = descriptor->unit_bytes;
    } else {
        cache->slot_bytes += descriptor->unit_bytes * descriptor->units.mine.count;
        store->point_bytes += descriptor->unit_bytes * descriptor->units.total;
    }
}

static bool layer_has(const struct cache *cache, const struct model_shape *shape, int32_t layer,
                      enum cache_kind kind) {
    if ((kind == MLA_LATENTS || kind == FP8_LATENTS) && kind != latent_kind(cache, layer))
        return false;
    return cache->kinds[kind].layers ==
           (layer < shape->layers ? shape->attention[layer] : ATTENTION_DSA);
}

void cache_describe(struct cache *cache, const struct sharding *sharding,
                    enum dtype activation_type) {
    const struct model_shape *shape = &sharding->shape;
    *cache = (struct cache){.slot_count = sharding->assignment.slots};
    /* The MTP layer's latents stay plain, since others have lost drafts by rounding them. */
    if (sharding->assignment.precision.kv_cache == KV_CACHE_FP8)
        cache->fp8_layers = shape->layers;
    describe_kinds(cache->kinds, sharding, dtype_bytes(activation_type));
    for (int32_t layer = 0; layer < shape->layers + sharding->has_mtp; layer++)
        for (enum cache_kind kind = 0; kind < CACHE_KINDS; kind++)
            if (layer_has(cache, shape, layer, kind))
                add_array(cache, layer, kind);
}

struct tensor cache_tensor(const struct cache *cache, int32_t layer, enum cache_kind kind) {
    const struct cache_descriptor *descriptor = &cache->kinds[kind];
    const struct cache_array *array = cache->arrays;
    while (array->layer != layer || array->kind != kind)
        INVARIANT(++array < cache->arrays + cache->array_count);
    int32_t bytes = (int32_t)descriptor->unit_bytes * descriptor->units.mine.count;
    if (descriptor->paged)
        return tensor_at(cache->store.arrays[array->store_index], DTYPE_BYTE, cache->store.pages,
                         bytes);
    struct tensor states = tensor_at(cache->slots, DTYPE_BYTE, cache->slot_count, bytes);
    states.data.offset += array->slot_offset;
    states.stride = cache->slot_bytes;
    return states;
}
