#include "worker/parallel/broadcast.h"

static size_t load_limit(const struct pass *pass) {
    return pass->scratch->gather_capacity / pass->share->assignment.ranks / 16 * 16;
}

/* `assemble` of a single part is a copy that adds to the digest. */
static void unpack(struct pass *pass, const struct parcel *parcel, void *staged) {
    struct device *device = pass->device;
    bool wanted = parcel->to != NULL;
    RUN(pass, assemble, .parts = {staged}, .bounds = {0, (uint32_t)parcel->bytes}, .ranks = 1,
        .rows = 1, .whole = wanted && !parcel->on_host ? parcel->to : staged,
        .key = scramble(++pass->gathers), .digest = pass->step->device.digest);
    if (wanted && parcel->on_host && !failed(pass->status = await_device(pass->transport, device)))
        device->ops->download(device, parcel->to, staged, parcel->bytes);
}

static void exchange(const struct courier *courier) {
    struct pass *pass = courier->pass;
    struct device *device = pass->device;
    const struct parcel *end = courier->parcels + courier->count;
    size_t stride = 0, unpacked[MAX_RANKS] = {0};
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        stride = courier->loads[rank] > stride ? courier->loads[rank] : stride;
    char *staging = pass->scratch->gather_staging;
    char *mine = staging + pass->share->assignment.rank * stride;
    if (failed(pass->status = await_device(pass->transport, device)))
        return;
    for (const struct parcel *parcel = courier->parcels; parcel < end; parcel++) {
        if (parcel->sender != pass->share->assignment.rank)
            continue;
        (parcel->on_host ? device->ops->upload : device->ops->copy)(device, mine, parcel->from,
                                                                    parcel->bytes);
        mine += parcel->bytes;
    }
    pass->status = pass->transport->all_gather(pass->transport, staging, stride, courier->loads);
    for (const struct parcel *parcel = courier->parcels; parcel < end && !failed(pass->status);
         parcel++) {
        unpack(pass, parcel, staging + parcel->sender * stride + unpacked[parcel->sender]);
        unpacked[parcel->sender] += parcel->bytes;
    }
}

void courier_flush(struct courier *courier) {
    if (courier->count > 0 && !failed(courier->pass->status))
        exchange(courier);
    courier->count = 0;
    memset(courier->loads, 0, sizeof courier->loads);
}

void courier_send(struct courier *courier, struct parcel parcel) {
    struct pass *pass = courier->pass;
    if (pass->share->assignment.ranks == 1) {
        if (parcel.to && parcel.to != parcel.from)
            pass->device->ops->copy(pass->device, parcel.to, parcel.from, parcel.bytes);
        return;
    }
    while (parcel.bytes > 0) {
        if (courier->count == COURIER_PARCELS || courier->loads[parcel.sender] == load_limit(pass))
            courier_flush(courier);
        size_t room = load_limit(pass) - courier->loads[parcel.sender];
        struct parcel *piece = &courier->parcels[courier->count++];
        *piece = parcel;
        piece->bytes = parcel.bytes < room ? parcel.bytes : room;
        courier->loads[parcel.sender] += piece->bytes;
        parcel.from = (const char *)parcel.from + piece->bytes;
        parcel.to = parcel.to ? (char *)parcel.to + piece->bytes : NULL;
        parcel.bytes -= piece->bytes;
    }
}
