#include "base/host/free_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Reads the number after `label` on the first line of `path` that begins with it. */
static bool read_figure(const char *path, const char *label, uint64_t *figure) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool found = false;
    char line[256];
    while (!found && fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        char *end = NULL;
        *figure = strtoull(line + strlen(label), &end, 10);
        found = end != line + strlen(label);
    }
    fclose(file);
    return found;
}

struct status host_free_bytes(uint64_t *bytes) {
    uint64_t kib = 0, limit = 0, used = 0;
    if (!read_figure("/proc/meminfo", "MemAvailable:", &kib))
        return status_error(STATUS_IO, "cannot read MemAvailable from /proc/meminfo");
    *bytes = kib * 1024;
    if (read_figure("/sys/fs/cgroup/memory.max", "", &limit) &&
        read_figure("/sys/fs/cgroup/memory.stat", "anon ", &used)) {
        uint64_t headroom = limit > used ? limit - used : 0;
        *bytes = headroom < *bytes ? headroom : *bytes;
    }
    return status_ok();
}

void host_memory_id(char id[NAME_BYTES]) {
    /* Boxed machines often have the same host name. */
    memset(id, 0, NAME_BYTES);
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file || !fgets(id, NAME_BYTES, file))
        gethostname(id, NAME_BYTES - 1);
    id[strcspn(id, "\n")] = '\0';
    if (file)
        fclose(file);
}
