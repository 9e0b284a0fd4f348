/* These functions read what the host says of its memory. */
#ifndef BASE_HOST_FREE_MEMORY_H
#define BASE_HOST_FREE_MEMORY_H

#include <stdint.h>

#include "base/host/device_kind.h"
#include "base/status.h"

/* Gives the host's MemAvailable, or its control groups' headroom if that is less. */
struct status host_free_bytes(uint64_t *bytes);

/* Returns the least headroom of the control group `group`, such as "/system.slice/a.service", and
 * of those above it, in the hierarchy that is mounted at `root`. With no limit it is UINT64_MAX. */
uint64_t control_group_headroom(const char *root, const char *group);

/* These facts matter where a GPU takes its memory from the host's. What cannot be read is 0. */
struct memory_state {
    uint64_t unused_bytes; /* This is MemFree, which leaves the page cache out. */
    uint64_t cma_total_bytes, cma_free_bytes;
    bool has_gpu_driver;
    /* From release 590 on, NVIDIA's driver keeps freed pages in pools, which MemAvailable leaves
     * out. */
    bool driver_keeps_memory;
};

/* `root` is put before /proc. */
struct memory_state memory_state_read(const char *root);

/* Processes that share the host's memory get the same id. */
void host_memory_id(char id[NAME_BYTES]);

#endif
