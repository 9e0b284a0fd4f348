#include "coordinator/ops/report/text.h"

#include <errno.h>
#include <regex.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "coordinator/ops/line_endings.h"

enum { KEPT_BYTES = 4 << 20 };

char *read_stream_end(FILE *stream) {
    /* A pipe cannot seek, and nor can a shorter file. Those are read from their start. */
    bool is_cut = fseek(stream, -KEPT_BYTES, SEEK_END) == 0 && ftell(stream) > 0;
    struct buffer text = {0};
    char piece[BUFSIZ];
    for (size_t bytes; (bytes = fread(piece, 1, sizeof piece, stream)) > 0;) {
        buffer_append(&text, piece, bytes);
        if (text.length > (size_t)2 * KEPT_BYTES) {
            buffer_drop_front(&text, KEPT_BYTES);
            is_cut = true;
        }
    }
    unify_line_endings(&text);
    for (size_t i = 0; i < text.length; i++)
        if (text.bytes[i] == '\0')
            text.bytes[i] = ' ';
    buffer_append(&text, "", 1);
    if (is_cut)
        buffer_drop_front(&text, strcspn(text.bytes, "\n"));
    return text.bytes;
}

struct status read_file_end(const char *path, char **text) {
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return status_error(STATUS_IO, "cannot read %s: %s%s", path, strerror(errno),
                            errno == EACCES ? "; run the report with sudo" : "");
    *text = read_stream_end(file);
    int error = ferror(file) ? errno : 0;
    fclose(file);
    if (error == 0)
        return status_ok();
    free(*text);
    return status_error(STATUS_IO, "cannot read %s: %s", path, strerror(error));
}

char *copy_text(const char *text) {
    return duplicate(text, strlen(text) + 1, 1);
}

bool matches(const char *pattern, const char *text) {
    regex_t compiled;
    INVARIANT(regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) == 0);
    bool found = regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

void print_matching_lines(const char *pattern, const char *text, FILE *out) {
    char *copy = copy_text(text);
    for (char *rest = copy; rest != NULL;) {
        const char *line = strsep(&rest, "\n");
        if (matches(pattern, line))
            fprintf(out, "%s\n", line);
    }
    free(copy);
}

void print_gap(FILE *out, struct status cause) {
    fprintf(out, "Not available: %s\n", cause.message);
}
