/* These functions say how much of a node's memory a plan may use, and write sizes as text. */
#ifndef BASE_HOST_MEMORY_H
#define BASE_HOST_MEMORY_H

#include <stdint.h>

enum memory_kind {
    MEMORY_HOST,    /* A CPU worker uses the host's memory. */
    MEMORY_UNIFIED, /* The host and its GPU share one memory, as on a GB10. */
    MEMORY_GPU,     /* The GPU has memory of its own. */
};

/* Returns the reserve that stays out of the plan, when `bytes` are available with nothing loaded.
 * The reserve holds NCCL's buffers, the kernels' code, graphs, and whatever else the node runs. */
uint64_t memory_reserve(enum memory_kind kind, uint64_t bytes);

struct size_text {
    char text[32];
};

/* Writes a size such as "85.3 GiB". */
struct size_text spell_size(uint64_t bytes);

#endif
