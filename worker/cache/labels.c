#include "worker/cache/labels.h"

#include <xxhash.h>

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

uint64_t labels_tokens(const struct labels *labels) {
    uint64_t tokens = 0;
    for (int32_t point = 0; point < MAX_POINTS; point++)
        if (labels->of_point[point].pages != NULL)
            tokens += summary_length(&labels->of_point[point].summary);
    return tokens;
}

uint64_t labels_digest(const struct labels *labels) {
    uint64_t digest = 0;
    for (int32_t point = 0; point < MAX_POINTS; point++) {
        const struct point_label *label = &labels->of_point[point];
        if (label->pages == NULL)
            continue;
        struct cache_key key = summary_key(&label->summary);
        digest = XXH64(&key, sizeof key, digest + point);
        digest = XXH64(label->pages, label->page_count * sizeof *label->pages, digest);
    }
    return digest;
}

int32_t *labels_pages(const struct labels *labels, const struct store *store, int32_t *count) {
    bool *is_labelled = allocate(store->pages, sizeof *is_labelled);
    for (int32_t point = 0; point < MAX_POINTS; point++)
        for (int32_t i = 0; i < labels->of_point[point].page_count; i++)
            is_labelled[labels->of_point[point].pages[i]] = true;
    int32_t *pages = allocate(store->pages, sizeof *pages);
    *count = 0;
    for (int32_t page = 0; page < store->pages; page++)
        if (is_labelled[page])
            pages[(*count)++] = page;
    free(is_labelled);
    return pages;
}
