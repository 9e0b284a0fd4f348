#include <setjmp.h>
#include <stdio.h>

/* These two need <stdio.h> before them, and the second needs the first. */
#include <jpeglib.h>

#include <jerror.h>

#include "coordinator/image/formats/exif.h"
#include "coordinator/image/formats/formats.h"

/* Encoders write about ten scans. Each costs a pass over the whole image, for a few bytes. */
enum { MAX_SCANS = 100, EXIF_MARKER = JPEG_APP0 + 1, MAX_MARKER_BYTES = 0xFFFF, INKS = 4 };

/* libjpeg walks its whole list of saved markers to add each one, so the time grows as their square.
 * A real file's segments of metadata number a few hundred at most. */
enum { MAX_METADATA_MARKERS = 1000 };

struct jpeg_reading {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    struct status failure;
    int32_t metadata_markers;
};

static void give_up(struct jpeg_reading *reading, struct status cause) {
    reading->failure = cause;
    longjmp(reading->escape, 1);
}

static void on_error(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    give_up(jpeg->client_data, status_error(STATUS_INVALID, "%s", message));
}

/* libjpeg only warns of lost pixels, and makes them up. Its other warnings are of slips that real
 * encoders make, such as stray bytes or a missing end marker. */
static void on_message(j_common_ptr jpeg, int level) {
    (void)level;
    struct jpeg_reading *reading = jpeg->client_data;
    int code = jpeg->err->msg_code;
    if (code == JTRC_MISC_MARKER && ++reading->metadata_markers > MAX_METADATA_MARKERS)
        give_up(reading, status_error(STATUS_EXHAUSTED, "it has over %d segments of metadata",
                                      MAX_METADATA_MARKERS));
    if (code == JWRN_JPEG_EOF && reading->jpeg.progressive_mode)
        give_up(reading, status_error(STATUS_INVALID, ENDS_EARLY));
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    struct jpeg_reading *reading = jpeg->client_data;
    if (reading->jpeg.input_scan_number > MAX_SCANS)
        give_up(reading, status_error(STATUS_EXHAUSTED, "it has over %d scans", MAX_SCANS));
}

/* Returns the bytes a pixel that libjpeg takes, which keeps every coefficient between scans. */
static double coefficient_bytes(j_decompress_ptr jpeg) {
    if (!jpeg_has_multiple_scans(jpeg))
        return 0;
    double samples = 0;
    for (int i = 0; i < jpeg->num_components; i++)
        samples += jpeg->comp_info[i].h_samp_factor * jpeg->comp_info[i].v_samp_factor;
    return samples * sizeof(JCOEF) / (jpeg->max_h_samp_factor * jpeg->max_v_samp_factor);
}

/* Adobe's convention, which all CMYK files follow, stores each ink inverted. */
static void convert_inks(struct bitmap *bitmap) {
    const uint8_t *inks = bitmap->pixels;
    uint8_t *target = bitmap->pixels;
    for (int32_t i = 0; i < bitmap->width * bitmap->height; i++, inks += INKS) {
        uint32_t lightness = inks[INKS - 1];
        for (int32_t channel = 0; channel < PIXEL_CHANNELS; channel++)
            *target++ = (uint8_t)((inks[channel] * lightness + UINT8_MAX / 2) / UINT8_MAX);
    }
}

static struct status read_pixels(j_decompress_ptr jpeg, struct bitmap *bitmap) {
    jpeg_save_markers(jpeg, EXIF_MARKER, MAX_MARKER_BYTES);
    jpeg_read_header(jpeg, TRUE);
    /* XMP has the same marker, and may come first. */
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list;
         marker != NULL && bitmap->orientation == 0; marker = marker->next)
        bitmap->orientation = exif_orientation(marker->data, marker->data_length);

    bool has_inks = jpeg->out_color_space == JCS_CMYK;
    int32_t channels = has_inks ? INKS : PIXEL_CHANNELS;
    jpeg->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    TRY(bitmap_reserve(bitmap, jpeg->image_width, jpeg->image_height, channels,
                       coefficient_bytes(jpeg)));
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = bitmap->pixels + (size_t)jpeg->output_scanline * bitmap->width * channels;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (has_inks)
        convert_inks(bitmap);
    return status_ok();
}

static struct status try_pixels(struct jpeg_reading *reading, const uint8_t *file, size_t length,
                                struct bitmap *bitmap) {
    if (setjmp(reading->escape) != 0)
        return reading->failure;
    jpeg_create_decompress(&reading->jpeg);
    reading->jpeg.progress = &reading->progress;
    jpeg_mem_src(&reading->jpeg, file, length);
    return read_pixels(&reading->jpeg, bitmap);
}

struct status decode_jpeg(const uint8_t *file, size_t length, struct bitmap *bitmap) {
    struct jpeg_reading reading = {.progress.progress_monitor = on_progress};
    reading.jpeg.client_data = &reading;
    reading.jpeg.err = jpeg_std_error(&reading.errors);
    reading.errors.error_exit = on_error;
    reading.errors.emit_message = on_message;
    struct status status = try_pixels(&reading, file, length, bitmap);
    jpeg_destroy_decompress(&reading.jpeg);
    return status;
}
