#include <png.h>
#include <string.h>

#include "coordinator/image/formats/exif.h"
#include "coordinator/image/formats/formats.h"

struct png_reading {
    png_structp png;
    png_infop info;
    const uint8_t *next, *end;
    struct status failure;
};

static void on_error(png_structp png, const char *message) {
    struct png_reading *reading = png_get_error_ptr(png);
    reading->failure = status_error(STATUS_INVALID, "%s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message) {
    (void)png, (void)message;
}

static void read_bytes(png_structp png, png_bytep target, size_t length) {
    struct png_reading *reading = png_get_io_ptr(png);
    if (length > (size_t)(reading->end - reading->next))
        png_error(png, ENDS_EARLY);
    memcpy(target, reading->next, length);
    reading->next += length;
}

static struct status read_pixels(png_structp png, png_infop info, struct bitmap *bitmap) {
    /* The limits are bitmap_reserve()'s. Text and colour profiles could inflate to any size, so
     * they are passed over unread. */
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(png, info);
    bool has_alpha = (png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA) != 0 ||
                     png_get_valid(png, info, PNG_INFO_tRNS) != 0;
    int32_t channels = has_alpha ? RGBA_CHANNELS : PIXEL_CHANNELS;
    TRY(bitmap_reserve(bitmap, png_get_image_width(png, info), png_get_image_height(png, info),
                       channels, 0));

    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t row_bytes = (size_t)bitmap->width * channels;
    if (png_get_rowbytes(png, info) != row_bytes)
        return status_error(STATUS_INVALID, "its transparency does not fit its colour type");
    for (int pass = 0; pass < passes; pass++)
        for (int32_t row = 0; row < bitmap->height; row++)
            png_read_row(png, bitmap->pixels + row * row_bytes, NULL);
    if (has_alpha)
        bitmap_blend_onto_white(bitmap);
    return status_ok();
}

static struct status try_pixels(struct png_reading *reading, struct bitmap *bitmap) {
    if (setjmp(png_jmpbuf(reading->png)) != 0)
        return reading->failure;
    return read_pixels(reading->png, reading->info, bitmap);
}

/* EXIF data may follow the pixels. Damage there loses no pixel, and so is no failure. */
static void try_last_chunks(struct png_reading *reading) {
    if (setjmp(png_jmpbuf(reading->png)) == 0)
        png_read_end(reading->png, reading->info);
}

struct status decode_png(const uint8_t *file, size_t length, struct bitmap *bitmap) {
    struct png_reading reading = {.next = file, .end = file + length};
    reading.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reading, on_error, on_warning);
    reading.info = png_create_info_struct(reading.png);
    INVARIANT(reading.info != NULL);
    png_set_read_fn(reading.png, &reading, read_bytes);
    struct status status = try_pixels(&reading, bitmap);
    if (!failed(status))
        try_last_chunks(&reading);
    png_uint_32 exif_bytes;
    png_bytep exif;
    if (png_get_eXIf_1(reading.png, reading.info, &exif_bytes, &exif) != 0)
        bitmap->orientation = exif_orientation(exif, exif_bytes);
    png_destroy_read_struct(&reading.png, &reading.info, NULL);
    return status;
}
