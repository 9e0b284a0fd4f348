#include "coordinator/ops/draft_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct status cannot_write(const char *name, int error) {
    return status_error(STATUS_IO, "cannot write %.400s: %s", name, strerror(error));
}

static bool is_pipe_or_device(const char *name) {
    struct stat facts;
    return stat(name, &facts) == 0 && !S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode);
}

/* A link to an earlier file stays a link, and that file keeps its permissions. */
static struct status open_beside(struct draft_file *draft) {
    struct stat earlier;
    bool exists = stat(draft->name, &earlier) == 0;
    if (!exists && errno != ENOENT)
        return cannot_write(draft->name, errno);
    if (exists && S_ISDIR(earlier.st_mode))
        return cannot_write(draft->name, EISDIR);
    if (!exists)
        snprintf(draft->target, PATH_MAX, "%s", draft->name);
    else if (access(draft->name, W_OK) != 0 || realpath(draft->name, draft->target) == NULL)
        return cannot_write(draft->name, errno);
    if (snprintf(draft->path, PATH_MAX, "%s.%d.tmp", draft->target, getpid()) >= PATH_MAX)
        return cannot_write(draft->name, ENAMETOOLONG);
    draft->stream = fopen(draft->path, "wxe");
    if (draft->stream == NULL)
        return cannot_write(draft->name, errno);
    if (exists)
        fchmod(fileno(draft->stream), earlier.st_mode & ACCESSPERMS);
    return status_ok();
}

struct status draft_file_open(const char *name, struct draft_file *draft) {
    *draft = (struct draft_file){.name = name};
    if (!is_pipe_or_device(name))
        return open_beside(draft);
    draft->stream = fopen(name, "we");
    return draft->stream != NULL ? status_ok() : cannot_write(name, errno);
}

struct status draft_file_commit(struct draft_file *draft) {
    bool is_beside = draft->path[0] != '\0';
    bool is_saved = fflush(draft->stream) == 0 && !ferror(draft->stream);
    if (is_saved && is_beside)
        is_saved = fsync(fileno(draft->stream)) == 0 && rename(draft->path, draft->target) == 0;
    struct status status = is_saved ? status_ok() : cannot_write(draft->name, errno);
    fclose(draft->stream);
    if (!is_saved && is_beside)
        unlink(draft->path);
    return status;
}

/* A pipe is not opened, since its reader would take the closing for the end of the text. */
struct status check_file_can_be_written(const char *name, off_t bytes) {
    if (name == NULL || is_pipe_or_device(name))
        return status_ok();
    struct draft_file draft = {.name = name};
    TRY(open_beside(&draft));
    unlink(draft.path);
    int error = posix_fallocate(fileno(draft.stream), 0, bytes);
    fclose(draft.stream);
    return error == 0 ? status_ok() : cannot_write(name, error);
}
