#include "worker/cache/disk/tier.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "worker/cache/disk/jobs.h"
#include "worker/cache/disk/pieces.h"

enum {
    JOBS = 16,
    THREADS = 8,
    CHANGES_A_MESSAGE = 4096,
};

/* The entry that is being written, if `label` is not NULL. Its pieces go first, and then its file.
 */
struct writing {
    const struct point_label *label;
    struct stored_entry *stored;
    int32_t next_piece;
};

struct fetching {
    bool is_wanted, has_begun;
    struct point_label label; /* whose pages are its own */
    const struct stored_entry *stored;
    int32_t next_piece;
};

struct disk_tier {
    struct device *device;
    const char *path;
    struct cache *cache; /* NULL while detached */
    uint64_t limit_bytes;
    int folder;
    struct disk_index index;
    bool needs_scan;
    int last_error; /* of a write */
    bool has_fault;
    struct fault fault;

    void *memory;
    struct thread_pool *pool;
    struct job jobs[JOBS];

    const struct point_label *queue[MAX_POINTS]; /* oldest first, without the one being written */
    int32_t queued;
    struct writing writing;
    struct fetching fetching;
    struct cache_news news; /* untold, but for the changes, which the index has */
    size_t changes_told;
    struct disk_levels levels_told;
};

static int64_t calendar_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void run_job(void *context, int32_t slot) {
    job_run(&((struct disk_tier *)context)->jobs[slot]);
}

struct status disk_tier_open(struct disk_tier **opened, struct device *device,
                             const struct cache *cache, const char *path, uint64_t identity) {
    struct disk_tier *tier = allocate(1, sizeof *tier);
    *tier = (struct disk_tier){
        .device = device, .path = path, .folder = NO_FOLDER, .index.identity = identity};
    size_t capacity = MAX(cache_file_bytes(largest_piece_bytes(cache)), MAX_ENTRY_FILE_BYTES);
    struct status status = thread_pool_open(&tier->pool, THREADS, JOBS, run_job, tier);
    if (!failed(status))
        status =
            device->ops->allocate_host(device, JOBS * capacity + FILE_BLOCK_BYTES, &tier->memory);
    if (failed(status)) {
        disk_tier_close(tier);
        return status;
    }
    *opened = tier;
    char *first = (char *)tier->memory + -(uintptr_t)tier->memory % FILE_BLOCK_BYTES;
    for (int32_t slot = 0; slot < JOBS; slot++)
        tier->jobs[slot].image = (struct file_image){first + slot * capacity, capacity, 0};
    return status_ok();
}

static int32_t open_jobs(const struct disk_tier *tier) {
    return thread_pool_pending(tier->pool);
}

static void meet_fault(struct disk_tier *tier, struct job *job) {
    if (!tier->has_fault ||
        job->kind != (tier->fault.kind == FAULT_DISK_FULL ? JOB_WRITE : JOB_READ))
        return;
    job->fault = tier->fault.kind;
    job->is_struck = tier->fault.skips-- == 0;
    tier->has_fault = !job->is_struck;
}

/* The caller fills in the rest, and then submits the job. */
static struct job *new_job(struct disk_tier *tier, enum job_kind kind) {
    struct job *job = &tier->jobs[thread_pool_next(tier->pool)];
    *job = (struct job){kind, tier->folder, .image = job->image, .submitted_ms = monotonic_ms()};
    meet_fault(tier, job);
    return job;
}

static struct cache_file file_of(const struct disk_tier *tier, enum cache_file_kind kind,
                                 struct cache_key key) {
    return (struct cache_file){tier->index.identity, key, kind};
}

static void shrink(struct disk_tier *tier, uint64_t limit_bytes) {
    double state_tokens = (double)tier->cache->store_layout.point_bytes * PAGE_TOKENS /
                          (double)MAX(tier->cache->page_bytes, 1);
    disk_index_shrink(&tier->index, limit_bytes, state_tokens, calendar_ms());
}

