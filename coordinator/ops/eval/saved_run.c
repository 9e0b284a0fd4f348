#include "coordinator/ops/eval/saved_run.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"

enum { FORMAT_VERSION = 1 };

static const char MAGIC[12] = "lockstepeval";

/* A file is this header, the scores, and a checksum of both. Every version begins with the first
 * two fields. */
struct header {
    char magic[sizeof MAGIC];
    uint32_t version;
    struct run_subject subject;
    struct run_origin origin;
};

_Static_assert(sizeof(struct header) == 592 && sizeof(struct token_score) == 164 &&
                   __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "the stored format has not changed");

static size_t scores_bytes(int32_t count) {
    return (size_t)count * sizeof(struct token_score);
}

static off_t file_bytes(int32_t count) {
    return (off_t)(sizeof(struct header) + scores_bytes(count) + sizeof(uint64_t));
}

static uint64_t checksum_of(const struct header *header, const struct token_score *scores) {
    return XXH3_64bits_withSeed(scores, scores_bytes(header->subject.scored_tokens),
                                XXH3_64bits(header, sizeof *header));
}

static struct status system_error(void) {
    return status_error(STATUS_IO, "%s", strerror(errno));
}

/* Subjects. */

struct run_subject subject_of(const struct buffer *text, const struct passage *passage,
                              const struct tokenizer *tokenizer) {
    size_t own_tokens = (size_t)(passage->tokens.count - passage->prefix_tokens);
    struct run_subject subject = {.text_hash = XXH3_64bits(text->bytes, text->length),
                                  .tokens_hash =
                                      XXH3_64bits(passage->tokens.ids + passage->prefix_tokens,
                                                  own_tokens * sizeof *passage->tokens.ids),
                                  .prefix_tokens = passage->prefix_tokens,
                                  .scored_tokens = scored_tokens(passage)};
    for (int32_t id = 0; id < tokenizer_count(tokenizer); id++) {
        struct token token = tokenizer_token(tokenizer, id);
        subject.vocabulary_hash =
            XXH3_64bits_withSeed(token.bytes, token.length, subject.vocabulary_hash);
    }
    return subject;
}

struct status check_same_subject(const struct run_subject *saved, const struct run_subject *own) {
    if (saved->text_hash != own->text_hash)
        return status_error(STATUS_INVALID, "it is a run of another text");
    if (saved->vocabulary_hash != own->vocabulary_hash || saved->tokens_hash != own->tokens_hash)
        return status_error(STATUS_INVALID, "it was made with another tokenizer");
    if (saved->prefix_tokens != own->prefix_tokens || saved->scored_tokens != own->scored_tokens)
        return status_error(STATUS_INVALID, "it was made %s --no-prefix",
                            saved->prefix_tokens > 0 ? "without" : "with");
    return status_ok();
}

/* Reading. */

static bool has_magic(const void *start, size_t length) {
    return length >= sizeof MAGIC && memcmp(start, MAGIC, sizeof MAGIC) == 0;
}

static struct status damaged(const char *how) {
    return status_error(STATUS_INVALID, "it is damaged: %s; copy it or save it again", how);
}

static struct status read_header(FILE *file, struct header *header) {
    size_t got = fread(header, 1, sizeof *header, file);
    struct stat facts;
    if (ferror(file) || fstat(fileno(file), &facts) != 0)
        return system_error();
    if (!S_ISREG(facts.st_mode) || !has_magic(header, got))
        return status_error(STATUS_INVALID, "it is not a file that `lockstep eval --save` wrote");
    if (header->version > FORMAT_VERSION)
        return status_error(STATUS_UNSUPPORTED,
                            "it has format version %u, and this build reads version %d; use a "
                            "newer Lockstep",
                            header->version, FORMAT_VERSION);
    if (header->subject.scored_tokens < 1 ||
        facts.st_size != file_bytes(header->subject.scored_tokens))
        return damaged("it is cut short, or has the wrong length");
    return status_ok();
}

