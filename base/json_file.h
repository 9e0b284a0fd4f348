#ifndef BASE_JSON_FILE_H
#define BASE_JSON_FILE_H

#include <jansson.h>

#include "base/status.h"

/* Reads the JSON object in `dir`/`name`, with or without a byte-order mark. A failure names the
 * file, and the line where it is malformed. The caller owns `*object`. */
struct status json_file_read(const char *dir, const char *name, json_t **object);

bool file_exists(const char *dir, const char *name);

#endif
