/* The labels that the coordinator has put on this rank's recovery points. */
#ifndef WORKER_CACHE_LABELS_H
#define WORKER_CACHE_LABELS_H

#include "proto/messages/cache.h"
#include "worker/cache/store.h"

/* The struct starts zeroed. A point without a label has no pages. */
struct labels {
    struct point_label of_point[MAX_POINTS];
};

/* Checks that the label names a point and pages that the store has. */
struct status label_check(const struct point_label *label, const struct store *store);

/* Keeps a copy of the label, whose point must have none, and returns it. */
const struct point_label *labels_add(struct labels *labels, const struct point_label *label);
void labels_remove(struct labels *labels, int32_t point);
void labels_clear(struct labels *labels);

uint64_t labels_tokens(const struct labels *labels);

/* Covers the content and the place of every labelled point and page. */
uint64_t labels_digest(const struct labels *labels);

/* Returns the labelled pages in order, each once. The caller frees them. */
int32_t *labels_pages(const struct labels *labels, const struct store *store, int32_t *count);

#endif
