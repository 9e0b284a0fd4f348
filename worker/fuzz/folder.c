#include "worker/fuzz/folder.h"

#include <ftw.h>
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/status.h"

static char folder[PATH_MAX / 2];

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_folder(void) {
    if (folder[0] == '\0') {
        const char *parent = getenv("TEST_TMPDIR");
        snprintf(folder, sizeof folder, "%s/lockstep-fuzz-XXXXXX", parent ? parent : P_tmpdir);
        INVARIANT(mkdtemp(folder) != NULL);
        atexit(remove_folder);
    }
    return folder;
}

int fuzz_file(const char *name) {
    int file = memfd_create(name, 0);
    char path[PATH_MAX], target[32];
    snprintf(path, sizeof path, "%s/%.*s", fuzz_folder(), (int)strcspn(name, "/"), name);
    if (strchr(name, '/'))
        mkdir(path, S_IRWXU);
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), name);
    snprintf(target, sizeof target, "/proc/self/fd/%d", file);
    INVARIANT(file >= 0 && symlink(target, path) == 0);
    return file;
}

void fuzz_write(int file, size_t offset, const void *data, size_t size) {
    INVARIANT(pwrite(file, data, size, (off_t)offset) == (ssize_t)size);
}

void fuzz_replace(int file, const void *data, size_t size) {
    INVARIANT(ftruncate(file, 0) == 0);
    fuzz_write(file, 0, data, size);
}
