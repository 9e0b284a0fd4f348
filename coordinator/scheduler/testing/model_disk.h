/* A disk for the model worker. It writes a labelled point as late as a real one may, and reads an
 * entry as early, so a point or page that the scheduler reuses too soon changes a reply. */
#ifndef COORDINATOR_SCHEDULER_TESTING_MODEL_DISK_H
#define COORDINATOR_SCHEDULER_TESTING_MODEL_DISK_H

#include "coordinator/scheduler/scheduler.h"
#include "coordinator/scheduler/testing/model_worker.h"

enum { MODEL_DISK_ENTRIES = 24 };

struct model_label {
    struct point_label label; /* with no pages if there is none */
    int32_t pages[MODEL_CONTEXT / PAGE_TOKENS];
};

struct model_disk_entry {
    struct prefix_summary summary; /* with no tail if there is none */
    struct model_slot state;
    struct model_row rows[MODEL_CONTEXT / PAGE_TOKENS][PAGE_TOKENS];
};

/* The disk starts zeroed, and is rank 0's. */
struct model_disk {
    struct disk_catalog catalog;
    struct model_label labels[MODEL_POINTS];
    struct model_disk_entry entries[MODEL_DISK_ENTRIES]; /* The oldest is overwritten. */
    int32_t writes;
    enum fetch_outcome outcome; /* that the scheduler has yet to hear */
};

/* Takes the scheduler's orders. With several ranks, the reader is the worker's donor. */
void model_disk_obey(struct model_disk *disk, struct model_worker *worker,
                     struct scheduler *scheduler, bool plan_follows, int32_t ranks);

/* Tells the scheduler how the fetch ended. Returns false if there is none. */
bool model_disk_report(struct model_disk *disk, struct scheduler *scheduler);

/* Ends an epoch: writes every labelled point, and drops the labels and any fetch. */
void model_disk_flush(struct model_disk *disk, const struct model_worker *worker);

#endif
