#include "coordinator/scheduler/testing/model_disk.h"

#include "base/testing.h"

static struct model_disk_entry *find(struct model_disk *disk,
                                     const struct prefix_summary *summary) {
    for (int32_t i = 0; i < MODEL_DISK_ENTRIES; i++)
        if (same_key(summary_key(&disk->entries[i].summary), summary_key(summary)))
            return &disk->entries[i];
    return NULL;
}

static void tell(struct model_disk *disk, struct prefix_summary summary, bool is_present) {
    struct disk_change change = {summary, is_present};
    disk_catalog_note(&disk->catalog, 0,
                      &(struct cache_news){.change_count = 1, .changes = &change});
}

static void write_and_forget(struct model_disk *disk, const struct model_worker *worker,
                             int32_t point) {
    struct point_label label = disk->labels[point].label;
    disk->labels[point].label.page_count = 0;
    if (label.page_count == 0 || find(disk, &label.summary) != NULL)
        return;
    struct model_disk_entry *entry = &disk->entries[disk->writes++ % MODEL_DISK_ENTRIES];
    if (entry->summary.tail_count > 0)
        tell(disk, entry->summary, false);
    entry->summary = label.summary;
    entry->state = worker->store.points[point];
    for (int32_t i = 0; i < label.page_count; i++)
        memcpy(entry->rows[i], worker->store.cache[label.pages[i]], sizeof *entry->rows);
    tell(disk, label.summary, true);
}

/* One fetch in five fails, and leaves rubbish. */
static void fetch(struct model_disk *disk, struct model_worker *worker, const struct fetch *order,
                  struct model_store *store) {
    const struct point_label *label = &order->label;
    const struct model_disk_entry *entry = find(disk, &label->summary);
    for (int32_t i = order->first_page; i < label->page_count; i++)
        memset(worker->store.cache[label->pages[i]], 0xFF, sizeof *store->cache);
    memset(&worker->store.points[label->point], 0xFF, sizeof *store->points);
    disk->outcome = entry != NULL && random_below(&worker->seed, 5) > 0 ? FETCH_DONE : FETCH_FAILED;
    if (disk->outcome == FETCH_FAILED)
        return;
    for (int32_t i = order->first_page; i < label->page_count; i++)
        memcpy(store->cache[label->pages[i]], entry->rows[i], sizeof *store->cache);
    store->points[label->point] = entry->state;
}

void model_disk_obey(struct model_disk *disk, struct model_worker *worker,
                     struct scheduler *scheduler, bool plan_follows, int32_t ranks) {
    for (struct cache_orders orders; scheduler_orders(scheduler, plan_follows, &orders);) {
        for (int32_t i = 0; i < orders.forgotten_count; i++)
            write_and_forget(disk, worker, orders.forgotten[i]);
        for (const struct point_label *label = orders.labels;
             label < orders.labels + orders.label_count; label++) {
            struct model_label *own = &disk->labels[label->point];
            assert_int_equal(own->label.page_count, 0);
            own->label = *label;
            own->label.pages =
                memcpy(own->pages, label->pages, (size_t)label->page_count * sizeof *label->pages);
        }
        if (orders.fetch_count > 0)
            fetch(disk, worker, orders.fetches, ranks > 1 ? &worker->donor : &worker->store);
    }
}

bool model_disk_report(struct model_disk *disk, struct scheduler *scheduler) {
    if (disk->outcome == FETCH_NO_NEWS)
        return false;
    scheduler_note_fetch(scheduler, 0, disk->outcome == FETCH_DONE);
    disk->outcome = FETCH_NO_NEWS;
    return true;
}

void model_disk_flush(struct model_disk *disk, const struct model_worker *worker) {
    for (int32_t point = 0; point < MODEL_POINTS; point++)
        write_and_forget(disk, worker, point);
    disk->outcome = FETCH_NO_NEWS;
}
