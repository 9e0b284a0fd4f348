#include "coordinator/group/local_workers.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/clock.h"

enum { STOP_GRACE_MS = 3000, STOP_POLL_US = 2000, EXIT_CANNOT_RUN = 127 };

/* Runs between fork and exec in a threaded program, so it makes system calls only. */
__attribute__((noreturn)) static void become_worker(pid_t parent, const char *const *words) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(EXIT_CANNOT_RUN);
    /* Ctrl-C is for the coordinator, which then ends its workers in order. Outside the terminal's
     * foreground group, they must still be able to write to it. */
    setpgid(0, 0);
    signal(SIGTTOU, SIG_IGN);
    /* Standard output is the reply's. Libraries such as NCCL log there. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execv(words[0], (char *const *)words);
    _exit(EXIT_CANNOT_RUN);
}

struct status local_workers_start(struct local_workers *workers,
                                  const struct worker_command *command, int32_t count) {
    if (access(command->program, X_OK) != 0)
        return status_error(STATUS_IO, "cannot run %s: %s; it belongs beside lockstep",
                            command->program, strerror(errno));
    pid_t parent = getpid();
    for (int32_t index = 0; index < count; index++) {
        char gpu[16];
        snprintf(gpu, sizeof gpu, "%d", index);
        const char *words[] = {
            command->program, "--coordinator", command->endpoint, "--model", command->model_dir,
            "--device",       command->device, "--gpu",           gpu,       NULL};
        pid_t pid = fork();
        if (pid < 0)
            return status_error(STATUS_IO, "cannot start a worker: %s", strerror(errno));
        if (pid == 0)
            become_worker(parent, words);
        workers->pids[index] = pid;
    }
    return status_ok();
}

bool local_workers_reap(struct local_workers *workers, struct worker_exit *ended) {
    for (int32_t index = 0; index < MAX_RANKS; index++) {
        int result = 0;
        ended->pid = workers->pids[index];
        if (ended->pid == 0 || waitpid(ended->pid, &result, WNOHANG) == 0)
            continue;
        workers->pids[index] = 0;
        if (WIFSIGNALED(result))
            snprintf(ended->how, sizeof ended->how, "was killed by signal %d (%s)",
                     WTERMSIG(result), strsignal(WTERMSIG(result)));
        else
            snprintf(ended->how, sizeof ended->how, "exited with code %d", WEXITSTATUS(result));
        return true;
    }
    return false;
}

/* Returns how many there are. */
static int32_t signal_all(const struct local_workers *workers, int number) {
    int32_t count = 0;
    for (int32_t index = 0; index < MAX_RANKS; index++) {
        if (workers->pids[index] != 0) {
            kill(workers->pids[index], number);
            count++;
        }
    }
    return count;
}

void local_workers_stop(struct local_workers *workers) {
    int32_t left = signal_all(workers, SIGTERM);
    signal_all(workers, SIGCONT);
    int64_t kill_at_ms = monotonic_ms() + STOP_GRACE_MS;
    while (left > 0) {
        struct worker_exit ended;
        if (local_workers_reap(workers, &ended)) {
            left--;
            continue;
        }
        if (monotonic_ms() > kill_at_ms)
            signal_all(workers, SIGKILL);
        usleep(STOP_POLL_US);
    }
}
