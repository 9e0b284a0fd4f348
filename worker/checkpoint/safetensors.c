#include "worker/checkpoint/safetensors.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/alloc.h"

enum { MAX_HEADER_BYTES = 100000000 }; /* the format's own limit */

static struct status read_exactly(const struct tensor_file *file, uint64_t offset, size_t bytes,
                                  void *to) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got =
            pread(file->descriptor, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            return status_error(STATUS_INVALID, "%s is truncated: download it again", file->path);
        if (got < 0 && errno != EINTR)
            return status_error(STATUS_IO, "cannot read %s: %s", file->path, strerror(errno));
        done += got > 0 ? got : 0;
    }
    return status_ok();
}

static struct status parse_header(const struct tensor_file *file, size_t bytes, json_t **header) {
    char *text = allocate(bytes, 1);
    struct status status = read_exactly(file, sizeof(uint64_t), bytes, text);
    json_error_t error;
    *header = failed(status) ? NULL : json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &error);
    free(text);
    TRY(status);
    if (json_is_object(*header)) {
        json_object_del(*header, "__metadata__");
        return status_ok();
    }
    return status_error(STATUS_INVALID, "%s has a malformed header: %s", file->path,
                        *header ? "it is not a JSON object" : error.text);
}

struct status tensor_file_open(struct tensor_file *file, const char *dir, const char *name,
                               json_t **header) {
    *header = NULL;
    INVARIANT(asprintf(&file->path, "%s/%s", dir, name) >= 0);
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat info;
    if (file->descriptor < 0 || fstat(file->descriptor, &info) != 0)
        return status_error(STATUS_IO, "cannot open %s: %s", file->path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        return status_error(STATUS_INVALID, "%s is not a regular file", file->path);
    uint64_t header_bytes = 0;
    TRY(read_exactly(file, 0, sizeof header_bytes, &header_bytes));
    if (memcmp(&header_bytes, "version ", sizeof header_bytes) == 0)
        return status_error(STATUS_INVALID, "%s is a Git LFS pointer: download the file itself",
                            file->path);
    header_bytes = le64toh(header_bytes);
    if (header_bytes > MAX_HEADER_BYTES ||
        header_bytes + sizeof header_bytes > (uint64_t)info.st_size)
        return status_error(STATUS_INVALID,
                            "%s is truncated or not a safetensors file: it claims a header of "
                            "%" PRIu64 " bytes, and has %jd in all",
                            file->path, header_bytes, (intmax_t)info.st_size);
    file->data_offset = sizeof header_bytes + header_bytes;
    file->data_bytes = info.st_size - file->data_offset;
    return parse_header(file, header_bytes, header);
}

void tensor_file_close(struct tensor_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file->path);
}

static const struct {
    const char *name;
    uint64_t bytes;
} DTYPES[DTYPE_OTHER] = {
    [DTYPE_BF16] = {"BF16", 2},    [DTYPE_F16] = {"F16", 2}, [DTYPE_F32] = {"F32", 4},
    [DTYPE_E4M3] = {"F8_E4M3", 1}, [DTYPE_U8] = {"U8", 1},
};

static struct status parse_shape(json_t *shape, struct tensor *tensor) {
    if (!json_is_array(shape) || json_array_size(shape) > MAX_DIMENSIONS)
        return status_error(STATUS_INVALID, "its shape is not a list of at most %d sizes",
                            MAX_DIMENSIONS);
    tensor->dimensions = (int32_t)json_array_size(shape);
    uint64_t bytes = tensor->dtype == DTYPE_OTHER ? 1 : DTYPES[tensor->dtype].bytes;
    for (int32_t i = 0; i < tensor->dimensions; i++) {
        json_t *size = json_array_get(shape, i);
        tensor->shape[i] = json_integer_value(size);
        if (!json_is_integer(size) || tensor->shape[i] < 0 ||
            __builtin_mul_overflow(bytes, (uint64_t)tensor->shape[i], &bytes))
            return status_error(STATUS_INVALID, "its shape has an impossible size");
    }
    if (tensor->dtype != DTYPE_OTHER && bytes != tensor->bytes)
        return status_error(STATUS_INVALID,
                            "its type and shape need %" PRIu64 " bytes, but its data_offsets span "
                            "%" PRIu64,
                            bytes, tensor->bytes);
    return status_ok();
}

static struct status parse_entry(json_t *entry, struct tensor *tensor) {
    const char *dtype = NULL;
    json_t *shape = NULL;
    json_int_t begin = 0, end = 0;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape,
                       "data_offsets", &begin, &end) != 0)
        return status_error(STATUS_INVALID, "it needs a dtype, a shape and two data_offsets: %s",
                            error.text);
    if (begin < 0 || end < begin)
        return status_error(STATUS_INVALID, "its data_offsets [%lld, %lld] are not a range", begin,
                            end);
    if ((uint64_t)end > tensor->file->data_bytes)
        return status_error(STATUS_INVALID,
                            "its data_offsets end at %lld, past the file's %" PRIu64
                            " bytes of data: the file is truncated or damaged",
                            end, tensor->file->data_bytes);
    tensor->offset = begin;
    tensor->bytes = end - begin;
    snprintf(tensor->dtype_name, sizeof tensor->dtype_name, "%s", dtype);
    tensor->dtype = DTYPE_BF16;
    while (tensor->dtype < DTYPE_OTHER && strcmp(DTYPES[tensor->dtype].name, dtype) != 0)
        tensor->dtype++;
    return parse_shape(shape, tensor);
}

struct status tensor_parse(const struct tensor_file *file, const char *name, json_t *entry,
                           struct tensor *tensor) {
    *tensor = (struct tensor){.file = file};
    return status_within(parse_entry(entry, tensor), "%s: tensor %s", file->path, name);
}

struct status tensor_read(const struct tensor *tensor, uint64_t offset, size_t bytes, void *to) {
    INVARIANT(offset + bytes <= tensor->bytes);
    return read_exactly(tensor->file, tensor->file->data_offset + tensor->offset + offset, bytes,
                        to);
}
