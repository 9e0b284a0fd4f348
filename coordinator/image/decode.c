#include "coordinator/image/decode.h"

#include <errno.h>
#include <string.h>

#include "coordinator/image/formats/formats.h"

#define FORMATS_READ "PNG, JPEG, WebP or GIF"

/* A format without a decoder is here so that its refusal can name it. */
static const struct format {
    const char *name;
    size_t offset;
    const char *signature;
    struct status (*decode)(const uint8_t *file, size_t length, struct bitmap *bitmap);
} FORMATS[] = {
    {"PNG", 0, "\x89PNG", decode_png},
    {"JPEG", 0, "\xFF\xD8\xFF", decode_jpeg},
    {"WebP", 8, "WEBP", decode_webp},
    {"GIF", 0, "GIF8", decode_gif},
    {"HEIC", 4, "ftyphei", NULL},
    {"AVIF", 4, "ftypavi", NULL},
    {"an MP4 or QuickTime video", 4, "ftyp", NULL},
    {"a WebM or Matroska video", 0, "\x1A\x45\xDF\xA3", NULL},
    {"a PDF", 0, "%PDF", NULL},
    {"SVG", 0, "<svg", NULL},
    {"SVG or other XML", 0, "<?xml", NULL},
    {"TIFF", 0, "II*", NULL},
    {"BMP", 0, "BM", NULL},
};

static const struct format *find_format(const struct buffer *file) {
    for (size_t i = 0; i < sizeof FORMATS / sizeof *FORMATS; i++) {
        const struct format *format = &FORMATS[i];
        size_t length = strlen(format->signature);
        if (file->length >= format->offset + length &&
            memcmp(file->bytes + format->offset, format->signature, length) == 0)
            return format;
    }
    return NULL;
}

struct status decode_image(const struct buffer *file, struct bitmap *bitmap) {
    if (file->length == 0)
        return status_error(STATUS_INVALID, "it is empty");
    const struct format *format = find_format(file);
    if (format == NULL)
        return status_error(STATUS_UNSUPPORTED, "it is not a " FORMATS_READ " file");
    if (format->decode == NULL)
        return status_error(STATUS_UNSUPPORTED, "it is %s; send " FORMATS_READ, format->name);
    errno = 0;
    struct status status = format->decode((const uint8_t *)file->bytes, file->length, bitmap);
    /* The libraries report a failed allocation as they report damage. */
    if (status.code == STATUS_INVALID && errno == ENOMEM)
        return no_memory_to_decode();
    if (status.code == STATUS_INVALID)
        return status_within(status, "it is a damaged %s", format->name);
    return status;
}
