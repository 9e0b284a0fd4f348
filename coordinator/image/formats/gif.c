/* giflib's DGifSlurp() would decode every frame, at whatever size each claims. So this walks the
 * records itself, as far as the first frame. */
#include <gif_lib.h>
#include <string.h>
#include <sys/param.h>

#include "coordinator/image/formats/formats.h"

enum { PALETTE_COLOURS = 256 };

struct unread {
    const uint8_t *next, *end;
};

struct palette {
    uint8_t colours[PALETTE_COLOURS][PIXEL_CHANNELS];
};

/* A pass holds every `step`th row from `first` on. A step of 0 ends a list of passes. */
struct pass {
    int32_t first, step;
};

static int read_bytes(GifFileType *gif, GifByteType *target, int wanted) {
    struct unread *unread = gif->UserData;
    size_t length = MIN((size_t)wanted, (size_t)(unread->end - unread->next));
    memcpy(target, unread->next, length);
    unread->next += length;
    return (int)length;
}

static struct status describe_error(int error) {
    const char *message = error == D_GIF_ERR_READ_FAILED ? ENDS_EARLY : GifErrorString(error);
    return status_error(STATUS_INVALID, "%s", message != NULL ? message : "it does not decode");
}

static struct status check(const GifFileType *gif, int outcome) {
    return outcome == GIF_OK ? status_ok() : describe_error(gif->Error);
}

static struct status read_extension(GifFileType *gif, GraphicsControlBlock *control) {
    int code;
    GifByteType *block; /* Its first byte is its length. */
    TRY(check(gif, DGifGetExtension(gif, &code, &block)));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != NULL)
        DGifExtensionToGCB(block[0], block + 1, control);
    while (block != NULL)
        TRY(check(gif, DGifGetExtensionNext(gif, &block)));
    return status_ok();
}

static struct status find_first_frame(GifFileType *gif, GraphicsControlBlock *control) {
    for (;;) {
        GifRecordType record;
        TRY(check(gif, DGifGetRecordType(gif, &record)));
        if (record == IMAGE_DESC_RECORD_TYPE)
            return check(gif, DGifGetImageDesc(gif));
        if (record != EXTENSION_RECORD_TYPE)
            return status_error(STATUS_INVALID, "it has no frame");
        TRY(read_extension(gif, control));
    }
}

/* A file without colours is grey, and a transparent colour shows the white behind it. */
static struct palette palette_of(const GifFileType *gif, int transparent) {
    const ColorMapObject *map = gif->Image.ColorMap != NULL ? gif->Image.ColorMap : gif->SColorMap;
    struct palette palette = {0};
    for (int32_t i = 0; i < PALETTE_COLOURS; i++) {
        if (i == transparent || map == NULL)
            memset(palette.colours[i], i == transparent ? UINT8_MAX : i, PIXEL_CHANNELS);
        else if (i < map->ColorCount)
            memcpy(palette.colours[i], &map->Colors[i], PIXEL_CHANNELS);
    }
    return palette;
}

static struct status draw_frame(GifFileType *gif, const struct palette *palette,
                                struct bitmap *bitmap) {
    static const struct pass plain[] = {{0, 1}, {0}};
    static const struct pass interlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}, {0}};
    const GifImageDesc *frame = &gif->Image;
    GifPixelType line[MAX_IMAGE_SIDE];
    for (const struct pass *pass = frame->Interlace ? interlaced : plain; pass->step > 0; pass++) {
        for (int32_t row = pass->first; row < frame->Height; row += pass->step) {
            TRY(check(gif, DGifGetLine(gif, line, frame->Width)));
            size_t first = (size_t)(frame->Top + row) * bitmap->width + frame->Left;
            for (int32_t i = 0; i < frame->Width; i++)
                memcpy(bitmap->pixels + (first + i) * PIXEL_CHANNELS, palette->colours[line[i]],
                       PIXEL_CHANNELS);
        }
    }
    return status_ok();
}

/* The frame may be smaller than the screen, or stick out of it. */
static struct status read_pixels(GifFileType *gif, struct bitmap *bitmap) {
    GraphicsControlBlock control = {.TransparentColor = NO_TRANSPARENT_COLOR};
    TRY(find_first_frame(gif, &control));
    const GifImageDesc *frame = &gif->Image;
    if (frame->Width == 0 || frame->Height == 0)
        return status_error(STATUS_INVALID, "its first frame has no pixels");
    TRY(bitmap_reserve(bitmap, MAX(gif->SWidth, frame->Left + frame->Width),
                       MAX(gif->SHeight, frame->Top + frame->Height), PIXEL_CHANNELS, 0));
    struct palette palette = palette_of(gif, control.TransparentColor);
    const uint8_t *background = palette.colours[MAX(control.TransparentColor, 0)];
    for (size_t i = 0; i < (size_t)bitmap->width * bitmap->height; i++)
        memcpy(bitmap->pixels + i * PIXEL_CHANNELS, background, PIXEL_CHANNELS);
    return draw_frame(gif, &palette, bitmap);
}

struct status decode_gif(const uint8_t *file, size_t length, struct bitmap *bitmap) {
    struct unread unread = {file, file + length};
    int error = 0;
    GifFileType *gif = DGifOpen(&unread, read_bytes, &error);
    if (gif == NULL)
        return describe_error(error);
    struct status status = read_pixels(gif, bitmap);
    DGifCloseFile(gif, &error);
    return status;
}
