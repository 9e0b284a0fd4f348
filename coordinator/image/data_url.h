#ifndef COORDINATOR_IMAGE_DATA_URL_H
#define COORDINATOR_IMAGE_DATA_URL_H

#include "base/buffer.h"
#include "base/status.h"

/* Fills an empty buffer with the file that the text holds, as a `data:` URL or as bare base64. The
 * declared type is ignored. Any other URL, and any path, is refused without being opened. The
 * caller frees the buffer whatever the outcome. */
struct status read_data_url(const char *text, size_t length, struct buffer *file);

#endif