static void tell_all_anew(struct disk_tier *tier) {
    disk_index_list_all(&tier->index);
    tier->changes_told = 0;
    tier->news.starts_afresh = true;
}

/* Scanning and tidying. */

static void begin_scan(struct disk_tier *tier) {
    struct job *job = new_job(tier, JOB_SCAN);
    job->path = tier->path;
    job->index.identity = tier->index.identity;
    tier->folder = NO_FOLDER;
    tier->needs_scan = false;
    disk_index_free(&tier->index);
    tell_all_anew(tier);
    thread_pool_submit(tier->pool);
}

static void end_scan(struct disk_tier *tier, const struct job *job) {
    if (job->error != 0)
        log_line("the disk cache is off: cannot use %s/" CACHE_FOLDER ": %s", tier->path,
                 strerror(job->error));
    disk_index_free(&tier->index);
    tier->index = job->index;
    tier->folder = job->folder;
    tier->news.counts.damaged += job->counts.damaged;
    tier->news.counts.foreign += job->counts.foreign;
    if (tier->cache != NULL)
        shrink(tier, tier->limit_bytes);
    tell_all_anew(tier);
}

static bool needs_tidying(const struct disk_tier *tier) {
    return tier->index.doomed.length > 0 || tier->index.touched.length > 0;
}

static void begin_tidying(struct disk_tier *tier) {
    struct job *job = new_job(tier, JOB_TIDY);
    job->doomed = tier->index.doomed;
    job->touched = tier->index.touched;
    tier->index.doomed = tier->index.touched = (struct buffer){0};
    thread_pool_submit(tier->pool);
}

/* `lockstep cache clear` removes the folder itself, which is how a running worker hears of it. */
static bool was_cleared(const struct disk_tier *tier) {
    struct stat info;
    return tier->folder != NO_FOLDER && fstat(tier->folder, &info) == 0 && info.st_nlink == 0;
}

/* Writing. */

static void drop_writing(struct disk_tier *tier) {
    if (tier->writing.stored != NULL)
        disk_index_release(&tier->index, tier->writing.stored);
    free(tier->writing.stored);
    tier->writing = (struct writing){0};
}

static void postpone_writing(struct disk_tier *tier) {
    if (tier->writing.label == NULL)
        return;
    for (int32_t i = tier->queued++; i > 0; i--)
        tier->queue[i] = tier->queue[i - 1];
    tier->queue[0] = tier->writing.label;
    drop_writing(tier);
}

static void unqueue(struct disk_tier *tier, int32_t point) {
    int32_t kept = 0;
    for (int32_t i = 0; i < tier->queued; i++)
        if (tier->queue[i]->point != point)
            tier->queue[kept++] = tier->queue[i];
    tier->queued = kept;
}

/* After the disk was found full, a new entry takes the room of old ones instead of more. */
static bool make_room(struct disk_tier *tier) {
    const struct writing *writing = &tier->writing;
    uint64_t all_bytes = cache_file_bytes(stored_entry_bytes(writing->stored->piece_count));
    uint64_t new_bytes = all_bytes, limit_bytes = tier->limit_bytes;
    for (int32_t piece = 0; piece < writing->stored->piece_count; piece++) {
        uint64_t bytes = cache_file_bytes(piece_bytes(tier->cache, writing->label, piece));
        all_bytes += bytes;
        if (disk_index_piece_bytes(&tier->index, writing->stored->pieces[piece]) == 0)
            new_bytes += bytes;
    }
    if (all_bytes > limit_bytes)
        return false;
    if ((tier->last_error == ENOSPC || tier->last_error == EDQUOT) &&
        tier->index.bytes >= all_bytes)
        limit_bytes = MIN(limit_bytes, tier->index.bytes);
    shrink(tier, limit_bytes - new_bytes);
    return true;
}

