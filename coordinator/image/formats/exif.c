#include "coordinator/image/formats/exif.h"

#include <libexif/exif-data.h>
#include <string.h>
#include <sys/param.h>

#include "base/buffer.h"
#include "base/status.h"

enum { LAST_ORIENTATION = 8, MOST_BLOCK_BYTES = 65535 };

/* libexif needs this header. JPEG has it, but PNG and WebP have it only from some writers. */
static const char HEADER[] = {'E', 'x', 'i', 'f', 0, 0};

int32_t exif_orientation(const uint8_t *block, size_t length) {
    struct buffer headed = {0};
    if (length < sizeof HEADER || memcmp(block, HEADER, sizeof HEADER) != 0)
        buffer_append(&headed, HEADER, sizeof HEADER);
    buffer_append(&headed, (const char *)block, MIN(length, MOST_BLOCK_BYTES));
    ExifData *data = exif_data_new_from_data((uint8_t *)headed.bytes, (unsigned)headed.length);
    INVARIANT(data != NULL);
    buffer_free(&headed);

    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(data);
    uint32_t orientation = 0;
    if (entry != NULL && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort))
        orientation = exif_get_short(entry->data, order);
    exif_data_unref(data);
    return orientation <= LAST_ORIENTATION ? (int32_t)orientation : 0;
}
