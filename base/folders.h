#ifndef BASE_FOLDERS_H
#define BASE_FOLDERS_H

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

/* Makes each missing folder whose name ends at a slash of `path`, for its owner alone. Returns the
 * errno of the first that could not be made, or 0. The path is cut and mended in place. */
static inline int make_parent_folders(char *path) {
    int error = 0;
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, S_IRWXU) != 0 && errno != EEXIST && error == 0)
            error = errno;
        *slash = '/';
    }
    return error;
}

#endif
