#include "worker/cache/labels.h"

#include "base/alloc.h"

struct status label_check(const struct point_label *label, const struct store *store) {
    bool fits = label->point < store->points;
    for (int32_t i = 0; i < label->page_count; i++)
        fits &= label->pages[i] < store->pages;
    if (!fits)
        return status_error(STATUS_INVALID,
                            "the label of point %d goes beyond the %d points and %d pages",
                            label->point, store->points, store->pages);
    return status_ok();
}

const struct point_label *labels_add(struct labels *labels, const struct point_label *label) {
    struct point_label *own = &labels->of_point[label->point];
    INVARIANT(own->pages == NULL);
    *own = *label;
    own->pages = duplicate(label->pages, label->page_count, sizeof *label->pages);
    return own;
}

void labels_remove(struct labels *labels, int32_t point) {
    free(labels->of_point[point].pages);
    labels->of_point[point] = (struct point_label){0};
}

void labels_clear(struct labels *labels) {
    for (int32_t point = 0; point < MAX_POINTS; point++)
        labels_remove(labels, point);
}
