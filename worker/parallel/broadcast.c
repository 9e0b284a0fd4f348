#include "worker/parallel/broadcast.h"

/* Assembling a single shard is a copy that adds to the digest. */
static struct status unpack(struct broadcast *self, const struct broadcast_range *range,
                            void *staged) {
    struct device *device = self->device;
    struct gathered input = {{staged},
                             {0, (uint32_t)range->bytes},
                             1,
                             .number = -++self->arrived,
                             .digest = self->digest};
    device->ops->assemble(device,
                          &(struct assemble_args){input, range->on_host ? NULL : range->to, 1});
    if (range->to && range->on_host) {
        TRY(await_device(self->transport, device));
        device->ops->download(device, range->to, staged, range->bytes);
    }
    return status_ok();
}

static struct status exchange(struct broadcast *self) {
    struct device *device = self->device;
    struct transport *transport = self->transport;
    const struct broadcast_range *end = self->ranges + self->count;
    size_t stride = 0, unpacked[MAX_RANKS] = {0};
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        stride = self->loads[rank] > stride ? self->loads[rank] : stride;
    char *mine = self->staging + transport->rank * stride;
    TRY(await_device(transport, device));
    for (const struct broadcast_range *range = self->ranges; range < end; range++) {
        if (range->sender != transport->rank)
            continue;
        (range->on_host ? device->ops->upload : device->ops->copy)(device, mine, range->from,
                                                                   range->bytes);
        mine += range->bytes;
    }
    TRY(transport->all_gather(transport, self->staging, stride, self->loads));
    for (const struct broadcast_range *range = self->ranges; range < end; range++) {
        TRY(unpack(self, range, self->staging + range->sender * stride + unpacked[range->sender]));
        unpacked[range->sender] += range->bytes;
    }
    return status_ok();
}

void broadcast_flush(struct broadcast *self) {
    if (self->count > 0 && !failed(self->status))
        self->status = exchange(self);
    self->count = 0;
    memset(self->loads, 0, sizeof self->loads);
}

void broadcast_send(struct broadcast *self, struct broadcast_range range) {
    if (self->transport->ranks == 1) {
        if (range.to && range.to != range.from)
            self->device->ops->copy(self->device, range.to, range.from, range.bytes);
        return;
    }
    size_t load_limit = self->staging_bytes / self->transport->ranks / 16 * 16;
    while (range.bytes > 0) {
        if (self->count == MAX_BROADCAST_RANGES || self->loads[range.sender] == load_limit)
            broadcast_flush(self);
        size_t room = load_limit - self->loads[range.sender];
        struct broadcast_range *piece = &self->ranges[self->count++];
        *piece = range;
        piece->bytes = range.bytes < room ? range.bytes : room;
        self->loads[range.sender] += piece->bytes;
        range.from = (const char *)range.from + piece->bytes;
        range.to = range.to ? (char *)range.to + piece->bytes : NULL;
        range.bytes -= piece->bytes;
    }
}
