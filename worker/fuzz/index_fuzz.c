/* model.safetensors.index.json: it reaches no file outside its folder, and lists a name once. */
#include <stdio.h>
#include <string.h>

#include "base/fuzz/fuzz.h"
#include "worker/fuzz/folder.h"
#include "worker/weights/checkpoint/checkpoint.h"

/* Tensors a and b, each of the one byte `mark`. */
static void write_shard(const char *name, char mark) {
    static const char HEADER[] = "{\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]},"
                                 "\"b\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[1,2]}}";
    uint64_t length = strlen(HEADER);
    int file = fuzz_file(name);
    fuzz_write(file, 0, &length, sizeof length);
    fuzz_write(file, sizeof length, HEADER, length);
    fuzz_write(file, sizeof length + length, (char[]){mark, mark}, 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { INSIDE = 1, OUTSIDE };
    static int file = -1;
    static char dir[4096];
    if (file < 0) {
        file = fuzz_file("model/model.safetensors.index.json");
        write_shard("model/one", INSIDE);
        write_shard("model/..two", INSIDE);
        write_shard("model/mtp.safetensors", INSIDE);
        write_shard("one", OUTSIDE);
        snprintf(dir, sizeof dir, "%s/model", fuzz_folder());
    }
    fuzz_replace(file, data, size);
    struct checkpoint checkpoint;
    if (!failed(checkpoint_open(&checkpoint, dir))) {
        INVARIANT(checkpoint.tensor_count == 2);
        for (const char *name = "ab"; *name; name++) {
            char mark = 0;
            const struct stored_tensor *tensor =
                checkpoint_find(&checkpoint, (char[]){*name, 0}, "");
            INVARIANT(tensor && !failed(tensor_read(tensor, 0, 1, &mark)) && mark == INSIDE);
        }
    }
    checkpoint_close(&checkpoint);
    return 0;
}
