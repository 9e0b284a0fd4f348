#include "coordinator/group/local_workers.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "proto/messages/cache.h"

enum {
    FIRST_BACK_OFF_MS = 250,
    MOST_DOUBLINGS = 7,
    STOP_GRACE_MS = 3000,
    STOP_POLL_US = 2000,
    EXIT_CANNOT_RUN = 127,
    MAX_WORDS = 24,
};

/* Runs between fork and exec in a threaded program, so it makes system calls only. */
__attribute__((noreturn)) static void become_worker(pid_t parent, const char *const *words) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(EXIT_CANNOT_RUN);
    /* Ctrl-C is for the coordinator, which then ends its workers in order. Outside the terminal's
     * foreground group, they must still be able to write to it. */
    setpgid(0, 0);
    signal(SIGTTOU, SIG_IGN);
    /* A client's connection must not be held open by a worker that started during it. */
    close_range(STDERR_FILENO + 1, ~0U, 0);
    /* Standard output is the reply's. Libraries such as NCCL log there. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execv(words[0], (char *const *)words);
    _exit(EXIT_CANNOT_RUN);
}

static struct status start_one(struct local_workers *workers, int32_t index) {
    const struct worker_command *command = &workers->command;
    char gpu[16];
    snprintf(gpu, sizeof gpu, "%d", index);
    const char *words[MAX_WORDS] = {command->program, "--no-banner"};
    const char *flags[][2] = {{"--coordinator", command->endpoint},
                              {"--model", command->model_dir},
                              {"--device", command->device},
                              {"--gpu", gpu},
                              {"--cache-dir", command->cache_dir}};
    size_t count = 2;
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
        if (flags[i][1] == NULL)
            continue;
        words[count++] = flags[i][0];
        words[count++] = flags[i][1];
    }
    /* The variables that a worker inherits may name a precision that our own flags overrode. */
    char settings[PRECISION_SETTINGS][32];
    for (int32_t i = 0; i < PRECISION_SETTINGS; i++) {
        snprintf(settings[i], sizeof settings[i], "--%s=%s", PRECISION_FLAGS[i].name,
                 PRECISION_FLAGS[i].words[command->precision.settings[i]]);
        words[count++] = settings[i];
    }
    words[count] = command->allow_faults ? "--allow-faults" : NULL;
    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        return status_error(STATUS_IO, "cannot start a worker: %s", strerror(errno));
    if (pid == 0)
        become_worker(parent, words);
    workers->pids[index] = pid;
    return status_ok();
}

struct status local_workers_start(struct local_workers *workers,
                                  const struct worker_command *command, int32_t count) {
    if (access(command->program, X_OK) != 0)
        return status_error(STATUS_IO, "cannot run %s: %s; it belongs beside lockstep",
                            command->program, strerror(errno));
    workers->command = *command;
    workers->count = count;
    for (int32_t index = 0; index < count; index++)
        TRY(start_one(workers, index));
    return status_ok();
}

struct status local_workers_restart(struct local_workers *workers) {
    for (int32_t index = 0; index < workers->count; index++) {
        int32_t restarts = workers->restarts[index];
        int64_t wait_ms = restarts > 0 ? FIRST_BACK_OFF_MS << MIN(restarts - 1, MOST_DOUBLINGS) : 0;
        if (workers->pids[index] != 0 || monotonic_ms() - workers->ended_ms[index] < wait_ms)
            continue;
        workers->restarts[index]++;
        workers->mute[index] = true;
        workers->ended_ms[index] = monotonic_ms();
        TRY(start_one(workers, index));
    }
    return status_ok();
}

void local_workers_forgive(struct local_workers *workers) {
    memset(workers->restarts, 0, sizeof workers->restarts);
}

void local_workers_note_hello(struct local_workers *workers, pid_t pid) {
    for (int32_t index = 0; index < workers->count; index++)
        workers->mute[index] &= workers->pids[index] != pid;
}

void local_workers_kill_mute(struct local_workers *workers, int64_t patience_ms) {
    for (int32_t index = 0; index < workers->count; index++) {
        if (!workers->mute[index] || workers->pids[index] == 0)
            continue;
        int32_t doublings = MIN(MAX(workers->restarts[index] - 1, 0), MOST_DOUBLINGS);
        int64_t waited_ms = monotonic_ms() - workers->ended_ms[index];
        if (waited_ms <= patience_ms << doublings)
            continue;
        log_line("a restarted worker (pid %d) has said nothing for %.0f s, and is replaced",
                 workers->pids[index], 1e-3 * (double)waited_ms);
        workers->mute[index] = false;
        kill(workers->pids[index], SIGKILL);
    }
}

void local_workers_kill(const struct local_workers *workers, pid_t pid) {
    for (int32_t index = 0; index < workers->count; index++)
        if (pid != 0 && workers->pids[index] == pid)
            kill(pid, SIGKILL);
}

bool local_workers_reap(struct local_workers *workers, struct worker_exit *ended) {
    for (int32_t index = 0; index < MAX_RANKS; index++) {
        int result = 0;
        ended->pid = workers->pids[index];
        if (ended->pid == 0 || waitpid(ended->pid, &result, WNOHANG) == 0)
            continue;
        workers->pids[index] = 0;
        workers->ended_ms[index] = monotonic_ms();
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
    int64_t kill_at_ms =
        monotonic_ms() + STOP_GRACE_MS + (workers->command.cache_dir != NULL ? FLUSH_MS : 0);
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
