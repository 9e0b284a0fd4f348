#include "base/host/user_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

/* A folder that cannot be made shows when the file is created. */
static void make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

struct status user_cache_write(const char *name, const void *bytes, size_t length) {
    char path[PATH_MAX], draft[PATH_MAX + sizeof ".XXXXXX"];
    TRY(user_cache_path(name, path));
    make_parents(path);
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0)
        return status_error(STATUS_IO, "cannot write %.300s: %s", path, strerror(errno));
    FILE *file = fdopen(descriptor, "wb");
    INVARIANT(file != NULL);
    bool written = fwrite(bytes, 1, length, file) == length;
    if (fclose(file) == 0 && written && rename(draft, path) == 0)
        return status_ok();
    struct status status =
        status_error(STATUS_IO, "cannot write %.300s: %s", path, strerror(errno));
    unlink(draft);
    return status;
}
