#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "worker/doctor/checks.h"

enum { OLDEST_TRIED_NCCL = 22803 };

void read_driver_release(const char *root, char release[NAME_BYTES]) {
    if (!read_line(release, NAME_BYTES, "%s/sys/module/nvidia/version", root))
        snprintf(release, NAME_BYTES, "an unknown release");
}

static void check_driver(const struct reporter *reporter, const char *root) {
    char release[NAME_BYTES];
    read_driver_release(root, release);
    int cuda = 0;
    int (*get_version)(int *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDriverGetVersion");
    if (get_version)
        get_version(&cuda);
    report(reporter, GRADE_OK, "driver", "%s, for CUDA %d.%d", release, cuda / 1000,
           cuda % 1000 / 10);
    report_fact(reporter, "driver", "the driver", "%s", release);
}

static const char HOME_REMEDY[] = "copy it to /opt/lockstep/lib/libnccl.so.2 on every node";

/* Reads a name that ends like libnccl.so.2.30.7. */
static int32_t version_in_name(const char *path) {
    char *end = NULL;
    long minor = strtol(strrchr(path, '/') + strlen("/libnccl.so.2."), &end, 10);
    long patch = *end == '.' ? strtol(end + 1, NULL, 10) : 0;
    return 20000 + 100 * (int32_t)(minor % 100) + (int32_t)(patch % 100);
}

/* NVIDIA's playbook builds NCCL in ~/nccl, which only that user's own shell puts on the path. */
static void check_home_builds(const struct reporter *reporter, const char *root,
                              const struct nccl_library *library) {
    if (strncmp(library->path, "/home/", strlen("/home/")) == 0 ||
        strncmp(library->path, "/root/", strlen("/root/")) == 0)
        report(reporter, GRADE_WARNING, "nccl",
               "%.300s is in a home folder, where the services will not find it; %s", library->path,
               HOME_REMEDY);
    char pattern[PATH_MAX];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/home/*/nccl/build/lib/libnccl.so.2.*", root);
    if (glob(pattern, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (version_in_name(found.gl_pathv[i]) > library->version)
            report(reporter, GRADE_WARNING, "nccl",
                   "%.300s is newer than any NCCL that this worker finds; to use it, %s",
                   found.gl_pathv[i], HOME_REMEDY);
    globfree(&found);
}

void check_nccl(const struct reporter *reporter, const char *root,
                const struct nccl_library *library, int32_t ranks) {
    int32_t code = library->version;
    check_home_builds(reporter, root, library);
    if (failed(library->found)) {
        /* The services' user cannot look into most home folders, so the remedy is here too. */
        report(reporter, ranks > 1 ? GRADE_FAILURE : GRADE_WARNING, "nccl",
               "several GPU ranks need NCCL: %.280s. If it was built in a home folder, %s",
               library->found.message, HOME_REMEDY);
        return;
    }
    char version[48];
    snprintf(version, sizeof version, "%d.%d.%d", code / 10000, code / 100 % 100, code % 100);
    if (code < OLDEST_TRIED_NCCL)
        report(reporter, GRADE_WARNING, "nccl",
               "%s is older than any that Lockstep has run with; install 2.28.3 or later", version);
    else
        report(reporter, GRADE_OK, "nccl", "%s", version);
    report_fact(reporter, "nccl", "NCCL", "%s", version);
}

void check_software(const struct reporter *reporter, const char *root, const struct device *device,
                    const struct status *no_gpu, int32_t ranks) {
    char boot[NAME_BYTES];
    if (read_line(boot, sizeof boot, "%s/proc/sys/kernel/random/boot_id", root))
        report_fact(reporter, "machine", "boot", "%s", boot);
    if (device->kind == DEVICE_CPU) {
        if (failed(*no_gpu))
            report(reporter, GRADE_WARNING, "device",
                   "it computes on the CPU: %s; if there is a GPU, see that nvidia-smi lists it",
                   no_gpu->message);
        else
            report(reporter, GRADE_OK, "device", "the CPU, as asked");
        return;
    }
    report(reporter, GRADE_OK, "device", "%s, with %d multiprocessors and %s memory", device->name,
           device->multiprocessors, device->memory_id[0] == '\0' ? "the host's" : "its own");
    report_fact(reporter, "device", "the GPU", "%s", device->name);
    check_driver(reporter, root);
    struct nccl_library nccl = nccl_library_find();
    check_nccl(reporter, root, &nccl, ranks);
}
