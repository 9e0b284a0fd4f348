#include "worker/cache/disk/jobs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/folders.h"

/* Returns the folder, or NO_FOLDER with errno set. */
static int make_folder(const char *parent) {
    char *path;
    INVARIANT(asprintf(&path, "%s/" CACHE_FOLDER "/", parent) >= 0);
    int error = make_parent_folders(path);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 && error == 0)
        error = errno;
    free(path);
    errno = error;
    return folder;
}

static int newest_first(const void *a, const void *b) {
    const struct listed_file *left = a, *right = b;
    return (left->used_ms < right->used_ms) - (left->used_ms > right->used_ms);
}

static void remove_file(int folder, struct cache_file file) {
    unlinkat(folder, cache_file_name(file).text, 0);
}

static bool has_all_pieces(const struct disk_index *index, const struct stored_entry *stored) {
    for (int64_t i = 0; i < stored->piece_count; i++)
        if (disk_index_piece_bytes(index, stored->pieces[i]) == 0)
            return false;
    return true;
}

static void scan_entry(struct job *job, const struct listed_file *listed) {
    enum file_verdict verdict = cache_file_read(job->folder, listed->file, &job->image);
    const struct stored_entry *stored = image_payload(&job->image);
    if (verdict == FILE_SOUND && has_all_pieces(&job->index, stored)) {
        disk_index_hold(&job->index, stored);
        disk_index_add_entry(&job->index, duplicate(stored, 1, job->image.payload_bytes),
                             listed->used_ms);
        return;
    }
    job->counts.foreign += verdict == FILE_FOREIGN;
    job->counts.damaged += verdict != FILE_FOREIGN;
    remove_file(job->folder, listed->file);
}

/* Pieces are checked when they are read. Another identity's files stay until their room is needed,
 * since the user may go back to those weights or settings. */
static void scan_files(struct job *job, struct listed_file *files, size_t count) {
    struct disk_index *index = &job->index;
    qsort(files, count, sizeof *files, newest_first);
    for (const struct listed_file *listed = files; listed < files + count; listed++) {
        if (listed->file.kind == FILE_UNFINISHED) {
            remove_file(job->folder, listed->file);
        } else if (listed->file.identity != index->identity) {
            buffer_append(&index->foreign, (const char *)listed, sizeof *listed);
            index->bytes += listed->bytes;
            job->counts.foreign += listed->file.kind == FILE_ENTRY;
        } else if (listed->file.kind == FILE_PIECE) {
            disk_index_add_piece(index, listed->file.key, listed->bytes);
        }
    }
    for (const struct listed_file *listed = files; listed < files + count; listed++)
        if (listed->file.kind == FILE_ENTRY && listed->file.identity == index->identity)
            scan_entry(job, listed);
}

static void scan(struct job *job) {
    if (job->folder != NO_FOLDER)
        close(job->folder);
    job->folder = make_folder(job->path);
    struct listed_file *files = NULL;
    size_t count = 0;
    if (job->folder != NO_FOLDER && flock(job->folder, LOCK_EX | LOCK_NB) == 0 &&
        fchmod(job->folder, S_IRWXU) == 0 &&
        !failed(cache_folder_list(job->folder, &files, &count))) {
        scan_files(job, files, count);
        free(files);
        return;
    }
    job->error = errno == EWOULDBLOCK ? 0 : errno;
    if (job->folder != NO_FOLDER)
        close(job->folder);
    job->folder = NO_FOLDER;
}

static void tidy(struct job *job) {
    const struct cache_file *touched = (const struct cache_file *)job->touched.bytes;
    for (size_t i = 0; i < job->touched.length / sizeof *touched; i++)
        utimensat(job->folder, cache_file_name(touched[i]).text, NULL, AT_SYMLINK_NOFOLLOW);
    const struct cache_file *doomed = (const struct cache_file *)job->doomed.bytes;
    for (size_t i = 0; i < job->doomed.length / sizeof *doomed; i++)
        remove_file(job->folder, doomed[i]);
    buffer_free(&job->touched);
    buffer_free(&job->doomed);
}

/* The file's key chooses between removing it, cutting it short and flipping one of its bits. */
static void damage_file(int folder, struct cache_file file) {
    enum { REMOVE, CUT, FLIP, DAMAGES };
    int descriptor = openat(folder, cache_file_name(file).text, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (descriptor < 0)
        return;
    off_t bytes = lseek(descriptor, 0, SEEK_END);
    off_t at = bytes > 0 ? (off_t)(file.key.high % (uint64_t)bytes) : 0;
    uint8_t byte = 0;
    bool is_damaged = false;
    if (file.key.low % DAMAGES == CUT)
        is_damaged = ftruncate(descriptor, at) == 0;
    if (file.key.low % DAMAGES == FLIP && pread(descriptor, &byte, 1, at) == 1)
        is_damaged = pwrite(descriptor, &(uint8_t){byte ^ 1}, 1, at) == 1;
    if (!is_damaged)
        remove_file(folder, file);
    close(descriptor);
}

/* Returns whether the job can still be done. */
static bool suffer_fault(struct job *job) {
    if (job->fault == FAULT_DISK_DAMAGE)
        damage_file(job->folder, job->file);
    else if (job->fault == FAULT_DISK_SLOW)
        usleep(PATIENCE_MS * 1500);
    else
        job->error = ENOSPC;
    return job->error == 0;
}

void job_run(struct job *job) {
    if (job->is_struck && !suffer_fault(job))
        return;
    switch (job->kind) {
    case JOB_SCAN:
        scan(job);
        break;
    case JOB_TIDY:
        tidy(job);
        break;
    case JOB_READ:
        job->verdict = cache_file_read(job->folder, job->file, &job->image);
        break;
    case JOB_WRITE:
        job->error = cache_file_write(job->folder, job->file, &job->image);
        break;
    }
}
