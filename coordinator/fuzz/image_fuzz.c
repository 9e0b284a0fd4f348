/* The input is an image's file, or a data: URL. It is refused with a message, or it gives a canvas
 * within the limits. Either way, all the memory that was reserved for it comes back. */
#include <zlib.h>

#include "base/alloc.h"
#include "base/fuzz/fuzz.h"
#include "coordinator/image/canvas.h"
#include "coordinator/image/data_url.h"
#include "coordinator/image/decode.h"

enum { PNG_SIGNATURE_BYTES = 8, PNG_FIELD_BYTES = 4, MOST_RESIZED_PIXELS = 1 << 18 };

/* Without this, nearly every mutant of a PNG would be refused for its checksum. */
static void mend_png_checksums(uint8_t *file, size_t size) {
    if (size < PNG_SIGNATURE_BYTES || file[1] != 'P')
        return;
    for (size_t at = PNG_SIGNATURE_BYTES; at + 3 * PNG_FIELD_BYTES <= size;) {
        size_t length = 0;
        for (int32_t i = 0; i < PNG_FIELD_BYTES; i++)
            length = length << 8 | file[at++];
        size_t end = at + PNG_FIELD_BYTES + length;
        if (end + PNG_FIELD_BYTES > size)
            return;
        uLong checksum = crc32(0, file + at, (uInt)(end - at));
        for (at = end; at < end + PNG_FIELD_BYTES; at++, checksum <<= 8)
            file[at] = (uint8_t)(checksum >> 24);
    }
}

static void check_canvas(const struct buffer *file) {
    struct token_range range = {2, 6};
    struct canvas canvas = {0};
    INVARIANT(!failed(draw_canvas(range, file, &canvas)));
    INVARIANT(canvas.token_rows > 0 && canvas.token_columns > 0 &&
              canvas.token_rows * canvas.token_columns <= range.most);
    free(canvas.pixels);
}

/* Resizing a huge image takes a second, and reaches no code that a small one does not. */
static void check_file(const struct buffer *file) {
    struct bitmap bitmap = {0};
    struct status status = decode_image(file, &bitmap);
    INVARIANT(!failed(status) || status.message[0] != '\0');
    INVARIANT(bitmaps_reserved_bytes() <= MAX_DECODING_BYTES);
    bool is_small = bitmap.width * bitmap.height <= MOST_RESIZED_PIXELS;
    bitmap_free(&bitmap);
    if (!failed(status) && is_small)
        check_canvas(file);
    INVARIANT(bitmaps_reserved_bytes() == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct buffer file = {0};
    if (failed(read_data_url((const char *)data, size, &file))) {
        buffer_free(&file);
        file = (struct buffer){duplicate(data, size, 1), size, size};
    }
    mend_png_checksums((uint8_t *)file.bytes, file.length);
    check_file(&file);
    buffer_free(&file);
    return 0;
}
