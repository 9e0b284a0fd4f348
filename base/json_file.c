#include "base/json_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/utf8.h"

static bool join_path(const char *dir, const char *name, char path[PATH_MAX]) {
    return snprintf(path, PATH_MAX, "%s/%s", dir, name) < PATH_MAX;
}

static struct status open_regular(const char *path, FILE **file) {
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return status_error(STATUS_IO, "%s: %s", path, strerror(errno));
    struct stat facts;
    if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        close(descriptor);
        return status_error(STATUS_IO, "%s: not a regular file", path);
    }
    *file = fdopen(descriptor, "r");
    INVARIANT(*file != NULL);
    return status_ok();
}

static void skip_byte_order_mark(FILE *file) {
    char start[3];
    if (fread(start, 1, sizeof start, file) != sizeof start ||
        memcmp(start, BYTE_ORDER_MARK, sizeof start) != 0)
        rewind(file);
}

/* A clone without Git LFS has a few such lines in the place of a large file, as tokenizer.json is.
 */
static bool is_lfs_pointer(FILE *file) {
    static const char START[] = "version https://git-lfs";
    char start[sizeof START];
    rewind(file);
    return fgets(start, sizeof start, file) != NULL && strcmp(start, START) == 0;
}

struct status json_file_read(const char *dir, const char *name, json_t **object) {
    *object = NULL;
    char path[PATH_MAX];
    if (!join_path(dir, name, path))
        return status_error(STATUS_INVALID, "the path of %s is too long", name);
    FILE *file;
    TRY(open_regular(path, &file));
    skip_byte_order_mark(file);
    json_error_t error;
    json_t *value = json_loadf(file, JSON_ALLOW_NUL, &error);
    bool is_pointer = value == NULL && is_lfs_pointer(file);
    fclose(file);

    if (is_pointer)
        return status_error(STATUS_INVALID, "%s is a Git LFS pointer: download the file itself",
                            path);
    if (value == NULL)
        return status_error(STATUS_INVALID, "%s: malformed JSON at line %d: %s", path, error.line,
                            error.text);
    if (!json_is_object(value)) {
        json_decref(value);
        return status_error(STATUS_INVALID, "%s: not a JSON object", path);
    }
    *object = value;
    return status_ok();
}

bool file_exists(const char *dir, const char *name) {
    char path[PATH_MAX];
    return join_path(dir, name, path) && access(path, F_OK) == 0;
}
