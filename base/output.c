#include "base/output.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

static int output_error;

void flush_output(void) {
    fflush(stdout);
    if (ferror(stdout) && output_error == 0)
        output_error = errno;
}

static void check_output(void) {
    errno = EIO; /* The cause of a failure that nobody noted is lost by now. */
    flush_output();
    if (!ferror(stdout))
        return;
    log_line("cannot write to standard output: %s", strerror(output_error));
    _exit(EXIT_FAILURE);
}

void guard_output(void) {
    signal(SIGXFSZ, SIG_IGN);
    INVARIANT(atexit(check_output) == 0);
}

struct status write_whole_file(int descriptor, const char *path, const char *bytes, size_t length) {
    if (descriptor < 0)
        return status_error(STATUS_IO, "cannot create %s: %s", path, strerror(errno));
    FILE *file = fdopen(descriptor, "w");
    INVARIANT(file != NULL);
    bool written = fwrite(bytes, 1, length, file) == length;
    if (fclose(file) == 0 && written)
        return status_ok();
    struct status failure = status_error(STATUS_IO, "cannot write %s: %s", path, strerror(errno));
    struct stat facts;
    if (lstat(path, &facts) == 0 && S_ISREG(facts.st_mode))
        unlink(path);
    return failure;
}
