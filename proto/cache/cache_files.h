/* The files of the disk cache. An entry's file describes a prefix, and lists the pieces that hold
 * its pages and its recurrent state. A piece is named by its content, so entries share their pages.
 *
 * Every file is a header block and a payload, padded to whole blocks, with one checksum over all of
 * it. A file appears under its name only once it is whole. Reads and writes pass the page cache by,
 * since on unified memory that competes with the GPU. Several threads may call these at once. */
#ifndef PROTO_CACHE_CACHE_FILES_H
#define PROTO_CACHE_CACHE_FILES_H

#include <stddef.h>

#include "base/status.h"
#include "proto/messages/cache.h"

/* The files lie in this folder of --cache-dir, which their owner alone can enter. */
#define CACHE_FOLDER "prefixes"

enum { CACHE_FORMAT = 1, FILE_BLOCK_BYTES = 4096, MAX_ENTRY_FILE_BYTES = 2 << 20 };

enum cache_file_kind { FILE_ENTRY, FILE_PIECE, FILE_UNFINISHED, FILE_KINDS };

/* A file's name spells these three. */
struct cache_file {
    uint64_t identity; /* of everything but the tokens that the bits depend on */
    struct cache_key key;
    enum cache_file_kind kind;
};

struct file_name {
    char text[64];
};

struct file_name cache_file_name(struct cache_file file);

static inline size_t cache_file_bytes(size_t payload_bytes) {
    return (1 + (payload_bytes + FILE_BLOCK_BYTES - 1) / FILE_BLOCK_BYTES) * FILE_BLOCK_BYTES;
}

/* An image is a whole file in memory. Its address and capacity are multiples of a block. */
struct file_image {
    char *bytes;
    size_t capacity, payload_bytes;
};

static inline void *image_payload(const struct file_image *image) {
    return image->bytes + FILE_BLOCK_BYTES;
}

/* Fills in the header and the padding around the payload. */
void cache_file_seal(struct cache_file file, const struct file_image *image);

/* Seals and writes the image. Returns 0, or the errno of a failure, which leaves no file. */
int cache_file_write(int folder, struct cache_file file, const struct file_image *image);

enum file_verdict { FILE_SOUND, FILE_MISSING, FILE_DAMAGED, FILE_FOREIGN };

/* Sets the image's payload_bytes. The payload of a sound FILE_ENTRY is a `struct stored_entry`. */
enum file_verdict cache_file_read(int folder, struct cache_file file, struct file_image *image);

/* The pieces are the pages in order, and then the parts of the state. */
struct stored_entry {
    struct prefix_summary summary;
    int64_t piece_count;
    struct cache_key pieces[];
};

static_assert(sizeof(struct stored_entry) == 240, "a new layout needs a new CACHE_FORMAT");

static inline size_t stored_entry_bytes(int64_t piece_count) {
    return sizeof(struct stored_entry) + (size_t)piece_count * sizeof(struct cache_key);
}

struct listed_file {
    struct cache_file file;
    uint64_t bytes;
    int64_t used_ms; /* since 1970 */
};

/* Lists the files that have the cache's names, and no others. The caller frees `*files`. */
struct status cache_folder_list(int folder, struct listed_file **files, size_t *count);

#endif
