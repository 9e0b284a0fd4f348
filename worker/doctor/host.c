#include "base/host/memory.h"
#include "worker/doctor/checks.h"

void check_driver_pools(const struct reporter *reporter, const struct memory_state *memory) {
    if (memory->driver_keeps_memory)
        report(reporter, GRADE_WARNING, "pools",
               "NVIDIA's driver keeps freed memory in pools that MemAvailable leaves out, so a "
               "restarted worker may be refused for lack of memory; put `options nvidia "
               "NVreg_EnableSystemMemoryPools=0` in /etc/modprobe.d/nvidia-pools.conf, run `sudo "
               "update-initramfs -u`, and reboot");
}

/* The pages that kexec handover sets aside count as free CMA, but belong to no CMA area. The remedy
 * slows the link on kernels that do not show this sign, so it is advised only then. */
void check_kexec_handover(const struct reporter *reporter, const struct memory_state *memory,
                          bool needs_rdma) {
    if (memory->cma_free_bytes > memory->cma_total_bytes)
        report(reporter, needs_rdma ? GRADE_FAILURE : GRADE_WARNING, "kho",
               "CmaFree (%s) is above CmaTotal (%s), so the kernel's kexec handover is on, and "
               "RDMA's ibv_reg_mr will fail once the weights fill the memory; install "
               "nvidia-spark-grub-kho, which boots with kho=off, and reboot",
               spell_size(memory->cma_free_bytes).text, spell_size(memory->cma_total_bytes).text);
}
