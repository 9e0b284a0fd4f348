/* config.json: ranks can divide whatever is accepted, and it reads alike as Windows saves it. */
#include "base/alloc.h"
#include "base/fuzz/fuzz.h"
#include "worker/fuzz/folder.h"
#include "worker/parallel/sharding.h"

static void check_shares(const struct model_shape *shape, int32_t ranks, int32_t granule) {
    int32_t hidden = 0, expert = 0, vocabulary = 0;
    for (int32_t rank = 0; rank < ranks; rank++) {
        struct sharding sharding;
        if (failed(sharding_make(&sharding, shape,
                                 &(struct assignment){.rank = rank, .ranks = ranks})) ||
            failed(sharding_coarsen(&sharding, granule)))
            return;
        INVARIANT(sharding.hidden.mine.count > 0 && sharding.expert.mine.count > 0);
        hidden += sharding.hidden.mine.count;
        expert += sharding.expert.mine.count;
        vocabulary += sharding.vocabulary.mine.count;
    }
    INVARIANT(hidden == shape->hidden && expert == shape->expert_width &&
              vocabulary == shape->vocabulary);
}

static void write_as_windows(int file, const uint8_t *data, size_t size) {
    static const uint8_t MARK[] = {0xEF, 0xBB, 0xBF};
    uint8_t *text = allocate(sizeof MARK + 2 * size, 1);
    size_t length = data[0] == MARK[0] ? 0 : sizeof MARK;
    memcpy(text, MARK, length);
    for (size_t i = 0; i < size; i++) {
        if (data[i] == '\n')
            text[length++] = '\r';
        text[length++] = data[i];
    }
    fuzz_replace(file, text, length);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static int file = -1;
    if (file < 0)
        file = fuzz_file("config.json");
    fuzz_replace(file, data, size);
    struct model_shape shape, again;
    struct status status = shape_read(fuzz_folder(), &shape);
    if (failed(status)) {
        INVARIANT(strstr(status.message, "config.json") != NULL);
        return 0;
    }
    for (int32_t ranks = 1; ranks <= MAX_RANKS; ranks++) {
        check_shares(&shape, ranks, 0);
        check_shares(&shape, ranks, 128);
    }
    write_as_windows(file, data, size);
    INVARIANT(!failed(shape_read(fuzz_folder(), &again)));
    INVARIANT(shape_fingerprint(&again) == shape_fingerprint(&shape));
    return 0;
}
