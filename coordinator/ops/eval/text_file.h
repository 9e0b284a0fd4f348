#ifndef COORDINATOR_OPS_EVAL_TEXT_FILE_H
#define COORDINATOR_OPS_EVAL_TEXT_FILE_H

#include "base/buffer.h"
#include "base/status.h"

/* Reads a file or pipe of UTF-8 text into an empty buffer, which the caller frees whatever the
 * outcome. A byte-order mark is dropped and every line ending becomes LF, so that a score does not
 * depend on the editor that saved the text. A file without text is refused. */
struct status text_file_read(const char *path, struct buffer *text);

#endif
