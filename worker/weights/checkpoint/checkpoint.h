/* The tensors of a Hugging Face model folder. Opening it reads only the headers. */
#ifndef WORKER_WEIGHTS_CHECKPOINT_CHECKPOINT_H
#define WORKER_WEIGHTS_CHECKPOINT_CHECKPOINT_H

#include "worker/weights/checkpoint/safetensors.h"

enum { MAX_NAME_BYTES = 256 }; /* of a name that is looked up */

struct checkpoint {
    const char *dir;
    struct tensor_file *files;
    struct stored_tensor *tensors; /* by name */
    size_t file_count, tensor_count;
};

/* `dir` must outlive the checkpoint. Close it whatever the outcome. */
struct status checkpoint_open(struct checkpoint *checkpoint, const char *dir);
void checkpoint_close(struct checkpoint *checkpoint);

/* The tensor called `name` followed by `suffix`, or NULL. */
const struct stored_tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name,
                                            const char *suffix);

/* The `*count` tensors whose names begin with `prefix`. */
const struct stored_tensor *checkpoint_under(const struct checkpoint *checkpoint,
                                             const char *prefix, size_t *count);

/* Hashes every tensor's name, type and shape, and the first bytes of some hundreds, however they
 * are spread over files. */
uint64_t checkpoint_fingerprint(const struct checkpoint *checkpoint);

/* Covers the files' sizes and times of modification. It tells any rewriting of this copy, which the
 * fingerprint may miss, but differs between two copies. */
uint64_t checkpoint_stamp(const struct checkpoint *checkpoint);

/* Returns the path of the file that was modified last. */
const char *checkpoint_newest_file(const struct checkpoint *checkpoint);

#endif
