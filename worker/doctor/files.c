#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/host/memory.h"
#include "worker/doctor/checks.h"

enum { PIECE_BYTES = 4 << 20, SAMPLE_BYTES = 1 << 20 };

struct reading {
    const struct reporter *reporter;
    struct progress progress;
    char *piece;
};

static uint64_t file_bytes(const struct tensor_file *file) {
    return file->data_offset + file->data_bytes;
}

/* The header, and the first of the tensors or all of them. */
static uint64_t hashed_bytes(const struct tensor_file *file, bool whole) {
    return file->data_offset + (whole ? file->data_bytes : MIN(file->data_bytes, SAMPLE_BYTES));
}

static struct status hash_bytes(struct reading *reading, int descriptor, uint64_t bytes,
                                XXH3_state_t *hash) {
    for (uint64_t done = 0; done < bytes;) {
        ssize_t count = read(descriptor, reading->piece, MIN(bytes - done, PIECE_BYTES));
        if (count <= 0)
            return status_error(STATUS_IO, "at byte %" PRIu64 ": %s", done,
                                count < 0 ? strerror(errno) : "it ends early");
        XXH3_64bits_update(hash, reading->piece, count);
        /* On a GB10 the page cache competes with the GPU. */
        posix_fadvise(descriptor, (off_t)done, count, POSIX_FADV_DONTNEED);
        done += count;
        reading->progress.done_bytes += count;
        TRY(reading->reporter->progress(reading->reporter->context, reading->progress));
    }
    return status_ok();
}

static struct status hash_file(struct reading *reading, const char *path, uint64_t bytes,
                               uint64_t *digest) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return status_error(STATUS_IO, "%s", strerror(errno));
    XXH3_state_t *hash = XXH3_createState();
    INVARIANT(hash != NULL && XXH3_64bits_reset(hash) == XXH_OK);
    struct status status = hash_bytes(reading, descriptor, bytes, hash);
    *digest = XXH3_64bits_digest(hash);
    XXH3_freeState(hash);
    close(descriptor);
    return status;
}

struct status check_files(const struct reporter *reporter, const struct checkpoint *checkpoint,
                          bool whole) {
    const struct tensor_file *files = checkpoint->files, *end = files + checkpoint->file_count;
    struct reading reading = {.reporter = reporter, .piece = allocate(PIECE_BYTES, 1)};
    uint64_t all_bytes = 0;
    for (const struct tensor_file *file = files; file < end; file++) {
        all_bytes += file_bytes(file);
        reading.progress.total_bytes += hashed_bytes(file, whole);
    }
    struct status status = status_ok();
    for (const struct tensor_file *file = files; file < end && status.code != STATUS_ABORTED;
         file++) {
        uint64_t digest = 0;
        status = hash_file(&reading, file->path, hashed_bytes(file, whole), &digest);
        if (status.code == STATUS_IO)
            report(reporter, GRADE_FAILURE, "files", "cannot read %s: %s; copy it again",
                   file->path, status.message);
        else if (!failed(status))
            report_fact(reporter, "files", file->path + strlen(checkpoint->dir) + 1,
                        "%" PRIu64 " bytes with hash %016" PRIx64, file_bytes(file), digest);
    }
    free(reading.piece);
    if (status.code == STATUS_ABORTED)
        return status;
    report(reporter, GRADE_OK, "files", "%s has %s in %zu %s, hashed %s", checkpoint->dir,
           spell_size(all_bytes).text, checkpoint->file_count,
           checkpoint->file_count == 1 ? "file" : "files", whole ? "whole" : "at the beginning");
    return status_ok();
}
