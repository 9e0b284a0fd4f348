#include "coordinator/ops/plan/stand_in.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stddef.h>
#include <sys/stat.h>

/* No file system compresses weights by nearly this much. */
enum { LEAST_SPARSENESS = 10 };

bool is_stand_in(const char *model_dir) {
    DIR *listing = opendir(model_dir);
    if (listing == NULL)
        return false;
    off_t stated_bytes = 0, stored_bytes = 0;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        struct stat facts;
        if (fnmatch("*.safetensors", entry->d_name, 0) == 0 &&
            fstatat(dirfd(listing), entry->d_name, &facts, 0) == 0) {
            stated_bytes += facts.st_size;
            stored_bytes += facts.st_blocks * S_BLKSIZE;
        }
    }
    closedir(listing);
    return stored_bytes <= stated_bytes / LEAST_SPARSENESS;
}
