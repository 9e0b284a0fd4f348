#include "worker/cache/transfers.h"

#include "worker/parallel/broadcast.h"

static void copy_item(struct device *device, char *to, const char *from, struct cache_op copy,
                      size_t item_bytes) {
    device->ops->copy(device, to + copy.to * item_bytes, from + copy.from * item_bytes, item_bytes);
}

static char *point_at(const struct cache *cache, int32_t point) {
    return (char *)cache->store->points + point * cache->point_bytes;
}

/* What a rank's slot has of a layer: a KDA slot is one piece for each head, and a DSA layer's ring
 * is the same on every rank. */
struct state_part {
    char *in_slot, *in_point;
    size_t bytes;
};

static struct state_part state_part_of(const struct pass *pass, int32_t index, int32_t rank,
                                       int32_t slot, int32_t point) {
    const struct layer_cache *layer = &pass->cache->layers[index];
    int32_t element_bytes = dtype_bytes(pass->device->activation_type);
    struct state_part part = {(char *)layer->slots + slot * pass->cache->slot_bytes,
                              point_at(pass->cache, point) + layer->point_offset,
                              pool_tail_bytes(element_bytes)};
    if (!layer->latents) {
        struct slice heads =
            slice_of(pass->sharding->shape.kda_heads, 1, pass->sharding->assignment.ranks, rank);
        part.in_point += delta_slot_bytes(heads.first, element_bytes);
        part.bytes = delta_slot_bytes(heads.count, element_bytes);
    }
    return part;
}

/* A head from each rank in turn, so that all links carry at once. */
static void gather_point(struct broadcast *broadcast, struct cache_op copy) {
    const struct pass *pass = broadcast->pass;
    size_t head_bytes = delta_slot_bytes(1, dtype_bytes(pass->device->activation_type));
    for (int32_t index = 0; index < pass->cache->layer_count; index++) {
        struct state_part widest = state_part_of(pass, index, 0, copy.from, copy.to);
        if (pass->cache->layers[index].latents) {
            pass->device->ops->copy(pass->device, widest.in_point, widest.in_slot, widest.bytes);
            continue;
        }
        for (size_t at = 0; at < widest.bytes; at += head_bytes) {
            for (int32_t rank = 0; rank < pass->sharding->assignment.ranks; rank++) {
                struct state_part part = state_part_of(pass, index, rank, copy.from, copy.to);
                if (at < part.bytes)
                    broadcast_send(broadcast,
                                   (struct broadcast_range){rank, part.in_slot + at,
                                                            part.in_point + at, head_bytes, false});
            }
        }
    }
    broadcast_flush(broadcast);
}

static void scatter_point(const struct pass *pass, struct cache_op copy) {
    for (int32_t index = 0; index < pass->cache->layer_count; index++) {
        struct state_part part =
            state_part_of(pass, index, pass->sharding->assignment.rank, copy.to, copy.from);
        pass->device->ops->copy(pass->device, part.in_slot, part.in_point, part.bytes);
    }
}

static void send_item(struct broadcast *broadcast, struct cache_op copy, void *items,
                      size_t item_bytes, bool on_host) {
    char *item = (char *)items + copy.to * item_bytes;
    broadcast_send(broadcast,
                   (struct broadcast_range){copy.from, item,
                                            broadcast->pass->cache->store->is_kept ? NULL : item,
                                            item_bytes, on_host});
}

static void send_page(struct broadcast *broadcast, struct cache_op copy) {
    struct store *store = broadcast->pass->cache->store;
    send_item(broadcast, copy, store->tokens, sizeof *store->tokens, true);
    for (int32_t i = 0; i < 2 * store->size.layers; i++)
        send_item(broadcast, copy, store->arrays[i].memory, store->arrays[i].page_bytes, false);
}

struct status issue_copies(struct pass *pass, struct step_builder *builder,
                           const struct step_plan *plan) {
    const struct cache *cache = pass->cache;
    struct broadcast broadcast = {.pass = pass};
    for (int32_t i = 0; i < plan->cache_op_count && !failed(pass->status); i++) {
        struct cache_op copy = plan->cache_ops[i];
        step_note_copy(builder, copy);
        switch (copy.kind) {
        case CACHE_SAVE:
            copy_item(pass->device, cache->snapshots, cache->slots, copy, cache->slot_bytes);
            break;
        case CACHE_RESTORE:
            copy_item(pass->device, cache->slots, cache->snapshots, copy, cache->slot_bytes);
            break;
        case CACHE_COPY_PAGE:
            store_copy_page(cache->store, pass->device, copy.from, copy.to);
            break;
        case CACHE_GATHER:
            gather_point(&broadcast, copy);
            break;
        case CACHE_SCATTER:
            scatter_point(pass, copy);
            break;
        case CACHE_SEND_PAGE:
            send_page(&broadcast, copy);
            break;
        case CACHE_SEND_POINT:
            send_item(&broadcast, copy, cache->store->marks, sizeof *cache->store->marks, true);
            send_item(&broadcast, copy, cache->store->points, cache->point_bytes, false);
            break;
        }
    }
    broadcast_flush(&broadcast);
    return pass->status;
}
