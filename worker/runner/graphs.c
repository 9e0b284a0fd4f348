#include "worker/runner/graphs.h"

static struct window_shape shape_of(const struct step *step) {
    struct window_shape shape = {step->batch.span_count,
                                 step->batch.rows,
                                 step->outputs,
                                 step->selects,
                                 step->selects ? step->score_stride : 0,
                                 step->index_split,
                                 step->expert_form,
                                 {0}};
    if (step->index_split == INDEX_SPLIT_ROWS)
        memcpy(shape.row_bounds, step->row_bounds, sizeof shape.row_bounds);
    return shape;
}

static void forget(struct window_graph *entry, struct device *device) {
    if (entry->graph)
        device->ops->release_graph(device, entry->graph);
    *entry = (struct window_graph){0};
}

/* The shape's own entry, or else the one that has gone unused for longest, emptied. */
static struct window_graph *entry_for(struct graphs *graphs, struct device *device,
                                      struct window_shape shape) {
    struct window_graph *oldest = graphs->entries;
    for (struct window_graph *entry = oldest; entry < graphs->entries + MAX_GRAPHS; entry++) {
        if (memcmp(&entry->shape, &shape, sizeof shape) == 0)
            return entry;
        oldest = entry->last_use < oldest->last_use ? entry : oldest;
    }
    forget(oldest, device);
    oldest->shape = shape;
    return oldest;
}

static void record(struct window_graph *entry, struct pass *pass, void (*issue)(struct pass *)) {
    int32_t before = pass->exchanges;
    if (failed(pass->status = check_wanted(pass->transport)))
        return;
    pass->device->ops->begin_graph(pass->device);
    issue(pass);
    entry->graph = pass->device->ops->end_graph(pass->device);
    entry->exchanges = pass->exchanges - before;
}

void issue_or_replay(struct graphs *graphs, struct pass *pass, void (*issue)(struct pass *)) {
    struct device *device = pass->device;
    if (!device->ops->begin_graph || device->recording || !is_decode_step(pass)) {
        issue(pass);
        return;
    }
    /* The first window of a shape lets NCCL connect, which it should not do while recording. */
    struct window_graph *entry = entry_for(graphs, device, shape_of(pass->step));
    if (entry->last_use > 0 && !entry->graph)
        record(entry, pass, issue);
    entry->last_use = ++graphs->uses;
    if (failed(pass->status))
        return;
    if (!entry->graph) {
        issue(pass);
        return;
    }
    device->ops->replay_graph(device, entry->graph);
    if (pass->transport->replayed)
        pass->transport->replayed(pass->transport, entry->exchanges);
}

void graphs_release(struct graphs *graphs, struct device *device) {
    for (int32_t i = 0; i < MAX_GRAPHS; i++)
        forget(&graphs->entries[i], device);
}
