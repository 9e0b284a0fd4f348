/* These functions read what the host says of its memory. */
#ifndef BASE_HOST_FREE_MEMORY_H
#define BASE_HOST_FREE_MEMORY_H

#include <stdint.h>

#include "base/host/device_kind.h"
#include "base/status.h"

/* Gives the host's MemAvailable, or its control group's headroom if that is less. */
struct status host_free_bytes(uint64_t *bytes);

/* Processes that share the host's memory get the same id. */
void host_memory_id(char id[NAME_BYTES]);

#endif
