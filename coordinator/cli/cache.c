/* `lockstep cache` lists or clears the disk cache of the machine that it runs on. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/host/memory.h"
#include "base/options.h"
#include "coordinator/cli/commands.h"
#include "proto/cache/cache_files.h"

/* A worker that is writing may add files while the folder is being emptied. */
enum { CLEARING_ROUNDS = 100 };

static int newest_first(const void *a, const void *b) {
    const struct listed_file *left = a, *right = b;
    return (left->used_ms < right->used_ms) - (left->used_ms > right->used_ms);
}

static void print_entry(int folder, const struct listed_file *listed, struct file_image *image) {
    char used[32], tokens[16];
    struct tm calendar;
    strftime(used, sizeof used, "%F %T", localtime_r(&(time_t){listed->used_ms / 1000}, &calendar));
    enum file_verdict verdict = cache_file_read(folder, listed->file, image);
    const struct stored_entry *stored = image_payload(image);
    if (verdict == FILE_SOUND)
        snprintf(tokens, sizeof tokens, "%d", summary_length(&stored->summary));
    else
        snprintf(tokens, sizeof tokens, "%s", verdict == FILE_FOREIGN ? "foreign" : "damaged");
    printf("%016" PRIx64 "  %016" PRIx64 "  %9s  %s\n", listed->file.identity,
           listed->file.key.high, tokens, used);
}

static struct status list_entries(int folder) {
    struct listed_file *files;
    size_t count, entries = 0;
    TRY(cache_folder_list(folder, &files, &count));
    qsort(files, count, sizeof *files, newest_first);
    struct file_image image = {aligned_alloc(FILE_BLOCK_BYTES, MAX_ENTRY_FILE_BYTES),
                               .capacity = MAX_ENTRY_FILE_BYTES};
    INVARIANT(image.bytes != NULL);
    uint64_t bytes = 0;
    for (const struct listed_file *listed = files; listed < files + count; listed++) {
        bytes += listed->bytes;
        if (listed->file.kind != FILE_ENTRY)
            continue;
        if (entries++ == 0)
            printf("%-16s  %-16s  %9s  %s\n", "identity", "key", "tokens", "last used");
        print_entry(folder, listed, &image);
    }
    printf("%zu %s in %s\n", entries, entries == 1 ? "entry" : "entries", spell_size(bytes).text);
    free(image.bytes);
    free(files);
    return status_ok();
}

static struct status remove_files(int folder, size_t *count, uint64_t *bytes) {
    struct listed_file *files;
    TRY(cache_folder_list(folder, &files, count));
    struct status status = status_ok();
    for (size_t i = 0; i < *count && !failed(status); i++) {
        struct file_name name = cache_file_name(files[i].file);
        if (unlinkat(folder, name.text, 0) == 0)
            *bytes += files[i].bytes;
        else if (errno != ENOENT)
            status = status_error(STATUS_IO, "cannot remove %s: %s", name.text, strerror(errno));
    }
    free(files);
    return status;
}

/* A running worker sees that the folder is gone, and begins a new one. A folder that has others'
 * files in it stays. */
static struct status clear_entries(int parent, int folder) {
    uint64_t bytes = 0;
    size_t count = 1;
    for (int32_t round = 0; round < CLEARING_ROUNDS && count > 0; round++) {
        TRY(remove_files(folder, &count, &bytes));
        if (unlinkat(parent, CACHE_FOLDER, AT_REMOVEDIR) == 0)
            break;
    }
    printf("removed %s\n", spell_size(bytes).text);
    return status_ok();
}

static struct status visit(const char *path, bool clears) {
    int parent = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return status_error(STATUS_IO, "%s", strerror(errno));
    int folder = openat(parent, CACHE_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct status status = status_ok();
    if (folder >= 0) {
        status = clears ? clear_entries(parent, folder) : list_entries(folder);
        close(folder);
    } else if (errno == ENOENT) {
        puts("the cache is empty");
    } else {
        status = status_error(STATUS_IO, CACHE_FOLDER ": %s", strerror(errno));
    }
    close(parent);
    return status;
}

/* A campaign of `lockstep chaos` leaves a cache of its own inside the workers' folder. */
static struct status visit_campaign(const char *cache_path, bool clears) {
    char *path, *files_path;
    INVARIANT(asprintf(&path, "%s/chaos", cache_path) >= 0);
    INVARIANT(asprintf(&files_path, "%s/" CACHE_FOLDER, path) >= 0);
    struct status status = status_ok();
    if (access(files_path, F_OK) == 0 || (errno != ENOENT && errno != ENOTDIR)) {
        printf("\nleft by lockstep chaos in %s:\n", path);
        status = status_within(visit(path, clears), "the cache in %s", path);
    }
    free(files_path);
    free(path);
    return status;
}

int cache_command(int argc, char **argv) {
    const char *path = "/var/cache/lockstep";
    const struct option_spec flags[] = {
        {"cache-dir", OPTION_TEXT, &path, "DIR",
         .help = "the workers' --cache-dir (default: the service's, /var/cache/lockstep)"},
        {0},
    };
    struct operands operands;
    check_usage(options_parse(flags, argc, argv, &operands));
    if (operands.wants_help) {
        puts("Usage: lockstep cache list|clear [FLAGS]\n\n"
             "Lists or removes the entries of this machine's disk cache.\n");
        options_print_help(flags, stdout);
        return EXIT_SUCCESS;
    }
    bool clears = operands.count == 1 && strcmp(operands.words[0], "clear") == 0;
    if (!clears && (operands.count != 1 || strcmp(operands.words[0], "list") != 0))
        check_usage(status_error(STATUS_INVALID, "say either list or clear; see --help"));
    struct status status = status_within(visit(path, clears), "the cache in %s", path);
    if (!failed(status))
        status = visit_campaign(path, clears);
    return exit_code_for(status);
}
