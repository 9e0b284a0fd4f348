/* What sequences keep between steps, and where.
 *
 * A slot holds one running sequence's states for all layers, and a snapshot is a copy of a slot. A
 * recovery point is a slot with every rank's heads. Pages hold the KV cache, and are whole on every
 * rank. Each layer's pages lie together, so that scoring a long sequence reads one region. */
#ifndef WORKER_CACHE_LAYOUT_H
#define WORKER_CACHE_LAYOUT_H

#include "worker/cache/store.h"
#include "worker/parallel/tensor.h"

/* A kind's number is part of the identity of entries on disk, so new kinds go last. */
enum cache_kind { KDA_STATES, POOL_TAILS, MLA_LATENTS, INDEX_KEYS, FP8_LATENTS, CACHE_KINDS };

/* A descriptor is all that the plan, the store, copies and recovery know of a kind of cache. */
struct cache_descriptor {
    enum attention_kind layers; /* Layers of this kind have one. */
    bool paged;                 /* It grows by a unit for each page; otherwise slots hold it. */
    size_t unit_bytes;
    /* This says how the ranks divide a slot's units. With no granule, each rank has the one unit.
     */
    struct shard units;
    /* If this is not 0, a page's unit is this many rows of one size, in the order of their tokens.
     */
    int32_t page_rows;
};

/* One layer's cache of one kind. */
struct cache_array {
    int32_t layer; /* The MTP layer follows the trunk's. */
    enum cache_kind kind;
    size_t slot_offset, point_offset; /* if slots hold it */
    int32_t store_index;              /* if it is paged */
};

struct cache {
    struct cache_descriptor kinds[CACHE_KINDS];
    struct cache_array arrays[CACHE_KINDS * (MAX_LAYERS + 1)];
    int32_t array_count, slot_count;
    int32_t fp8_layers; /* The layers below this one have FP8_LATENTS in place of MLA_LATENTS. */
    size_t slot_bytes, page_bytes;
    struct store_layout store_layout;
    /* The owner provides the memory. The snapshots follow the slots. */
    char *slots;
    struct store store;
};

void cache_describe(struct cache *cache, const struct sharding *sharding,
                    enum dtype activation_type);

static inline enum cache_kind latent_kind(const struct cache *cache, int32_t layer) {
    return layer < cache->fp8_layers ? FP8_LATENTS : MLA_LATENTS;
}

/* Gives a layer's cache as bytes, with a row for each page or slot. */
struct tensor cache_tensor(const struct cache *cache, int32_t layer, enum cache_kind kind);

#endif
