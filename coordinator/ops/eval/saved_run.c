#include "coordinator/ops/eval/saved_run.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "coordinator/ops/draft_file.h"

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

/* A slip such as `--save` with the text's own name must not destroy the user's file. */
static struct status check_replaceable(const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return status_ok();
    if (!S_ISREG(facts.st_mode))
        return status_error(STATUS_INVALID, "%.400s is not a regular file", path);
    FILE *file = fopen(path, "rbe");
    if (file == NULL)
        return status_within(system_error(), "%s", path);
    char start[sizeof MAGIC];
    size_t got = fread(start, 1, sizeof start, file);
    fclose(file);
    if (facts.st_size > 0 && !has_magic(start, got))
        return status_error(STATUS_INVALID,
                            "%.400s exists and is no saved run; choose another name", path);
    return status_ok();
}

struct status saved_run_try_path(const char *path, int32_t scored_tokens) {
    TRY(check_replaceable(path));
    return check_file_can_be_written(path, file_bytes(scored_tokens));
}

struct status saved_run_write(const char *path, const struct scored_run *run) {
    struct header header = {.version = FORMAT_VERSION, run->subject, run->origin};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    uint64_t checksum = checksum_of(&header, run->scores);
    struct draft_file draft;
    TRY(check_replaceable(path));
    TRY(draft_file_open(path, &draft));
    fwrite(&header, sizeof header, 1, draft.stream);
    fwrite(run->scores, sizeof *run->scores, (size_t)run->subject.scored_tokens, draft.stream);
    fwrite(&checksum, sizeof checksum, 1, draft.stream);
    return draft_file_commit(&draft);
}
