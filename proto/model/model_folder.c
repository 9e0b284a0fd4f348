/* The cache keeps a model in models--OWNER--NAME. There, snapshots/COMMIT is a folder of links to
 * its files, and refs/BRANCH holds a commit's name. */
#include "proto/model/model_folder.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/model/pack_check.h"

typedef char path_text[PATH_MAX];
typedef char name_text[NAME_MAX + 1];

/* A path that is too long becomes empty, which names nothing. */
__attribute__((format(printf, 2, 3))) static const char *spell_path(path_text path,
                                                                    const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(path, PATH_MAX, format, arguments) >= PATH_MAX)
        path[0] = '\0';
    va_end(arguments);
    return path;
}

static bool is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

/* The places are tried in the order that the hub's own tools go by. */
static void find_cache(path_text cache) {
    static const char *const PLACES[][2] = {{"HF_HUB_CACHE", ""},
                                            {"HUGGINGFACE_HUB_CACHE", ""},
                                            {"HF_HOME", "/hub"},
                                            {"XDG_CACHE_HOME", "/huggingface/hub"},
                                            {"HOME", "/.cache/huggingface/hub"}};
    const char *home = getenv("HOME");
    for (size_t i = 0; i < sizeof PLACES / sizeof *PLACES; i++) {
        const char *top = getenv(PLACES[i][0]);
        if (top == NULL || top[0] == '\0')
            continue;
        bool from_home = home != NULL && strncmp(top, "~/", 2) == 0;
        spell_path(cache, "%s%s%s", from_home ? home : "", top + from_home, PLACES[i][1]);
        return;
    }
    spell_path(cache, "/.cache/huggingface/hub");
}

/* A name is words of letters, digits and "-_.", between slashes. None begins with a dot. */
static bool is_plain(const char *text) {
    bool at_start = true;
    for (; *text != '\0'; at_start = *text++ == '/')
        if (!isalnum((unsigned char)*text) && strchr(at_start ? "-_" : "-_./", *text) == NULL)
            return false;
    return !at_start;
}

/* Returns whether `given` has the form of a model's name. `*revision` is NULL if it names none. */
static bool split_name(const char *given, name_text name, const char **revision) {
    size_t length = strcspn(given, "@");
    *revision = given[length] == '@' ? given + length + 1 : NULL;
    snprintf(name, sizeof(name_text), "%.*s", (int)length, given);
    return length <= NAME_MAX && is_plain(name) && strchr(name, '/') == strrchr(name, '/') &&
           (*revision == NULL || is_plain(*revision));
}

static bool read_reference(const char *repository, const char *branch, name_text commit) {
    path_text path;
    FILE *file = fopen(spell_path(path, "%s/refs/%s", repository, branch), "re");
    if (file == NULL)
        return false;
    bool found = fscanf(file, "%255s", commit) == 1 && is_plain(commit);
    fclose(file);
    return found;
}

/* Returns how many there are, and gives one's name. */
static int list_snapshots(const char *repository, name_text commit) {
    path_text path;
    DIR *listing = opendir(spell_path(path, "%s/snapshots", repository));
    if (listing == NULL)
        return 0;
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        if (entry->d_name[0] != '.' && count++ == 0)
            snprintf(commit, sizeof(name_text), "%s", entry->d_name);
    }
    closedir(listing);
    return count;
}

/* A download of one commit leaves no refs/main. */
static struct status choose_commit(const char *repository, const char *revision, name_text commit) {
    if (read_reference(repository, revision != NULL ? revision : "main", commit))
        return status_ok();
    if (revision != NULL) {
        snprintf(commit, sizeof(name_text), "%s", revision);
        return status_ok();
    }
    int count = list_snapshots(repository, commit);
    if (count == 0)
        return status_error(STATUS_IO, "%s has no snapshot; download the model again", repository);
    if (count > 1)
        return status_error(STATUS_INVALID,
                            "%s has %d snapshots and no refs/main; add one to the name, as in @%s",
                            repository, count, commit);
    return status_ok();
}

static struct status find_in_cache(const char *revision, struct model_folder *folder) {
    path_text cache, repository, snapshot;
    name_text commit;
    const char *name = folder->name, *slash = strchr(name, '/');
    find_cache(cache);
    if (slash != NULL)
        spell_path(repository, "%s/models--%.*s--%s", cache, (int)(slash - name), name, slash + 1);
    else
        spell_path(repository, "%s/models--%s", cache, name);
    if (!is_folder(repository))
        return status_error(STATUS_IO,
                            "it is neither a folder nor a model in the Hugging Face cache at %s "
                            "(%s); run `hf download %s`, or set HF_HUB_CACHE",
                            cache, strerror(errno), name);
    TRY(choose_commit(repository, revision, commit));
    if (realpath(spell_path(snapshot, "%s/snapshots/%s", repository, commit), folder->dir) == NULL)
        return status_error(STATUS_IO, "%s: %s; download that revision", snapshot, strerror(errno));
    return status_ok();
}

struct status model_folder_find(const char *given, struct model_folder *folder) {
    const char *revision;
    bool exists = realpath(given, folder->dir) != NULL;
    int error = exists ? ENOTDIR : errno;
    if (exists && is_folder(folder->dir)) {
        snprintf(folder->name, sizeof folder->name, "%s", strrchr(folder->dir, '/') + 1);
        return status_ok();
    }
    if (exists)
        TRY(pack_check_folder(given)); /* A GGUF model is one file. */
    if (!exists && split_name(given, folder->name, &revision))
        return status_within(find_in_cache(revision, folder), "--model %s", given);
    return status_error(STATUS_IO,
                        "%.300s: %s; --model names a checkpoint's folder, or OWNER/NAME in the "
                        "Hugging Face cache",
                        given, strerror(error));
}
