#include "worker/weights/checkpoint/safetensors.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

enum {
    MAX_HEADER_BYTES = 100000000, /* the format's own limit */
    BLOCK_BYTES = 4096,           /* direct reads are aligned to it, in the file and in memory */
    WINDOW_BYTES = 1 << 20,
    SKIPPED_GAP_BYTES = 48 << 10, /* an SSD reads a smaller gap sooner than it starts a request */
};

/* The blocks of a file that were read last. Tensors are not aligned, so all reads go through it. */
struct window {
    _Alignas(BLOCK_BYTES) char bytes[WINDOW_BYTES];
    uint64_t first, end;
};

static bool same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A write moves a file's times before its bytes can be read, so a check after each read misses
 * none. The change time cannot be set back, but it also moves when another file is renamed over
 * this one, which leaves the open descriptor's bytes as they were. */
static struct status check_unchanged(const struct tensor_file *file) {
    const struct stat *then = &file->opened;
    struct stat now;
    if (fstat(file->descriptor, &now) != 0)
        return status_error(STATUS_IO, "cannot read %s: %s", file->path, strerror(errno));
    if (now.st_size != then->st_size || !same_time(now.st_mtim, then->st_mtim) ||
        (now.st_nlink == then->st_nlink && !same_time(now.st_ctim, then->st_ctim)))
        return status_error(STATUS_INVALID,
                            "%s has changed since the worker opened it; to serve other weights, "
                            "restart the workers and the coordinator",
                            file->path);
    return status_ok();
}

/* Moves the window to hold `offset`, and as much as it can up to `end`. */
static struct status slide(const struct tensor_file *file, uint64_t offset, uint64_t end,
                           struct window *window) {
    window->first = offset / BLOCK_BYTES * BLOCK_BYTES;
    uint64_t bytes = (end - window->first + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
    bytes = bytes < WINDOW_BYTES ? bytes : WINDOW_BYTES;
    ssize_t got =
        TEMP_FAILURE_RETRY(pread(file->descriptor, window->bytes, bytes, (off_t)window->first));
    if (got < 0)
        return status_error(STATUS_IO, "cannot read %s: %s", file->path, strerror(errno));
    TRY(check_unchanged(file));
    /* Some file systems have no direct reads, and some only pretend to. */
    posix_fadvise(file->descriptor, (off_t)window->first, (off_t)bytes, POSIX_FADV_DONTNEED);
    window->end = window->first + got;
    if (window->end <= offset)
        return status_error(STATUS_INVALID, "%s is truncated: download it again", file->path);
    return status_ok();
}

static struct status read_runs(const struct tensor_file *file, struct runs runs, char *to) {
    struct window window;
    window.first = window.end = 0;
    bool skips = runs.stride >= runs.bytes + SKIPPED_GAP_BYTES;
    uint64_t last_end = runs.offset + (runs.count - 1) * runs.stride + runs.bytes;
    for (uint64_t run = 0; run < runs.count; run++) {
        for (uint64_t at = runs.offset + run * runs.stride, end = at + runs.bytes; at < end;) {
            if (at >= window.end)
                TRY(slide(file, at, skips ? end : last_end, &window));
            size_t bytes = (end < window.end ? end : window.end) - at;
            memcpy(to, window.bytes + (at - window.first), bytes);
            to += bytes;
            at += bytes;
        }
    }
    return status_ok();
}

struct status tensor_file_read(const struct tensor_file *file, uint64_t offset, size_t bytes,
                               void *to) {
    return read_runs(file, (struct runs){offset, bytes, bytes, 1}, to);
}

/* Also drops what a download or a copy left in the cache. */
static void avoid_page_cache(const struct tensor_file *file) {
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_RANDOM);
    char probe;
    if (fcntl(file->descriptor, F_SETFL, O_DIRECT) != 0 ||
        failed(tensor_file_read(file, 0, sizeof probe, &probe)))
        fcntl(file->descriptor, F_SETFL, 0);
}

static struct status strip_metadata(const struct tensor_file *file, json_t *header) {
    const char *format =
        json_string_value(json_object_get(json_object_get(header, "__metadata__"), "format"));
    if (format && strcmp(format, "mlx") == 0)
        return status_error(STATUS_UNSUPPORTED,
                            "%s was converted for MLX, whose layouts Lockstep does not read",
                            file->path);
    json_object_del(header, "__metadata__");
    return status_ok();
}

