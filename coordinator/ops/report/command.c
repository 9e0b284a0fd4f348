#include "coordinator/ops/report/command.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "coordinator/ops/report/text.h"

enum { POLL_US = 5000 };

/* The command stays in our process group, so that Ctrl-C ends it too. */
static int start(const char *const *words, int output, int errors, pid_t *pid) {
    posix_spawn_file_actions_t streams;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&streams, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&streams, errors, STDERR_FILENO);
    int error = posix_spawnp(pid, words[0], &streams, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&streams);
    return error;
}

/* A command that is killed is not awaited, since one that hangs in a driver never ends. */
static struct status await(const char *name, pid_t pid, double limit_s) {
    int64_t deadline_ms = monotonic_ms() + (int64_t)(1000 * limit_s);
    int result = 0;
    while (waitpid(pid, &result, WNOHANG) == 0) {
        if (monotonic_ms() > deadline_ms) {
            kill(pid, SIGKILL);
            return status_error(STATUS_ABORTED, "%s did not finish within %g s", name, limit_s);
        }
        usleep(POLL_US);
    }
    if (WIFSIGNALED(result))
        return status_error(STATUS_ABORTED, "%s was killed by signal %d (%s)", name,
                            WTERMSIG(result), strsignal(WTERMSIG(result)));
    if (WEXITSTATUS(result) != 0)
        return status_error(STATUS_ABORTED, "%s exited with code %d", name, WEXITSTATUS(result));
    return status_ok();
}

/* Closes the descriptor. */
static char *take_text(int descriptor) {
    FILE *stream = fdopen(descriptor, "r");
    INVARIANT(stream != NULL && fseek(stream, 0, SEEK_SET) == 0);
    char *text = read_stream_end(stream);
    fclose(stream);
    return text;
}

struct command_result run_command(const char *name, const char *const *words, double limit_s) {
    /* These files are in memory, so a full disk loses nothing. */
    int output = memfd_create("output", MFD_CLOEXEC), errors = memfd_create("errors", MFD_CLOEXEC);
    INVARIANT(output >= 0 && errors >= 0);
    pid_t pid;
    int error = start(words, output, errors, &pid);
    struct status ending =
        error != 0 ? status_error(STATUS_IO, "cannot run %s: %s", words[0], strerror(error))
                   : await(name, pid, limit_s);
    return (struct command_result){take_text(output), take_text(errors), ending};
}

void command_result_free(struct command_result *result) {
    free(result->output);
    free(result->errors);
}

void print_command(const char *name, const char *const *words, double limit_s, FILE *out) {
    struct command_result result = run_command(name, words, limit_s);
    fprintf(out, "%s%s", result.output, result.errors);
    if (failed(result.ending) && result.output[0] == '\0')
        print_gap(out, result.ending);
    else if (failed(result.ending))
        fprintf(out, "%s\n", result.ending.message);
    command_result_free(&result);
}
