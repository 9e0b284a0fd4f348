/* What the host says of its memory. */
#ifndef BASE_HOST_FREE_MEMORY_H
#define BASE_HOST_FREE_MEMORY_H

#include <stdint.h>

#include "base/host/device_kind.h"
#include "base/status.h"

/* The host's MemAvailable, or its control group's headroom if that is less. */
struct status host_free_bytes(uint64_t *bytes);

/* Equal for processes that share the host's memory. */
void host_memory_id(char id[NAME_BYTES]);

#endif