static void begin_writing(struct disk_tier *tier) {
    const struct point_label *label = tier->queue[0];
    unqueue(tier, label->point);
    if (tier->folder == NO_FOLDER)
        return;
    struct disk_entry *known = key_table_find(&tier->index.entries, summary_key(&label->summary));
    if (known != NULL) {
        disk_index_touch(&tier->index, known, calendar_ms());
        return;
    }
    struct cache_key *keys = label_block_keys(&tier->cache->store, label);
    if (keys != NULL) {
        tier->writing = (struct writing){label, describe_entry(tier->cache, label, keys), 0};
        disk_index_hold(&tier->index, tier->writing.stored);
        disk_index_note_ancestors(&tier->index, &label->summary, keys, calendar_ms());
    }
    if (keys == NULL || !make_room(tier)) {
        tier->news.counts.failed_writes++;
        drop_writing(tier);
    }
    free(keys);
}

static void write_piece(struct disk_tier *tier, int32_t piece) {
    struct job *job = new_job(tier, JOB_WRITE);
    job->file = file_of(tier, FILE_PIECE, tier->writing.stored->pieces[piece]);
    job->image.payload_bytes = piece_bytes(tier->cache, tier->writing.label, piece);
    piece_download(tier->cache, tier->device, tier->writing.label, piece,
                   image_payload(&job->image));
    /* A device that has failed says so again in the next step. */
    if (failed(device_finish(tier->device)))
        drop_writing(tier);
    else
        thread_pool_submit(tier->pool);
}

static void write_entry_file(struct disk_tier *tier) {
    const struct stored_entry *stored = tier->writing.stored;
    struct job *job = new_job(tier, JOB_WRITE);
    job->file = file_of(tier, FILE_ENTRY, summary_key(&stored->summary));
    job->image.payload_bytes = stored_entry_bytes(stored->piece_count);
    memcpy(image_payload(&job->image), stored, job->image.payload_bytes);
    drop_writing(tier);
    thread_pool_submit(tier->pool);
}

static bool go_on_writing(struct disk_tier *tier) {
    struct writing *writing = &tier->writing;
    while (writing->next_piece < writing->stored->piece_count &&
           disk_index_piece_bytes(&tier->index, writing->stored->pieces[writing->next_piece]) > 0)
        writing->next_piece++;
    bool has_piece = writing->next_piece < writing->stored->piece_count;
    if (open_jobs(tier) > (has_piece ? JOBS - 1 : 0))
        return false;
    if (has_piece)
        write_piece(tier, writing->next_piece++);
    else
        write_entry_file(tier);
    return true;
}

/* Nothing is evicted while a job is open, so an entry still has its pieces when its file is done.
 */
static void end_write(struct disk_tier *tier, const struct job *job) {
    uint64_t bytes = cache_file_bytes(job->image.payload_bytes);
    if (job->error != 0) {
        if (job->error != tier->last_error)
            log_line("cannot write to the disk cache in %s: %s", tier->path, strerror(job->error));
        tier->last_error = job->error;
        tier->news.counts.failed_writes +=
            tier->writing.label != NULL || job->file.kind == FILE_ENTRY;
        drop_writing(tier);
        return;
    }
    tier->news.counts.written_bytes += bytes;
    if (job->file.kind == FILE_PIECE) {
        disk_index_add_piece(&tier->index, job->file.key, bytes);
        return;
    }
    struct stored_entry *stored =
        duplicate(image_payload(&job->image), 1, job->image.payload_bytes);
    disk_index_hold(&tier->index, stored);
    disk_index_add_entry(&tier->index, stored, calendar_ms());
    tier->last_error = 0;
}

/* Fetching. */

static void end_fetch(struct disk_tier *tier, enum fetch_outcome outcome) {
    free(tier->fetching.label.pages);
    tier->fetching = (struct fetching){0};
    tier->news.fetch = outcome;
}

