#include <dlfcn.h>
#include <stdio.h>

#include "worker/doctor/checks.h"

enum { OLDEST_TRIED_NCCL = 22803 };

static void check_driver(const struct reporter *reporter, const char *root) {
    char release[64];
    if (!read_line(release, sizeof release, "%s/sys/module/nvidia/version", root))
        snprintf(release, sizeof release, "an unknown release");
    int cuda = 0;
    int (*get_version)(int *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDriverGetVersion");
    if (get_version)
        get_version(&cuda);
    report(reporter, GRADE_OK, "driver", "%s, for CUDA %d.%d", release, cuda / 1000,
           cuda % 1000 / 10);
    report_fact(reporter, "driver", "the driver", "%s", release);
}

static void check_nccl(const struct reporter *reporter, int32_t ranks) {
    int32_t code = 0;
    struct status status = nccl_version(&code);
    if (failed(status)) {
        report(reporter, ranks > 1 ? GRADE_FAILURE : GRADE_WARNING, "nccl",
               "several GPU ranks need NCCL: %s", status.message);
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
    check_nccl(reporter, ranks);
}