static void end_texts(struct run_origin *origin) {
#define END_TEXT(field) origin->field[sizeof origin->field - 1] = '\0'
    END_TEXT(model), END_TEXT(device), END_TEXT(version), END_TEXT(commit);
    END_TEXT(dense), END_TEXT(kv_cache), END_TEXT(activations);
#undef END_TEXT
}

static struct status read_run(FILE *file, struct scored_run *run) {
    struct header header = {0};
    TRY(read_header(file, &header));
    size_t count = (size_t)header.subject.scored_tokens;
    uint64_t checksum;
    *run = (struct scored_run){header.subject, header.origin, allocate(count, sizeof *run->scores)};
    if (fread(run->scores, sizeof *run->scores, count, file) != count ||
        fread(&checksum, sizeof checksum, 1, file) != 1)
        return ferror(file) ? system_error() : damaged("it is cut short");
    if (checksum != checksum_of(&header, run->scores))
        return damaged("its checksum does not match");
    end_texts(&run->origin);
    return status_ok();
}

struct status saved_run_read(const char *path, struct scored_run *run) {
    FILE *file = fopen(path, "rbe");
    if (file == NULL)
        return system_error();
    struct status status = read_run(file, run);
    fclose(file);
    return status;
}

/* Writing. */

/* A run is written to a draft beside its target, and then renamed. */
struct draft {
    char target[PATH_MAX], path[PATH_MAX];
    FILE *file;
};

/* A slip such as `--save` with the text's own name must not destroy the user's file. */
static struct status check_replaceable(const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return errno == ENOENT ? status_ok() : system_error();
    if (!S_ISREG(facts.st_mode))
        return status_error(STATUS_INVALID, "it is not a regular file");
    FILE *file = fopen(path, "r+be");
    if (file == NULL)
        return system_error();
    char start[sizeof MAGIC];
    size_t got = fread(start, 1, sizeof start, file);
    fclose(file);
    if (facts.st_size > 0 && !has_magic(start, got))
        return status_error(STATUS_INVALID, "it exists and is no saved run; choose another name");
    return status_ok();
}

static struct status open_draft(const char *path, struct draft *draft) {
    TRY(check_replaceable(path));
    if (realpath(path, draft->target) == NULL) /* A link to an earlier run stays a link. */
        snprintf(draft->target, sizeof draft->target, "%s", path);
    if (snprintf(draft->path, PATH_MAX, "%s.%d.tmp", draft->target, getpid()) >= PATH_MAX)
        return status_error(STATUS_INVALID, "the path is too long");
    draft->file = fopen(draft->path, "wbe");
    return draft->file != NULL ? status_ok() : system_error();
}

struct status saved_run_try_path(const char *path, int32_t scored_tokens) {
    struct draft draft;
    TRY(open_draft(path, &draft));
    unlink(draft.path);
    errno = posix_fallocate(fileno(draft.file), 0, file_bytes(scored_tokens));
    struct status status = errno == 0 ? status_ok() : system_error();
    fclose(draft.file);
    return status_within(status, "cannot write its %lld bytes",
                         (long long)file_bytes(scored_tokens));
}

static bool write_run(FILE *file, const struct scored_run *run) {
    struct header header = {.version = FORMAT_VERSION, run->subject, run->origin};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    size_t count = (size_t)run->subject.scored_tokens;
    uint64_t checksum = checksum_of(&header, run->scores);
    return fwrite(&header, sizeof header, 1, file) == 1 &&
           fwrite(run->scores, sizeof *run->scores, count, file) == count &&
           fwrite(&checksum, sizeof checksum, 1, file) == 1 && fflush(file) == 0 &&
           fsync(fileno(file)) == 0;
}

struct status saved_run_write(const char *path, const struct scored_run *run) {
    struct draft draft;
    TRY(open_draft(path, &draft));
    bool is_saved = write_run(draft.file, run) && rename(draft.path, draft.target) == 0;
    struct status status = is_saved ? status_ok() : system_error();
    fclose(draft.file);
    if (!is_saved)
        unlink(draft.path);
    return status;
}
