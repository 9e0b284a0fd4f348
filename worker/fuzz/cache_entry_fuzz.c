/* An entry's file in the disk cache, down to the index that a scan makes of it and its eviction.
 *
 * The input is tried twice. As the file itself, it meets the header's checks. As the payload of a
 * file that is sealed and named to fit, it gets past the checksum, as no damage would. */
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fuzz/fuzz.h"
#include "worker/cache/disk/jobs.h"
#include "worker/fuzz/folder.h"

enum { IDENTITY = 1, CAPACITY = 4 * FILE_BLOCK_BYTES };

static _Alignas(FILE_BLOCK_BYTES) char memory[CAPACITY];

static void put_file(int folder, struct cache_file file, size_t bytes) {
    int descriptor = openat(folder, cache_file_name(file).text, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    INVARIANT(descriptor >= 0 && write(descriptor, memory, bytes) == (ssize_t)bytes);
    close(descriptor);
}

/* Returns how many entries were sound. The folder is left empty. */
static size_t scan_and_evict(void) {
    struct job scan = {JOB_SCAN, NO_FOLDER, .image = {memory, CAPACITY, 0}, .path = fuzz_folder(),
                       .index.identity = IDENTITY};
    job_run(&scan);
    size_t entries = scan.index.entries.count;
    INVARIANT(scan.folder != NO_FOLDER && entries + scan.counts.damaged + scan.counts.foreign == 1);
    const struct disk_change *change = (const struct disk_change *)scan.index.changes.bytes;
    INVARIANT(entries == 0 || summary_is_sound(&change->summary));
    disk_index_shrink(&scan.index, 0, 1, 0);
    INVARIANT(scan.index.bytes == 0);
    job_run(&(struct job){JOB_TIDY, scan.folder, .doomed = scan.index.doomed});
    scan.index.doomed = (struct buffer){0};
    disk_index_free(&scan.index);
    close(scan.folder);
    return entries;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int parent = open(fuzz_folder(), O_RDONLY);
    mkdirat(parent, CACHE_FOLDER, 0700);
    int folder = openat(parent, CACHE_FOLDER, O_RDONLY);
    size = MIN(size, CAPACITY - FILE_BLOCK_BYTES);
    struct cache_file file = {IDENTITY, .kind = FILE_ENTRY};
    memset(memory, 0, sizeof memory);
    memcpy(memory, data, size);
    put_file(folder, file, size % 2 ? size : roundup(size, FILE_BLOCK_BYTES));
    INVARIANT(scan_and_evict() == 0);

    /* The one piece that exists has the key of all zeros. */
    put_file(folder, (struct cache_file){IDENTITY, .kind = FILE_PIECE}, 1);
    struct file_image image = {memory, CAPACITY, size};
    const struct stored_entry *stored = memcpy(image_payload(&image), data, size);
    if (size >= sizeof *stored && summary_is_sound(&stored->summary))
        file.key = summary_key(&stored->summary);
    cache_file_seal(file, &image);
    put_file(folder, file, cache_file_bytes(size));
    scan_and_evict();
    close(folder);
    INVARIANT(unlinkat(parent, CACHE_FOLDER, AT_REMOVEDIR) == 0);
    close(parent);
    return 0;
}
