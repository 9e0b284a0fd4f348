#include "worker/runner/graphs.h"

struct pass_shape trunk_shape(const struct step *step) {
    struct pass_shape shape = {.rows = step->batch.rows, .expert_form = step->expert_form};
    if (step->selects) {
        shape.score_stride = step->score_stride;
        shape.index_split = step->index_split;
    }
    return shape;
}

struct pass_shape drafts_shape(const struct step *step) {
    struct pass_shape shape = trunk_shape(step->levels);
    shape.levels = step->level_count;
    return shape;
}

static void forget(struct pass_graph *entry, struct device *device) {
    if (entry->graph)
        device->ops->release_graph(device, entry->graph);
    *entry = (struct pass_graph){0};
}

struct pass_graph *graphs_find(struct graphs *graphs, struct device *device,
                               struct pass_shape shape) {
    struct pass_graph *entry = graphs->entries, *oldest = entry, *end = entry + MAX_GRAPHS;
    for (; entry < end && memcmp(&entry->shape, &shape, sizeof shape) != 0; entry++)
        oldest = entry->last_use < oldest->last_use ? entry : oldest;
    if (entry == end) {
        forget(entry = oldest, device);
        entry->shape = shape;
    }
    entry->uses++;
    entry->last_use = ++graphs->clock;
    return entry;
}

void graphs_release(struct graphs *graphs, struct device *device) {
    for (int32_t i = 0; i < MAX_GRAPHS; i++)
        forget(&graphs->entries[i], device);
}
