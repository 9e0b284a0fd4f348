#include "coordinator/ops/eval/text_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"
#include "coordinator/ops/line_endings.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "coordinator/text/tokenizer/unicode.h"

static struct status read_bytes(const char *path, struct buffer *text) {
    FILE *file = fopen(path, "rbe");
    if (file == NULL)
        return status_error(STATUS_IO, "%s", strerror(errno));
    char block[BUFSIZ];
    for (size_t got;
         text->length <= MAX_TEXT_BYTES && (got = fread(block, 1, sizeof block, file)) > 0;)
        buffer_append(text, block, got);
    struct status status =
        ferror(file) ? status_error(STATUS_IO, "%s", strerror(errno)) : status_ok();
    fclose(file);
    if (text->length > MAX_TEXT_BYTES)
        return status_error(STATUS_EXHAUSTED, "it is over %d MiB; give a part of it",
                            MAX_TEXT_BYTES >> 20);
    return status;
}

static size_t line_number(const struct buffer *text, size_t offset) {
    size_t line = 1;
    for (size_t at = 0; at < offset; at++)
        line += text->bytes[at] == '\n';
    return line;
}

/* UTF-16 without a byte-order mark may be valid UTF-8, but its NULs give it away. */
static struct status check_text(const struct buffer *text) {
    if (text->length == 0)
        return status_error(STATUS_INVALID, "it is empty");
    size_t valid = utf8_valid_length(text->bytes, strnlen(text->bytes, text->length));
    if (valid < text->length)
        return status_error(STATUS_INVALID,
                            "line %zu is not UTF-8 text, having the byte 0x%02X; save the file as "
                            "UTF-8, or convert it with iconv",
                            line_number(text, valid), (uint8_t)text->bytes[valid]);
    return status_ok();
}

struct status text_file_read(const char *path, struct buffer *text) {
    TRY(read_bytes(path, text));
    size_t mark_bytes = strlen(BYTE_ORDER_MARK);
    if (text->length >= mark_bytes && memcmp(text->bytes, BYTE_ORDER_MARK, mark_bytes) == 0)
        buffer_drop_front(text, mark_bytes);
    unify_line_endings(text);
    return check_text(text);
}
