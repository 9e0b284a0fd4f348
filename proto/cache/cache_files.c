#include "proto/cache/cache_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"

#define MAGIC "LOCKSTEP"

/* Numbers are little-endian, as on every machine that Lockstep runs on. The magic and the format
 * keep their places in every format. */
struct header {
    char magic[8];
    uint64_t format;
    uint64_t checksum; /* of the rest of the file */
    uint64_t identity, kind, payload_bytes;
    struct cache_key key;
};

static const char *const SUFFIXES[FILE_KINDS] = {"entry", "piece", "part"};

struct file_name cache_file_name(struct cache_file file) {
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 "-%016" PRIx64 "%016" PRIx64 ".%s",
             file.identity, file.key.high, file.key.low, SUFFIXES[file.kind]);
    return name;
}

static uint64_t checksum_of(const struct file_image *image) {
    size_t skipped = offsetof(struct header, identity);
    return XXH3_64bits(image->bytes + skipped, cache_file_bytes(image->payload_bytes) - skipped);
}

void cache_file_seal(struct cache_file file, const struct file_image *image) {
    size_t bytes = cache_file_bytes(image->payload_bytes);
    size_t used = FILE_BLOCK_BYTES + image->payload_bytes;
    INVARIANT(bytes <= image->capacity);
    memset(image->bytes, 0, FILE_BLOCK_BYTES);
    memset(image->bytes + used, 0, bytes - used);
    struct header *header = (struct header *)image->bytes;
    *header = (struct header){MAGIC,     CACHE_FORMAT,         0,       file.identity,
                              file.kind, image->payload_bytes, file.key};
    header->checksum = checksum_of(image);
}

/* Returns 0 or an errno. */
static int move_bytes(int descriptor, char *memory, size_t bytes, bool writes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            writes ? pwrite(descriptor, memory + done, bytes - done, (off_t)done)
                   : pread(descriptor, memory + done, bytes - done, (off_t)done));
        if (count <= 0)
            return count < 0 ? errno : EIO;
        done += (size_t)count;
    }
    return 0;
}

/* Some file systems have no direct transfers, and some drivers' pinned memory takes none. */
static int transfer(int descriptor, char *memory, size_t bytes, bool writes) {
    fcntl(descriptor, F_SETFL, O_DIRECT);
    int error = move_bytes(descriptor, memory, bytes, writes);
    if (error == EINVAL || error == EFAULT) {
        fcntl(descriptor, F_SETFL, 0);
        error = move_bytes(descriptor, memory, bytes, writes);
    }
    if (error == 0 && writes && fdatasync(descriptor) != 0)
        error = errno;
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    return error;
}

int cache_file_write(int folder, struct cache_file file, const struct file_image *image) {
    cache_file_seal(file, image);
    struct file_name part =
        cache_file_name((struct cache_file){file.identity, file.key, FILE_UNFINISHED});
    int descriptor =
        openat(folder, part.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    int error = descriptor < 0 ? errno
                               : transfer(descriptor, image->bytes,
                                          cache_file_bytes(image->payload_bytes), true);
    if (descriptor >= 0 && close(descriptor) != 0 && error == 0)
        error = errno;
    if (error == 0 && renameat(folder, part.text, folder, cache_file_name(file).text) != 0)
        error = errno;
    if (error != 0)
        unlinkat(folder, part.text, 0);
    return error;
}

static bool is_entry_of(struct cache_key key, const struct file_image *image) {
    const struct stored_entry *entry = image_payload(image);
    return image->payload_bytes >= sizeof *entry && summary_is_sound(&entry->summary) &&
           same_key(summary_key(&entry->summary), key) && entry->piece_count >= 0 &&
           entry->piece_count <= MAX_ENTRY_FILE_BYTES &&
           stored_entry_bytes(entry->piece_count) == image->payload_bytes;
}

static enum file_verdict judge(struct cache_file file, struct file_image *image, size_t bytes) {
    const struct header *header = (const struct header *)image->bytes;
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return FILE_DAMAGED;
    if (header->format != CACHE_FORMAT)
        return FILE_FOREIGN;
    if (header->payload_bytes > bytes || cache_file_bytes(header->payload_bytes) != bytes)
        return FILE_DAMAGED;
    image->payload_bytes = header->payload_bytes;
    if (header->checksum != checksum_of(image))
        return FILE_DAMAGED;
    if (header->identity != file.identity)
        return FILE_FOREIGN;
    bool is_named_right = header->kind == file.kind && same_key(header->key, file.key);
    return is_named_right && (file.kind != FILE_ENTRY || is_entry_of(file.key, image))
               ? FILE_SOUND
               : FILE_DAMAGED;
}

enum file_verdict cache_file_read(int folder, struct cache_file file, struct file_image *image) {
    int descriptor =
        openat(folder, cache_file_name(file).text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0)
        return errno == ENOENT ? FILE_MISSING : FILE_DAMAGED;
    struct stat info;
    bool is_read = fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > 0 &&
                   info.st_size % FILE_BLOCK_BYTES == 0 &&
                   (size_t)info.st_size <= image->capacity &&
                   transfer(descriptor, image->bytes, (size_t)info.st_size, false) == 0;
    close(descriptor);
    return is_read ? judge(file, image, (size_t)info.st_size) : FILE_DAMAGED;
}

/* A name is the cache's if it is what its own numbers spell. */
static bool parse_name(const char *name, struct cache_file *file) {
    enum { DIGITS = 16, KEY_AT = DIGITS + 1, SUFFIX_AT = KEY_AT + 2 * DIGITS };
    if (strlen(name) < SUFFIX_AT)
        return false;
    char high[DIGITS + 1] = "";
    memcpy(high, name + KEY_AT, DIGITS);
    file->identity = strtoull(name, NULL, 16);
    file->key = (struct cache_key){.low = strtoull(name + KEY_AT + DIGITS, NULL, 16),
                                   .high = strtoull(high, NULL, 16)};
    for (file->kind = 0; file->kind < FILE_KINDS; file->kind++)
        if (strcmp(cache_file_name(*file).text, name) == 0)
            return true;
    return false;
}

struct status cache_folder_list(int folder, struct listed_file **files, size_t *count) {
    struct dirent **names;
    int name_count = scandirat(folder, ".", &names, NULL, NULL);
    if (name_count < 0)
        return status_error(STATUS_IO, "%s", strerror(errno));
    *files = allocate((size_t)name_count, sizeof **files);
    *count = 0;
    for (int i = 0; i < name_count; i++) {
        struct cache_file file;
        struct stat info;
        if (parse_name(names[i]->d_name, &file) &&
            fstatat(folder, names[i]->d_name, &info, AT_SYMLINK_NOFOLLOW) == 0)
            (*files)[(*count)++] =
                (struct listed_file){file, (uint64_t)info.st_size,
                                     info.st_mtim.tv_sec * 1000 + info.st_mtim.tv_nsec / 1000000};
        free(names[i]);
    }
    free(names);
    return status_ok();
}
