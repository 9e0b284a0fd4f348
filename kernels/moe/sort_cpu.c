#include "kernels/device/device.h"

static int32_t expert_of(struct device *device, const struct sort_args *args, int32_t pick) {
    int32_t id = args->expert_ids[pick];
    if (id >= 0 && id < args->experts)
        return id;
    *device->fault = FAULT_EXPERT_ID;
    return 0;
}

void sort_cpu(struct device *device, const struct sort_args *args) {
    int32_t counts[MAX_EXPERTS] = {0}, next[MAX_EXPERTS] = {0};
    for (int32_t pick = 0; pick < args->picks; pick++)
        counts[expert_of(device, args, pick)]++;

    int32_t tile_rows = args->tile_rows;
    struct expert_tile *tile = args->tiles;
    memset(tile, 0, expert_tile_count(args->picks, args->experts, tile_rows) * sizeof *tile);
    for (int32_t expert = 0, first = 0; expert < args->experts; first += counts[expert++]) {
        next[expert] = first;
        int32_t rows = even_tile_rows(counts[expert], tile_rows);
        for (int32_t done = 0; done < counts[expert]; done += rows)
            *tile++ =
                (struct expert_tile){expert, first + done, min_i32(rows, counts[expert] - done)};
    }
    for (int32_t pick = 0; pick < args->picks; pick++) {
        args->places[pick] = next[expert_of(device, args, pick)]++;
        args->order[args->places[pick]] = pick;
    }
}
