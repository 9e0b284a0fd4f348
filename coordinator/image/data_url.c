#include "coordinator/image/data_url.h"

#include <sodium.h>
#include <strings.h>
#include <sys/param.h>

#include "base/alloc.h"

#define REMEDY "send the file itself, as base64 or a data: URL"

enum { MAX_SCHEME_BYTES = 16 };

/* Encoders differ in their alphabet, in their padding, and in whether they break lines. */
static bool decode_base64(const char *text, size_t length, struct buffer *file) {
    bool is_url_safe = memchr(text, '-', length) != NULL || memchr(text, '_', length) != NULL;
    file->capacity = length / 4 * 3 + 2;
    file->bytes = allocate(file->capacity, 1);
    return sodium_base642bin((uint8_t *)file->bytes, file->capacity, text, length, "= \t\r\n",
                             &file->length, NULL,
                             is_url_safe ? sodium_base64_VARIANT_URLSAFE_NO_PADDING
                                         : sodium_base64_VARIANT_ORIGINAL_NO_PADDING) == 0;
}

static bool has_scheme(const char *text, size_t length, const char *scheme) {
    return length >= strlen(scheme) && strncasecmp(text, scheme, strlen(scheme)) == 0;
}

struct status read_data_url(const char *text, size_t length, struct buffer *file) {
    if (has_scheme(text, length, "data:")) {
        const char *comma = memchr(text, ',', length);
        if (comma == NULL || !decode_base64(comma + 1, (size_t)(text + length - comma - 1), file))
            return status_error(STATUS_INVALID, "its data: URL does not hold valid base64");
        return status_ok();
    }
    if (has_scheme(text, length, "file:"))
        return status_error(STATUS_UNSUPPORTED,
                            "it is a path, and this server opens none; " REMEDY);
    if (memchr(text, ':', MIN(length, MAX_SCHEME_BYTES)) != NULL)
        return status_error(STATUS_UNSUPPORTED,
                            "it is a remote URL, and this server fetches none; " REMEDY);
    if (!decode_base64(text, length, file))
        return status_error(STATUS_INVALID,
                            "it is not valid base64, and this server opens no path; " REMEDY);
    return status_ok();
}
