/* One safetensors file. Reading it leaves nothing in the page cache, which on unified memory would
 * compete with the GPU. Several threads may read at once. */
#ifndef WORKER_WEIGHTS_CHECKPOINT_SAFETENSORS_H
#define WORKER_WEIGHTS_CHECKPOINT_SAFETENSORS_H

#include <jansson.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/status.h"

enum safetensors_dtype {
    SAFETENSORS_BF16,
    SAFETENSORS_F16,
    SAFETENSORS_F32,
    SAFETENSORS_E4M3,
    SAFETENSORS_E8M0,
    SAFETENSORS_U8,
    SAFETENSORS_U16,
    SAFETENSORS_U32,
    SAFETENSORS_I16,
    SAFETENSORS_I32,
    SAFETENSORS_OTHER,
};

/* Not for SAFETENSORS_OTHER. */
const char *dtype_name(enum safetensors_dtype dtype);

enum { MAX_DIMENSIONS = 8 };

struct tensor_file {
    char *path;
    int descriptor;
    struct stat opened; /* A read fails once the file differs from this. */
    uint64_t data_offset, data_bytes;
};

struct stored_tensor {
    char *name;
    const struct tensor_file *file;
    enum safetensors_dtype dtype;
    char dtype_name[16];
    int32_t dimensions;
    int64_t shape[MAX_DIMENSIONS];
    uint64_t offset, bytes; /* within the file's data */
};

/* `*header` maps names to entries, and is the caller's. Close the file whatever the outcome. */
struct status tensor_file_open(struct tensor_file *file, const char *dir, const char *name,
                               json_t **header);
void tensor_file_close(struct tensor_file *file);

/* `offset` counts from the start of the file. */
struct status tensor_file_read(const struct tensor_file *file, uint64_t offset, size_t bytes,
                               void *to);

/* Checks a header entry against itself and the file. Sets everything but the tensor's name. */
struct status tensor_parse(const struct tensor_file *file, const char *name, json_t *entry,
                           struct stored_tensor *tensor);

struct status tensor_read(const struct stored_tensor *tensor, uint64_t offset, size_t bytes,
                          void *to);

/* `count` runs of `bytes`, which start `stride` apart. */
struct runs {
    uint64_t offset, bytes, stride, count;
};

/* Writes the runs one after another. */
struct status tensor_read_runs(const struct stored_tensor *tensor, struct runs runs, void *to);

#endif
