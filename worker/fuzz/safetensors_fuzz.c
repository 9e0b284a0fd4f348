/* A safetensors file, down to the decoding of the matrix `m` in whatever format it has: a part
 * reads as the same rows of the whole.
 *
 * An input that starts with a brace is a header, then perhaps a zero byte and the first of the
 * data, which are otherwise zero. Any other is the file itself. */
#include <unistd.h>

#include "base/fuzz/fuzz.h"
#include "worker/fuzz/folder.h"
#include "worker/weights/checkpoint/formats.h"

enum { DATA_BYTES = 1 << 17, INPUTS = 128 };

static void write_file(int file, const uint8_t *data, size_t size) {
    if (size == 0 || data[0] != '{') {
        fuzz_replace(file, data, size);
        return;
    }
    uint64_t length = strnlen((const char *)data, size);
    fuzz_replace(file, &length, sizeof length);
    fuzz_write(file, sizeof length, data, length);
    if (length < size)
        fuzz_write(file, sizeof length + length, data + length + 1, size - length - 1);
    INVARIANT(ftruncate(file, (off_t)(sizeof length + length + DATA_BYTES)) == 0);
}

static void read_matrix(struct weight_source *source, int32_t rows) {
    struct stored_matrix matrix = {.name = "m.weight", .rows = rows, .inputs = INPUTS};
    if (failed(source->find(source, &matrix)))
        return;
    float *whole = allocate(rows, sizeof(float[INPUTS]));
    if (!failed(source_read_floats(source, &matrix, (struct slice){0, rows}, whole))) {
        int32_t first = format_row_granule(matrix.format), count = rows - first;
        float *part = allocate(count, sizeof(float[INPUTS]));
        INVARIANT(!failed(source_read_floats(source, &matrix, (struct slice){first, count}, part)));
        for (int32_t i = 0; i < count * INPUTS; i++)
            INVARIANT(float_bits(part[i]) == float_bits(whole[first * INPUTS + i]));
        free(part);
    }
    free(whole);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static int file = -1;
    if (file < 0)
        file = fuzz_file("model.safetensors");
    write_file(file, data, size);
    struct checkpoint_source source;
    if (!failed(checkpoint_source_open(&source, fuzz_folder(), &(struct model_shape){0}))) {
        checkpoint_fingerprint(&source.checkpoint);
        read_matrix(&source.source, 160);
        read_matrix(&source.source, 256);
    }
    checkpoint_close(&source.checkpoint);
    return 0;
}