static void begin_fetch(struct disk_tier *tier) {
    struct fetching *fetching = &tier->fetching;
    struct disk_entry *entry =
        key_table_find(&tier->index.entries, summary_key(&fetching->label.summary));
    if (entry == NULL || entry->stored->piece_count != piece_count(tier->cache, &fetching->label)) {
        end_fetch(tier, FETCH_FAILED);
        return;
    }
    fetching->has_begun = true;
    fetching->stored = entry->stored;
    disk_index_touch(&tier->index, entry, calendar_ms());
}

static bool go_on_fetching(struct disk_tier *tier) {
    struct fetching *fetching = &tier->fetching;
    bool has_piece = fetching->next_piece < fetching->stored->piece_count;
    if (open_jobs(tier) > (has_piece ? JOBS - 1 : 0))
        return false;
    if (has_piece) {
        struct job *job = new_job(tier, JOB_READ);
        job->piece = fetching->next_piece++;
        job->file = file_of(tier, FILE_PIECE, fetching->stored->pieces[job->piece]);
        thread_pool_submit(tier->pool);
        return true;
    }
    const struct prefix_summary *summary = &fetching->label.summary;
    tier->cache->store.marks[fetching->label.point] =
        (struct state_marks){summary_length(summary), summary->state_position};
    end_fetch(tier, FETCH_DONE);
    return true;
}

/* A missing file means that somebody has been at the folder, so all of it is looked at again. */
static void reject_piece(struct disk_tier *tier, const struct job *job) {
    log_line("%s/" CACHE_FOLDER "/%s is %s, so its tokens are read again", tier->path,
             cache_file_name(job->file).text, job->verdict == FILE_MISSING ? "missing" : "damaged");
    end_fetch(tier, FETCH_FAILED);
    tier->news.counts.foreign += job->verdict == FILE_FOREIGN;
    tier->news.counts.damaged += job->verdict != FILE_FOREIGN;
    tier->needs_scan |= job->verdict == FILE_MISSING;
    disk_index_discard_piece(&tier->index, job->file.key);
}

static void end_read(struct disk_tier *tier, const struct job *job) {
    const struct point_label *label = &tier->fetching.label;
    if (!tier->fetching.has_begun)
        return;
    if (job->verdict != FILE_SOUND ||
        job->image.payload_bytes != piece_bytes(tier->cache, label, job->piece)) {
        reject_piece(tier, job);
        return;
    }
    tier->news.counts.read_bytes += cache_file_bytes(job->image.payload_bytes);
    piece_upload(tier->cache, tier->device, label, job->piece, image_payload(&job->image));
    if (failed(device_finish(tier->device)))
        end_fetch(tier, FETCH_FAILED);
}

/* Taking turns. */

static void end_job(struct disk_tier *tier) {
    const struct job *job = &tier->jobs[thread_pool_await(tier->pool)];
    if (job->kind == JOB_SCAN)
        end_scan(tier, job);
    else if (job->kind == JOB_READ)
        end_read(tier, job);
    else if (job->kind == JOB_WRITE)
        end_write(tier, job);
}

/* A task begins only once the last one's jobs have ended, so no two jobs meet at one file. */
static bool begin_task(struct disk_tier *tier) {
    if (tier->writing.label == NULL && was_cleared(tier))
        tier->needs_scan = true;
    if (needs_tidying(tier) && !tier->fetching.is_wanted)
        begin_tidying(tier);
    else if (tier->needs_scan && !needs_tidying(tier))
        begin_scan(tier);
    else if (tier->fetching.is_wanted)
        begin_fetch(tier);
    else if (tier->writing.label == NULL && tier->queued > 0)
        begin_writing(tier);
    else
        return false;
    return true;
}

bool disk_tier_turn(struct disk_tier *tier) {
    if (open_jobs(tier) > 0) {
        const struct job *oldest = &tier->jobs[thread_pool_oldest(tier->pool)];
        if (thread_pool_is_ready(tier->pool)) {
            end_job(tier);
            return true;
        }
        if (tier->fetching.is_wanted && monotonic_ms() - oldest->submitted_ms > PATIENCE_MS) {
            tier->news.counts.slow_reads++;
            end_fetch(tier, FETCH_FAILED);
        }
        if (oldest->kind == JOB_TIDY)
            return false;
    } else if (!tier->fetching.has_begun && begin_task(tier)) {
        return true;
    }
    if (tier->fetching.has_begun)
        return go_on_fetching(tier);
    return tier->writing.label != NULL && go_on_writing(tier);
}

