/* How much of a node's memory a plan may use, and how sizes are written. */
#ifndef BASE_HOST_MEMORY_H
#define BASE_HOST_MEMORY_H

#include <stdint.h>

enum memory_kind {
    MEMORY_HOST,    /* of a CPU worker */
    MEMORY_UNIFIED, /* a host's, which its GPU uses too, as on a GB10 */
    MEMORY_GPU,     /* a GPU's own */
};

/* What is kept out of the plan, of `bytes` that are available with nothing loaded. It holds NCCL's
 * buffers, the kernels' code, graphs, and whatever else the node runs. */
uint64_t memory_reserve(enum memory_kind kind, uint64_t bytes);

struct size_text {
    char text[32];
};

/* Such as "85.3 GiB". */
struct size_text spell_size(uint64_t bytes);

#endif
