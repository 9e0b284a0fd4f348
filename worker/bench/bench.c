#include "worker/bench/bench.h"

#include <stdlib.h>

#include "base/log.h"

void must(struct status status) {
    if (!failed(status))
        return;
    log_line("%s", status.message);
    exit(EXIT_FAILURE);
}

void *case_memory(struct bench *bench, size_t bytes) {
    INVARIANT(bench->allocation_count < MAX_CASE_ALLOCATIONS);
    void **memory = &bench->allocations[bench->allocation_count++];
    must(bench->gpu.ops->allocate(&bench->gpu, bytes, memory));
    return *memory;
}

void *case_copy(struct bench *bench, const void *from, size_t bytes) {
    void *memory = case_memory(bench, bytes);
    bench->gpu.ops->upload(&bench->gpu, memory, from, bytes);
    must(device_finish(&bench->gpu));
    return memory;
}

void *case_noise(struct bench *bench, enum noise type, size_t count) {
    void *memory = case_memory(bench, count * (type == NOISE_FLOAT ? 4 : 2));
    fill_normal(&bench->gpu, memory, type, count, scramble(bench->allocation_count));
    return memory;
}

void end_case(struct bench *bench) {
    while (bench->allocation_count > 0)
        bench->gpu.ops->release(&bench->gpu, bench->allocations[--bench->allocation_count]);
}
