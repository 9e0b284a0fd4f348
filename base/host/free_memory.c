#include "base/host/free_memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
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

uint64_t control_group_headroom(const char *root, const char *group) {
    uint64_t least = UINT64_MAX;
    for (int length = (int)strlen(group); length >= 0; length--) {
        if (group[length] != '/' && group[length] != '\0')
            continue;
        char limit_path[PATH_MAX], use_path[PATH_MAX];
        snprintf(limit_path, sizeof limit_path, "%s%.*s/memory.max", root, length, group);
        snprintf(use_path, sizeof use_path, "%s%.*s/memory.stat", root, length, group);
        uint64_t limit = 0, used = 0;
        if (read_figure(limit_path, "", &limit) && read_figure(use_path, "anon ", &used))
            least = MIN(least, limit > used ? limit - used : 0);
    }
    return least;
}

/* The line for version 2 of control groups reads "0::/path". Without one, `group` stays as it is.
 */
static void read_own_group(char group[PATH_MAX]) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);)
        if (strncmp(line, "0::", 3) == 0)
            snprintf(group, PATH_MAX, "%.*s", (int)strcspn(line + 3, "\n"), line + 3);
    fclose(file);
}

struct status host_free_bytes(uint64_t *bytes) {
    uint64_t kib = 0;
    if (!read_figure("/proc/meminfo", "MemAvailable:", &kib))
        return status_error(STATUS_IO, "cannot read MemAvailable from /proc/meminfo");
    char group[PATH_MAX] = "";
    read_own_group(group);
    uint64_t headroom = control_group_headroom("/sys/fs/cgroup", group);
    *bytes = MIN(kib * 1024, headroom);
    return status_ok();
}

static uint64_t meminfo_bytes(const char *meminfo, const char *label) {
    uint64_t kib = 0;
    return read_figure(meminfo, label, &kib) ? kib * 1024 : 0;
}

struct memory_state memory_state_read(const char *root) {
    char meminfo[PATH_MAX], parameters[PATH_MAX];
    snprintf(meminfo, sizeof meminfo, "%s/proc/meminfo", root);
    snprintf(parameters, sizeof parameters, "%s/proc/driver/nvidia/params", root);
    /* The driver prints this mask of page sizes in decimal. Older releases have no such line. */
    uint64_t pooled_sizes = 0;
    read_figure(parameters, "EnableSystemMemoryPools:", &pooled_sizes);
    return (struct memory_state){.unused_bytes = meminfo_bytes(meminfo, "MemFree:"),
                                 .cma_total_bytes = meminfo_bytes(meminfo, "CmaTotal:"),
                                 .cma_free_bytes = meminfo_bytes(meminfo, "CmaFree:"),
                                 .has_gpu_driver = access(parameters, F_OK) == 0,
                                 .driver_keeps_memory = pooled_sizes != 0};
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