static struct status parse_header(const struct tensor_file *file, size_t bytes, json_t **header) {
    char *text = allocate(bytes, 1);
    struct status status = tensor_file_read(file, sizeof(uint64_t), bytes, text);
    json_error_t error;
    *header = failed(status) ? NULL : json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &error);
    free(text);
    TRY(status);
    if (json_is_object(*header))
        return strip_metadata(file, *header);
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
    file->opened = info;
    avoid_page_cache(file);
    uint64_t header_bytes = 0;
    TRY(tensor_file_read(file, 0, sizeof header_bytes, &header_bytes));
    if (memcmp(&header_bytes, "version ", sizeof header_bytes) == 0)
        return status_error(STATUS_INVALID, "%s is a Git LFS pointer: download the file itself",
                            file->path);
    if (memcmp(&header_bytes, "GGUF", 4) == 0)
        return status_error(STATUS_UNSUPPORTED, "%s is GGUF, which Lockstep does not read",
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
} DTYPES[SAFETENSORS_OTHER] = {
    [SAFETENSORS_BF16] = {"BF16", 2},    [SAFETENSORS_F16] = {"F16", 2},
    [SAFETENSORS_F32] = {"F32", 4},      [SAFETENSORS_E4M3] = {"F8_E4M3", 1},
    [SAFETENSORS_E8M0] = {"F8_E8M0", 1}, [SAFETENSORS_U8] = {"U8", 1},
    [SAFETENSORS_U16] = {"U16", 2},      [SAFETENSORS_U32] = {"U32", 4},
    [SAFETENSORS_I16] = {"I16", 2},      [SAFETENSORS_I32] = {"I32", 4},
};

const char *dtype_name(enum safetensors_dtype dtype) {
    return DTYPES[dtype].name;
}

static struct status parse_shape(json_t *shape, struct stored_tensor *tensor) {
    if (!json_is_array(shape) || json_array_size(shape) > MAX_DIMENSIONS)
        return status_error(STATUS_INVALID, "its shape is not a list of at most %d sizes",
                            MAX_DIMENSIONS);
    tensor->dimensions = (int32_t)json_array_size(shape);
    uint64_t bytes = tensor->dtype == SAFETENSORS_OTHER ? 1 : DTYPES[tensor->dtype].bytes;
    for (int32_t i = 0; i < tensor->dimensions; i++) {
        json_t *size = json_array_get(shape, i);
        tensor->shape[i] = json_integer_value(size);
        if (!json_is_integer(size) || tensor->shape[i] < 0 ||
            __builtin_mul_overflow(bytes, (uint64_t)tensor->shape[i], &bytes))
            return status_error(STATUS_INVALID, "its shape has an impossible size");
    }
    if (tensor->dtype != SAFETENSORS_OTHER && bytes != tensor->bytes)
        return status_error(STATUS_INVALID,
                            "its type and shape need %" PRIu64 " bytes, but its data_offsets span "
                            "%" PRIu64,
                            bytes, tensor->bytes);
    return status_ok();
}

static struct status parse_entry(json_t *entry, struct stored_tensor *tensor) {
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
    tensor->dtype = SAFETENSORS_BF16;
    while (tensor->dtype < SAFETENSORS_OTHER && strcmp(DTYPES[tensor->dtype].name, dtype) != 0)
        tensor->dtype++;
    return parse_shape(shape, tensor);
}

struct status tensor_parse(const struct tensor_file *file, const char *name, json_t *entry,
                           struct stored_tensor *tensor) {
    *tensor = (struct stored_tensor){.file = file};
    return status_within(parse_entry(entry, tensor), "%s: tensor %s", file->path, name);
}

struct status tensor_read_runs(const struct stored_tensor *tensor, struct runs runs, void *to) {
    INVARIANT(runs.count > 0 && runs.stride >= runs.bytes);
    INVARIANT(runs.offset + (runs.count - 1) * runs.stride + runs.bytes <= tensor->bytes);
    runs.offset += tensor->file->data_offset + tensor->offset;
    return read_runs(tensor->file, runs, to);
}

struct status tensor_read(const struct stored_tensor *tensor, uint64_t offset, size_t bytes,
                          void *to) {
    return tensor_read_runs(tensor, (struct runs){offset, bytes, bytes, 1}, to);
}
