#include "worker/cache/transfers.h"

/* Snapshot n is slot number `slot_count` + n. */
static char *slot_at(const struct cache *cache, int32_t slot) {
    return cache->slots + slot * cache->slot_bytes;
}

static char *point_at(const struct cache *cache, int32_t point) {
    return (char *)cache->store.point_memory + point * cache->store.layout.point_bytes;
}

/* Sends a unit from each rank in turn, so that all links carry at once. */
static void gather_units(struct broadcast *broadcast, const struct cache_descriptor *descriptor,
                         const char *in_slot, char *in_point) {
    int32_t ranks = broadcast->transport->ranks, total = descriptor->units.total;
    size_t bytes = descriptor->unit_bytes;
    for (int32_t unit = 0; unit < ceil_div(total, ranks); unit++) {
        for (int32_t rank = 0; rank < ranks; rank++) {
            struct slice units = slice_of(total, 1, ranks, rank);
            if (unit < units.count)
                broadcast_send(broadcast,
                               (struct broadcast_range){rank, in_slot + unit * bytes,
                                                        in_point + (units.first + unit) * bytes,
                                                        bytes, false});
        }
    }
}

/* Copies the states from a slot to a recovery point, or back. */
static void transfer_point(const struct cache *cache, struct broadcast *broadcast, int32_t slot,
                           int32_t point, bool to_point) {
    struct device *device = broadcast->device;
    for (int32_t i = 0; i < cache->array_count; i++) {
        const struct cache_descriptor *descriptor = &cache->kinds[cache->arrays[i].kind];
        if (descriptor->paged)
            continue;
        char *in_slot = slot_at(cache, slot) + cache->arrays[i].slot_offset;
        char *in_point = point_at(cache, point) + cache->arrays[i].point_offset;
        struct slice mine = descriptor->units.mine;
        if (!to_point)
            device->ops->copy(device, in_slot, in_point + mine.first * descriptor->unit_bytes,
                              mine.count * descriptor->unit_bytes);
        else if (descriptor->units.granule == 0)
            device->ops->copy(device, in_point, in_slot, descriptor->unit_bytes);
        else
            gather_units(broadcast, descriptor, in_slot, in_point);
    }
    broadcast_flush(broadcast);
}

static void send_item(const struct store *store, struct broadcast *broadcast, struct cache_op op,
                      void *items, size_t item_bytes, bool on_host) {
    char *item = (char *)items + op.to * item_bytes;
    bool is_shared = op.kind == CACHE_SHARE_PAGE || op.kind == CACHE_SHARE_POINT;
    bool has_it = is_shared ? op.from == broadcast->transport->rank : store->is_kept;
    broadcast_send(broadcast, (struct broadcast_range){op.from, item, has_it ? NULL : item,
                                                       item_bytes, on_host});
}

void cache_transfer(struct cache *cache, struct broadcast *broadcast, struct cache_op op) {
    struct device *device = broadcast->device;
    struct store *store = &cache->store;
    switch (op.kind) {
    case CACHE_SAVE:
        device->ops->copy(device, slot_at(cache, cache->slot_count + op.to),
                          slot_at(cache, op.from), cache->slot_bytes);
        break;
    case CACHE_RESTORE:
        device->ops->copy(device, slot_at(cache, op.to),
                          slot_at(cache, cache->slot_count + op.from), cache->slot_bytes);
        break;
    case CACHE_COPY_PAGE:
        store_copy_page(store, device, op.from, op.to);
        break;
    case CACHE_GATHER:
        transfer_point(cache, broadcast, op.from, op.to, true);
        break;
    case CACHE_SCATTER:
        transfer_point(cache, broadcast, op.to, op.from, false);
        break;
    case CACHE_SEND_PAGE:
    case CACHE_SHARE_PAGE:
        send_item(store, broadcast, op, store->tokens, sizeof *store->tokens, true);
        for (size_t i = 0; i < store->layout.array_count; i++)
            send_item(store, broadcast, op, store->arrays[i], store->layout.page_bytes[i], false);
        break;
    case CACHE_SEND_POINT:
    case CACHE_SHARE_POINT:
        send_item(store, broadcast, op, store->marks, sizeof *store->marks, true);
        send_item(store, broadcast, op, store->point_memory, store->layout.point_bytes, false);
        break;
    }
}