void disk_tier_inject(struct disk_tier *tier, struct fault fault) {
    tier->fault = fault;
    tier->has_fault = fault.kind != FAULT_DISK_MENDED;
}

bool disk_tier_is_busy(const struct disk_tier *tier) {
    return open_jobs(tier) > 0 || tier->queued > 0 || tier->writing.label != NULL ||
           tier->fetching.is_wanted || tier->needs_scan || needs_tidying(tier);
}

bool disk_tier_is_fetching(const struct disk_tier *tier) {
    return tier->fetching.is_wanted;
}

void disk_tier_attach(struct disk_tier *tier, struct cache *cache, uint64_t limit_bytes) {
    tier->cache = cache;
    tier->needs_scan |= tier->folder == NO_FOLDER || limit_bytes < tier->limit_bytes;
    tier->limit_bytes = limit_bytes;
    tell_all_anew(tier);
}

void disk_tier_detach(struct disk_tier *tier) {
    drop_writing(tier);
    disk_tier_cancel_fetch(tier);
    tier->queued = 0;
    tier->cache = NULL;
}

void disk_tier_close(struct disk_tier *tier) {
    if (tier == NULL)
        return;
    disk_tier_detach(tier);
    while (open_jobs(tier) > 0)
        end_job(tier);
    thread_pool_close(tier->pool);
    if (tier->memory != NULL)
        tier->device->ops->release_host(tier->device, tier->memory);
    if (tier->folder != NO_FOLDER)
        close(tier->folder);
    disk_index_free(&tier->index);
    free(tier);
}

void disk_tier_write(struct disk_tier *tier, const struct point_label *label) {
    tier->queue[tier->queued++] = label;
}

void disk_tier_forget(struct disk_tier *tier, int32_t point) {
    if (tier->writing.label != NULL && tier->writing.label->point == point)
        drop_writing(tier);
    unqueue(tier, point);
}

void disk_tier_fetch(struct disk_tier *tier, const struct fetch *fetch) {
    const struct point_label *label = &fetch->label;
    postpone_writing(tier);
    disk_tier_cancel_fetch(tier);
    tier->fetching = (struct fetching){true, .label = *label, .next_piece = fetch->first_page};
    tier->fetching.label.pages = duplicate(label->pages, label->page_count, sizeof *label->pages);
}

void disk_tier_cancel_fetch(struct disk_tier *tier) {
    end_fetch(tier, FETCH_NO_NEWS);
}

bool disk_tier_take_news(struct disk_tier *tier, bool is_due, struct cache_news *news) {
    struct buffer *changes = &tier->index.changes;
    buffer_drop_front(changes, tier->changes_told * sizeof *news->changes);
    tier->changes_told = MIN(changes->length / sizeof *news->changes, CHANGES_A_MESSAGE);
    *news = tier->news;
    tier->news = (struct cache_news){0};
    news->changes = (struct disk_change *)changes->bytes;
    news->change_count = (int32_t)tier->changes_told;
    uint64_t unwritten = tier->queued + (tier->writing.label != NULL);
    news->levels =
        (struct disk_levels){tier->index.bytes, tier->index.entries.count,
                             MAX(unwritten, disk_tier_is_busy(tier)), tier->folder != NO_FOLDER};
    /* Bytes alone are no news, or every piece would send a message. */
    bool is_news = is_due || news->starts_afresh || news->change_count > 0 ||
                   news->fetch != FETCH_NO_NEWS ||
                   news->levels.pending != tier->levels_told.pending;
    if (is_news)
        tier->levels_told = news->levels;
    else
        tier->news.counts = news->counts;
    return is_news;
}
