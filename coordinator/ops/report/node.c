#include "coordinator/ops/report/node.h"

#include <dirent.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "coordinator/ops/report/command.h"
#include "coordinator/ops/report/text.h"

#define UNITS "/etc/systemd/system/"
#define ENABLED_UNITS UNITS "multi-user.target.wants/"

static const char DRIVER_FILE[] = "/proc/driver/nvidia/version";

struct path {
    char text[PATH_MAX];
};

static struct path under(const char *root, const char *name) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s%s", root, name);
    return path;
}

static bool exists(const char *root, const char *name) {
    struct stat facts;
    return lstat(under(root, name).text, &facts) == 0;
}

/* Only a process's name and state are read, since its command line may hold a key or a prompt. */
static void count_process(const char *root, long pid, struct node_state *state) {
    char name[64], *facts;
    snprintf(name, sizeof name, "/proc/%ld/stat", pid);
    if (failed(read_file_end(under(root, name).text, &facts)))
        return;
    if (strstr(facts, ") Z ") == NULL) {
        state->coordinators += strstr(facts, " (lockstep) ") != NULL;
        state->workers += strstr(facts, " (lockstep-worker) ") != NULL;
    }
    free(facts);
}

static void count_processes(const char *root, struct node_state *state) {
    DIR *listing = opendir(under(root, "/proc").text);
    if (listing == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        long pid = strtol(entry->d_name, NULL, 10);
        if (pid > 0 && pid != getpid())
            count_process(root, pid, state);
    }
    closedir(listing);
}

static double read_memory_gib(const char *root) {
    char *text;
    if (failed(read_file_end(under(root, "/proc/meminfo").text, &text)))
        return 0;
    const char *line = strstr(text, "MemTotal:");
    double kib = line != NULL ? strtod(line + strlen("MemTotal:"), NULL) : 0;
    free(text);
    return kib / (1 << 20);
}

struct node_state read_node_state(const char *root) {
    struct node_state state = {.is_worker_only =
                                   exists(root, ENABLED_UNITS "lockstep-worker.service") &&
                                   !exists(root, ENABLED_UNITS "lockstep-coordinator.service"),
                               .has_services = exists(root, UNITS "lockstep-worker.service"),
                               .has_gpu_driver = exists(root, DRIVER_FILE),
                               .memory_gib = read_memory_gib(root)};
    count_processes(root, &state);
    return state;
}

static void print_lines(const char *root, const char *name, const char *pattern, FILE *out) {
    char *text;
    struct status status = read_file_end(under(root, name).text, &text);
    if (failed(status)) {
        print_gap(out, status);
        return;
    }
    print_matching_lines(pattern, text, out);
    free(text);
}

static void print_services(FILE *out) {
    static const char PROPERTIES[] =
        "--property=Id,UnitFileState,ActiveState,SubState,Result,NRestarts,ExecMainStatus,"
        "DropInPaths";
    static const char *const SHOW[] = {"systemctl",
                                       "show",
                                       "--no-pager",
                                       PROPERTIES,
                                       "lockstep-coordinator.service",
                                       "lockstep-worker.service",
                                       NULL};
    fputs("\nServices:\n", out);
    print_command("systemctl", SHOW, TOOL_LIMIT_S, out);
}

void print_node(const char *root, const struct node_state *state, FILE *out) {
    static const char *const QUERY_GPUS[] = {
        "nvidia-smi", "--format=csv",
        "--query-gpu=name,driver_version,pstate,temperature.gpu,power.draw,clocks.sm,clocks.max.sm",
        NULL};
    struct utsname kernel;
    INVARIANT(uname(&kernel) == 0);
    fprintf(out, "%s: %s %s on %s, with %ld processors\n", kernel.nodename, kernel.sysname,
            kernel.release, kernel.machine, sysconf(_SC_NPROCESSORS_ONLN));
    print_lines(root, "/etc/os-release", "^PRETTY_NAME=", out);
    /* The rest of this file includes the serial number. */
    if (exists(root, "/etc/dgx-release"))
        print_lines(root, "/etc/dgx-release", "^DGX_(NAME|[A-Z]*_VERSION)=", out);
    print_lines(root, "/proc/meminfo", "^(Mem[A-Za-z]*|Cached|Swap(Total|Free)):", out);
    fputs("\nDriver and GPU:\n", out);
    print_lines(root, DRIVER_FILE, "^NVRM", out);
    print_command("nvidia-smi", QUERY_GPUS, TOOL_LIMIT_S, out);
    fprintf(out, "\nRunning here: %d of lockstep, and %d of lockstep-worker\n", state->coordinators,
            state->workers);
    if (state->has_services)
        print_services(out);
}
