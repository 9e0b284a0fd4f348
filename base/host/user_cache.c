#include "base/host/user_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/folders.h"
#include "base/output.h"

struct status user_cache_path(const char *name, char path[PATH_MAX]) {
    const char *base = getenv("XDG_CACHE_HOME"), *folder = "lockstep";
    if (base == NULL || base[0] == '\0') {
        base = getenv("HOME");
        folder = ".cache/lockstep";
    }
    if (base == NULL || snprintf(path, PATH_MAX, "%s/%s/%s", base, folder, name) >= PATH_MAX)
        return status_error(STATUS_IO, "neither XDG_CACHE_HOME nor HOME names a folder");
    return status_ok();
}

struct status user_cache_write(const char *name, const void *bytes, size_t length) {
    char path[PATH_MAX], draft[PATH_MAX + sizeof ".XXXXXX"];
    TRY(user_cache_path(name, path));
    make_parent_folders(path); /* A folder that cannot be made shows when the file is created. */
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    TRY(write_whole_file(mkostemp(draft, O_CLOEXEC), draft, bytes, length));
    if (rename(draft, path) == 0)
        return status_ok();
    struct status status =
        status_error(STATUS_IO, "cannot write %.300s: %s", path, strerror(errno));
    unlink(draft);
    return status;
}
