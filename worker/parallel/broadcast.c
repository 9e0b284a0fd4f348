#include "worker/parallel/broadcast.h"

static size_t load_limit(const struct pass *pass) {
    return pass->scratch->gather_capacity / pass->sharding->assignment.ranks / 16 * 16;
}

/* `assemble` of a single part is a copy that adds to the digest. */
static void unpack(struct pass *pass, const struct broadcast_range *range, void *staged) {
    struct device *device = pass->device;
    bool wanted = range->to != NULL;
    struct gathered input = {{staged},
                             {0, (uint32_t)range->bytes},
                             .ranks = 1,
                             .number = ++pass->gathers,
                             .digest = pass->step->device.digest};
    RUN(pass, assemble, {{input, range->on_host ? NULL : range->to, 1}});
    if (wanted && range->on_host && !failed(pass->status = await_device(pass->transport, device)))
        device->ops->download(device, range->to, staged, range->bytes);
}

static void exchange(const struct broadcast *broadcast) {
    struct pass *pass = broadcast->pass;
    struct device *device = pass->device;
    const struct broadcast_range *end = broadcast->ranges + broadcast->count;
    size_t stride = 0, unpacked[MAX_RANKS] = {0};
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        stride = broadcast->loads[rank] > stride ? broadcast->loads[rank] : stride;
    char *staging = pass->scratch->gather_staging;
    char *mine = staging + pass->sharding->assignment.rank * stride;
    if (failed(pass->status = await_device(pass->transport, device)))
        return;
    for (const struct broadcast_range *range = broadcast->ranges; range < end; range++) {
        if (range->sender != pass->sharding->assignment.rank)
            continue;
        (range->on_host ? device->ops->upload : device->ops->copy)(device, mine, range->from,
                                                                   range->bytes);
        mine += range->bytes;
    }
    pass->status = pass->transport->all_gather(pass->transport, staging, stride, broadcast->loads);
    for (const struct broadcast_range *range = broadcast->ranges;
         range < end && !failed(pass->status); range++) {
        unpack(pass, range, staging + range->sender * stride + unpacked[range->sender]);
        unpacked[range->sender] += range->bytes;
    }
}

void broadcast_flush(struct broadcast *broadcast) {
    if (broadcast->count > 0 && !failed(broadcast->pass->status))
        exchange(broadcast);
    broadcast->count = 0;
    memset(broadcast->loads, 0, sizeof broadcast->loads);
}

void broadcast_send(struct broadcast *broadcast, struct broadcast_range range) {
    struct pass *pass = broadcast->pass;
    if (pass->sharding->assignment.ranks == 1) {
        if (range.to && range.to != range.from)
            pass->device->ops->copy(pass->device, range.to, range.from, range.bytes);
        return;
    }
    while (range.bytes > 0) {
        if (broadcast->count == MAX_BROADCAST_RANGES ||
            broadcast->loads[range.sender] == load_limit(pass))
            broadcast_flush(broadcast);
        size_t room = load_limit(pass) - broadcast->loads[range.sender];
        struct broadcast_range *piece = &broadcast->ranges[broadcast->count++];
        *piece = range;
        piece->bytes = range.bytes < room ? range.bytes : room;
        broadcast->loads[range.sender] += piece->bytes;
        range.from = (const char *)range.from + piece->bytes;
        range.to = range.to ? (char *)range.to + piece->bytes : NULL;
        range.bytes -= piece->bytes;
    }
}
