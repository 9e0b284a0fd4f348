/* The variables that tell NCCL how to reach other nodes, derived from this machine. */
#ifndef WORKER_TRANSPORT_NCCL_NCCL_SETTINGS_H
#define WORKER_TRANSPORT_NCCL_NCCL_SETTINGS_H

#include <linux/limits.h>

#include "base/status.h"
#include "worker/transport/fabric.h"

enum {
    NCCL_WITH_SUBNET_ROUTING = 23007, /* as `struct nccl_library` has it */
    MAX_NCCL_SETTINGS = 12,
};

struct nccl_site {
    struct fabric fabric;
    char interface[PORT_NAME_BYTES]; /* that leads to the coordinator; empty for loopback */
    int32_t ranks, version;
    bool unified_memory;
    bool is_ring; /* The group is to do without a path between the opposite nodes of four. */
};

struct nccl_settings {
    struct nccl_setting {
        const char *name;
        char value[512];
        bool is_users; /* from the environment or one of NCCL's files, and left as it is */
    } items[MAX_NCCL_SETTINGS];
    int32_t count;
};

struct nccl_library {
    struct status found;
    int32_t version; /* 2.28.9 is 22809, and none is 0. */
    char path[PATH_MAX];
};

/* Loads the library, but does not start it. */
struct nccl_library nccl_library_find(void);

/* Fills in the fabric, the interface and the version, which is 0 without the library. */
void nccl_site_read(const char *root, const char *coordinator, struct nccl_site *site);

void nccl_settings_derive(const struct nccl_site *site, struct nccl_settings *settings);

/* NCCL reads them once, so only the first call has an effect. */
void nccl_settings_apply(const struct nccl_settings *settings);

/* Whether other settings than these have been applied. */
bool nccl_settings_are_stale(const struct nccl_settings *settings);

/* A variable as NCCL will see it, or NULL. */
const char *nccl_variable(const char *name);

#endif
