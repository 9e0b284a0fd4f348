/* Everything that waits for the disk is a job, which a background thread does. A job touches only
 * its own fields and the folder, and never the device or the tier's index. */
#ifndef WORKER_CACHE_DISK_JOBS_H
#define WORKER_CACHE_DISK_JOBS_H

#include "proto/messages/diagnosis.h"
#include "worker/cache/disk/index.h"

enum job_kind {
    JOB_SCAN, /* Makes and locks the folder under `path`, and reads its entries into `index`. */
    JOB_TIDY, /* Removes the `doomed` files, and marks the `touched` ones as used. */
    JOB_READ,
    JOB_WRITE,
};

enum {
    NO_FOLDER = -1,
    /* A disk that takes this long over the ring's pieces gives tokens no faster than prefill. */
    PATIENCE_MS = 2000,
};

struct job {
    enum job_kind kind;
    int folder; /* A scan closes this one, and gives another or NO_FOLDER. */
    struct cache_file file;
    struct file_image image;
    int32_t piece;
    int64_t submitted_ms;
    const char *path;
    struct buffer doomed, touched; /* The job frees these. */
    bool is_struck;                /* by the injected `fault` */
    enum fault_kind fault;

    /* These are the outcomes. A folder that another worker has locked is no failure. */
    enum file_verdict verdict;
    int error; /* an errno, or 0 */
    struct disk_index index;
    struct disk_counts counts;
};

void job_run(struct job *job);

#endif
