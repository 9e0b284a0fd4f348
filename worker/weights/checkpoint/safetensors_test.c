#include "worker/weights/checkpoint/safetensors.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/testing.h"

enum { DATA_BYTES = 3000001 };

static uint8_t byte_at(uint64_t place) {
    return (uint8_t)(place * 2654435761U >> 13);
}

static void write_file(const char *dir) {
    char path[4096], header[128];
    uint64_t length = snprintf(header, sizeof header,
                               "{\"t\":{\"dtype\":\"U8\",\"shape\":[%d],\"data_offsets\":[0,%d]}}",
                               DATA_BYTES, DATA_BYTES);
    snprintf(path, sizeof path, "%s/runs.safetensors", dir);
    FILE *file = fopen(path, "wb");
    INVARIANT(file != NULL);
    fwrite(&length, sizeof length, 1, file);
    fputs(header, file);
    for (uint64_t place = 0; place < DATA_BYTES; place++)
        fputc(byte_at(place), file);
    fclose(file);
}

TEST(reads_runs_across_blocks_and_windows) {
    static const struct runs CASES[] = {
        {0, DATA_BYTES, DATA_BYTES, 1}, {DATA_BYTES - 1, 1, 1, 1}, {DATA_BYTES, 0, 0, 1},
        {5, 8191, 16385, 180},          {4001, 12289, 300007, 10}, {7, 3, 4, 700000},
        {1, 1100003, 1500007, 2},
    };
    const char *dir = getenv("TEST_TMPDIR") ? getenv("TEST_TMPDIR") : ".";
    write_file(dir);
    struct tensor_file file;
    json_t *header = NULL;
    struct stored_tensor tensor;
    assert_ok(tensor_file_open(&file, dir, "runs.safetensors", &header));
    assert_ok(tensor_parse(&file, "t", json_object_get(header, "t"), &tensor));
    for (const struct runs *runs = CASES; runs < CASES + COUNT_OF(CASES); runs++) {
        uint8_t *bytes = allocate(runs->count, runs->bytes);
        assert_ok(tensor_read_runs(&tensor, *runs, bytes));
        for (uint64_t at = 0; at < runs->count * runs->bytes; at++)
            if (bytes[at] !=
                byte_at(runs->offset + at / runs->bytes * runs->stride + at % runs->bytes))
                fail_msg("case %td differs at byte %zu", runs - CASES, (size_t)at);
        free(bytes);
    }
    char past[2];
    assert_fails_with(tensor_file_read(&file, file.data_offset + DATA_BYTES - 1, sizeof past, past),
                      "truncated");
    json_decref(header);
    tensor_file_close(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(reads_runs_across_blocks_and_windows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
