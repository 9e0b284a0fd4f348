#include "worker/runner/graphs.h"

static struct step_shape shape_of(const struct step *step) {
    struct step_shape shape = {.spans = step->batch.span_count,
                               .rows = step->batch.rows,
                               .outputs = step->outputs,
                               .selects = step->selects,
                               .score_stride = step->selects ? step->score_stride : 0,
                               .index_split = step->index_split,
                               .expert_form = step->expert_form};
    if (step->index_split == INDEX_SPLIT_ROWS)
        memcpy(shape.row_bounds, step->row_bounds, sizeof shape.row_bounds);
    return shape;
}

static void forget(struct step_graph *entry, struct device *device) {
    if (entry->graph)
        device->ops->release_graph(device, entry->graph);
    *entry = (struct step_graph){0};
}

struct step_graph *graphs_find(struct graphs *graphs, struct device *device,
                               const struct step *step) {
    struct step_shape shape = shape_of(step);
    struct step_graph *entry = graphs->entries, *oldest = entry, *end = entry + MAX_GRAPHS;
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
