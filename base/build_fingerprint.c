#include "base/build_fingerprint.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/commit_stamp.h"

static uint64_t hash_around_stamp(const char *program, size_t bytes) {
    const char *stamp =
        &COMMIT_STAMP != NULL ? memmem(program, bytes, &COMMIT_STAMP, sizeof COMMIT_STAMP) : NULL;
    if (stamp == NULL)
        return XXH64(program, bytes, 0);
    const char *rest = stamp + sizeof COMMIT_STAMP;
    uint64_t before = XXH64(program, (size_t)(stamp - program), 0);
    return XXH64(rest, (size_t)(program + bytes - rest), before);
}

uint64_t build_fingerprint(void) {
    int file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    size_t bytes = (size_t)lseek(file, 0, SEEK_END);
    char *program = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (program == MAP_FAILED)
        return 0;
    uint64_t hash = hash_around_stamp(program, bytes);
    munmap(program, bytes);
    return hash;
}
