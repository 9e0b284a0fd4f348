#include "base/host/memory.h"

#include <stdio.h>
#include <sys/param.h>

#define GIB (UINT64_C(1) << 30)

/* A GB10 that runs out of memory freezes, where another host would end a process. */
uint64_t memory_reserve(enum memory_kind kind, uint64_t bytes) {
    if (kind == MEMORY_HOST)
        return bytes / 10;
    return kind == MEMORY_UNIFIED ? MIN(12 * GIB, bytes / 2) : MIN(3 * GIB, bytes);
}

struct size_text spell_size(uint64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes / 1024;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++)
        amount /= 1024;
    struct size_text size;
    snprintf(size.text, sizeof size.text, "%.1f %s", amount, units[unit]);
    return size;
}
