/* A host can compute on these kinds of device. */
#ifndef BASE_HOST_DEVICE_KIND_H
#define BASE_HOST_DEVICE_KIND_H

enum device_kind { DEVICE_CPU, DEVICE_CUDA };

static inline const char *device_kind_name(enum device_kind kind) {
    return kind == DEVICE_CUDA ? "cuda" : "cpu";
}

/* The name of a host, a device or a memory has this much room. */
enum { NAME_BYTES = 128 };

#endif
