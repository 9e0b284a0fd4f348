#include "worker/weights/checkpoint/checkpoint.h"

#include <malloc.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/json_file.h"
#include "base/thread_pool.h"
#include "kernels/device/numeric.h"

#define INDEX_FILE "model.safetensors.index.json"
#define SINGLE_FILE "model.safetensors"

/* ExLlamaV3's packs keep tensors in these, and may leave them out of the index. */
static const char *const SIDE_FILES[] = {"mtp.safetensors", "kpool_aux.safetensors"};
enum { SIDE_FILE_COUNT = sizeof SIDE_FILES / sizeof *SIDE_FILES, PARSERS = 8, MAX_FILES = 4096 };

static int by_place(const void *a, const void *b) {
    const struct stored_tensor *left = a, *right = b;
    return (left->offset > right->offset) - (left->offset < right->offset);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct stored_tensor *)a)->name, ((const struct stored_tensor *)b)->name);
}

/* The place of the first tensor whose name is not below `name`. */
static size_t place_of(const struct checkpoint *checkpoint, const char *name) {
    size_t low = 0, high = checkpoint->tensor_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(checkpoint->tensors[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const struct stored_tensor *find_named(const struct checkpoint *checkpoint,
                                              const char *name) {
    size_t place = place_of(checkpoint, name);
    bool found =
        place < checkpoint->tensor_count && strcmp(checkpoint->tensors[place].name, name) == 0;
    return found ? &checkpoint->tensors[place] : NULL;
}

static struct status check_disjoint(struct stored_tensor *tensors, size_t count) {
    qsort(tensors, count, sizeof *tensors, by_place);
    const struct stored_tensor *last = NULL;
    for (const struct stored_tensor *next = tensors; next < tensors + count; next++) {
        if (next->bytes == 0)
            continue;
        if (last && last->offset + last->bytes > next->offset)
            return status_error(STATUS_INVALID, "%s: the data_offsets of %s and %s overlap",
                                next->file->path, last->name, next->name);
        last = next;
    }
    return status_ok();
}

/* One file's part in the checkpoint. */
struct shard {
    const char *name;
    json_t
        *wanted; /* its keys name the tensors to take; NULL takes all that the checkpoint lacks */
    struct tensor_file *file;
    struct stored_tensor *tensors;
    size_t count;
    struct status status;
};

struct shards {
    const struct checkpoint *checkpoint;
    struct shard *items;
};

static struct status take_tensors(const struct checkpoint *checkpoint, json_t *header,
                                  struct shard *shard) {
    json_t *names = shard->wanted ? shard->wanted : header, *unused = NULL;
    shard->tensors = allocate(json_object_size(names), sizeof(struct stored_tensor));
    const char *name = NULL;
    json_object_foreach(names, name, unused) {
        json_t *entry = json_object_get(header, name);
        if (!entry)
            return status_error(STATUS_INVALID, "%s lacks %s, which " INDEX_FILE " puts there",
                                shard->file->path, name);
        if (!shard->wanted && find_named(checkpoint, name))
            continue;
        struct stored_tensor *tensor = &shard->tensors[shard->count];
        TRY(tensor_parse(shard->file, name, entry, tensor));
        INVARIANT((tensor->name = strdup(name)) != NULL);
        shard->count++;
    }
    return check_disjoint(shard->tensors, shard->count);
}

static void read_shard(void *context, int32_t number) {
    const struct shards *shards = context;
    struct shard *shard = &shards->items[number];
    json_t *header = NULL;
    shard->status = tensor_file_open(shard->file, shards->checkpoint->dir, shard->name, &header);
    if (!failed(shard->status))
        shard->status = take_tensors(shards->checkpoint, header, shard);
    json_decref(header);
}

/* A pack's headers come to 40 MB of JSON, so several threads parse them. */
static struct status read_shards(struct shards *shards, int32_t count) {
    struct thread_pool *pool = NULL;
    struct status status =
        thread_pool_open(&pool, min_i32(count, PARSERS), count, read_shard, shards);
    for (int32_t i = 0; i < count && !failed(status); i++)
        thread_pool_submit(pool);
    while (thread_pool_pending(pool) > 0 && !failed(status))
        status = shards->items[thread_pool_await(pool)].status;
    thread_pool_close(pool);
    return status;
}

static struct status add_shards(struct checkpoint *checkpoint, struct shard *shards,
                                int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        shards[i].file = &checkpoint->files[checkpoint->file_count++];
        shards[i].file->descriptor = -1;
    }
    struct status status = read_shards(&(struct shards){checkpoint, shards}, count);
    for (struct shard *shard = shards; shard < shards + count; shard++) {
        checkpoint->tensors =
            reallocate(checkpoint->tensors, checkpoint->tensor_count + shard->count,
                       sizeof(struct stored_tensor));
        for (size_t i = 0; i < shard->count; i++)
            checkpoint->tensors[checkpoint->tensor_count++] = shard->tensors[i];
        free(shard->tensors);
    }
    qsort(checkpoint->tensors, checkpoint->tensor_count, sizeof(struct stored_tensor), by_name);
    return status;
}

static bool leaves_folder(const char *path) {
    for (const char *dots = strstr(path, ".."); dots; dots = strstr(dots + 1, ".."))
        if ((dots == path || dots[-1] == '/') && (dots[2] == '\0' || dots[2] == '/'))
            return true;
    return path[0] == '/';
}

/* Makes `by_file` map each file's name to an object whose keys are its tensors. */
static struct status group_by_file(json_t *index, json_t *by_file) {
    json_t *map = json_object_get(index, "weight_map"), *value = NULL;
    if (json_object_size(map) == 0)
        return status_error(STATUS_INVALID, "weight_map is missing, empty or not an object");
    const char *name = NULL;
    json_object_foreach(map, name, value) {
        const char *file = json_string_value(value);
        if (!file || leaves_folder(file))
            return status_error(
                STATUS_INVALID,
                "weight_map must put %s in a file inside the model's folder, not %s", name,
                file ? file : "a value that is no string");
        if (!json_object_get(by_file, file))
            json_object_set_new(by_file, file, json_object());
        INVARIANT(json_object_set_new(json_object_get(by_file, file), name, json_null()) == 0);
        if (json_object_size(by_file) > MAX_FILES)
            return status_error(STATUS_UNSUPPORTED, "weight_map names over %d files", MAX_FILES);
    }
    return status_ok();
}

static struct status add_indexed_files(struct checkpoint *checkpoint) {
    json_t *index = NULL, *wanted = NULL;
    TRY(json_file_read(checkpoint->dir, INDEX_FILE, &index));
    json_t *by_file = json_object();
    struct status status =
        status_within(group_by_file(index, by_file), "%s/" INDEX_FILE, checkpoint->dir);
    json_decref(index);
    struct shard *shards = allocate(json_object_size(by_file), sizeof *shards);
    int32_t count = 0;
    const char *name = NULL;
    json_object_foreach(by_file, name, wanted) {
        shards[count++] = (struct shard){.name = name, .wanted = wanted};
    }
    checkpoint->files = allocate(count + SIDE_FILE_COUNT, sizeof(struct tensor_file));
    if (!failed(status))
        status = add_shards(checkpoint, shards, count);
    free(shards);
    json_decref(by_file);
    return status;
}

static bool is_open(const struct checkpoint *checkpoint, const char *name) {
    for (size_t i = 0; i < checkpoint->file_count; i++)
        if (strcmp(checkpoint->files[i].path + strlen(checkpoint->dir) + 1, name) == 0)
            return true;
    return false;
}

struct status checkpoint_open(struct checkpoint *checkpoint, const char *dir) {
    *checkpoint =
        (struct checkpoint){.dir = dir, .tensors = allocate(0, sizeof(struct stored_tensor))};
    if (file_exists(dir, INDEX_FILE)) {
        TRY(add_indexed_files(checkpoint));
    } else if (file_exists(dir, SINGLE_FILE)) {
        checkpoint->files = allocate(1 + SIDE_FILE_COUNT, sizeof(struct tensor_file));
        TRY(add_shards(checkpoint, &(struct shard){.name = SINGLE_FILE}, 1));
    } else {
        return status_error(STATUS_INVALID, "%s has neither " INDEX_FILE " nor " SINGLE_FILE, dir);
    }
    for (size_t i = 0; i < SIDE_FILE_COUNT; i++)
        if (file_exists(dir, SIDE_FILES[i]) && !is_open(checkpoint, SIDE_FILES[i]))
            TRY(add_shards(checkpoint, &(struct shard){.name = SIDE_FILES[i]}, 1));
    /* The parsed headers took several times what is kept, in small pieces. */
    malloc_trim(0);
    return status_ok();
}

void checkpoint_close(struct checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        free(checkpoint->tensors[i].name);
    for (size_t i = 0; i < checkpoint->file_count; i++)
        tensor_file_close(&checkpoint->files[i]);
    free(checkpoint->tensors);
    free(checkpoint->files);
}

const struct stored_tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name,
                                            const char *suffix) {
    char whole[MAX_NAME_BYTES];
    snprintf(whole, sizeof whole, "%s%s", name, suffix);
    return find_named(checkpoint, whole);
}

const struct stored_tensor *checkpoint_under(const struct checkpoint *checkpoint,
                                             const char *prefix, size_t *count) {
    size_t first = place_of(checkpoint, prefix), end = first, length = strlen(prefix);
    while (end < checkpoint->tensor_count &&
           strncmp(checkpoint->tensors[end].name, prefix, length) == 0)
        end++;
    *count = end - first;
    return checkpoint->tensors + first;
}

uint64_t checkpoint_fingerprint(const struct checkpoint *checkpoint) {
    enum { SAMPLED_TENSORS = 512, SAMPLE_BYTES = 256 };
    size_t stride = checkpoint->tensor_count / SAMPLED_TENSORS | 1;
    uint64_t hash = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const struct stored_tensor *tensor = &checkpoint->tensors[i];
        hash = XXH64(tensor->name, strlen(tensor->name), hash);
        hash = XXH64(tensor->dtype_name, strlen(tensor->dtype_name), hash);
        hash = XXH64(tensor->shape, tensor->dimensions * sizeof *tensor->shape, hash);
        char sample[SAMPLE_BYTES];
        size_t bytes = tensor->bytes < sizeof sample ? tensor->bytes : sizeof sample;
        /* A tensor that cannot be read is reported when it is loaded. */
        if (i % stride == 0 && !failed(tensor_read(tensor, 0, bytes, sample)))
            hash = XXH64(sample, bytes, hash);
    }
    return hash;
}

static int64_t modified_ns(const struct tensor_file *file) {
    const struct timespec *time = &file->opened.st_mtim;
    return (int64_t)((uint64_t)time->tv_sec * 1000000000 + (uint64_t)time->tv_nsec);
}

uint64_t checkpoint_stamp(const struct checkpoint *checkpoint) {
    uint64_t hash = 0;
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        int64_t facts[] = {checkpoint->files[i].opened.st_size, modified_ns(&checkpoint->files[i])};
        hash = XXH64(facts, sizeof facts, hash);
    }
    return hash;
}

const char *checkpoint_newest_file(const struct checkpoint *checkpoint) {
    const struct tensor_file *newest = checkpoint->files;
    for (size_t i = 1; i < checkpoint->file_count; i++)
        if (modified_ns(&checkpoint->files[i]) > modified_ns(newest))
            newest = &checkpoint->files[i];
    return newest->path;
}
