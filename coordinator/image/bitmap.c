#include "coordinator/image/bitmap.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>

/* Resizing needs the result of its first pass, and the canvas. Together they never take more than
 * this, nor more than twice the image unless that is tiny. */
enum { MOST_RESIZING_BYTES = 128 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static atomic_size_t reserved_bytes; /* It changes only under the lock. */

static struct status check_size(int64_t width, int64_t height) {
    if (width < 1 || height < 1)
        return status_error(STATUS_INVALID, "it has no pixels");
    if (MAX(width, height) > MAX_IMAGE_SIDE || width * height > MAX_IMAGE_PIXELS)
        return status_error(STATUS_EXHAUSTED,
                            "it is too large: %" PRId64 " by %" PRId64
                            " pixels, where the limits are %d in all and %d a side",
                            width, height, MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE);
    return status_ok();
}

struct status bitmap_reserve(struct bitmap *bitmap, int64_t width, int64_t height, int32_t channels,
                             double library_bytes) {
    INVARIANT(bitmap->reserved_bytes == 0);
    TRY(check_size(width, height));
    size_t pixels = (size_t)(width * height);
    /* The library has let go of its memory by the time that resizing begins. */
    size_t bytes = pixels * channels + MAX((size_t)((double)pixels * library_bytes),
                                           MIN(2 * PIXEL_CHANNELS * pixels, MOST_RESIZING_BYTES));
    if (bytes > MAX_DECODING_BYTES)
        return status_error(STATUS_EXHAUSTED,
                            "it is too large: decoding its %" PRId64 " by %" PRId64
                            " pixels would take %zu MiB, where the limit is %d",
                            width, height, bytes >> 20, MAX_DECODING_BYTES >> 20);
    pthread_mutex_lock(&lock);
    while (reserved_bytes + bytes > MAX_DECODING_BYTES)
        pthread_cond_wait(&released, &lock);
    reserved_bytes += bytes;
    pthread_mutex_unlock(&lock);

    bitmap->reserved_bytes = bytes;
    bitmap->width = (int32_t)width;
    bitmap->height = (int32_t)height;
    bitmap->pixels = calloc(pixels, (size_t)channels);
    if (bitmap->pixels == NULL)
        return no_memory_to_decode();
    return status_ok();
}

void bitmap_blend_onto_white(struct bitmap *bitmap) {
    const uint8_t *source = bitmap->pixels;
    uint8_t *target = bitmap->pixels;
    for (int32_t i = 0; i < bitmap->width * bitmap->height; i++, source += RGBA_CHANNELS) {
        uint32_t alpha = source[PIXEL_CHANNELS], white = UINT8_MAX * (UINT8_MAX - alpha);
        for (int32_t channel = 0; channel < PIXEL_CHANNELS; channel++)
            *target++ = (uint8_t)((source[channel] * alpha + white + UINT8_MAX / 2) / UINT8_MAX);
    }
}

struct view bitmap_upright(const struct bitmap *bitmap) {
    /* To stand upright, the stored image is first transposed, and then mirrored either way. */
    static const struct {
        bool transposes, mirrors_columns, mirrors_rows;
    } turns[] = {
        [2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true},
        [5] = {true, false, false}, [6] = {true, true, false}, [7] = {true, true, true},
        [8] = {true, false, true},
    };
    ptrdiff_t row_bytes = (ptrdiff_t)bitmap->width * PIXEL_CHANNELS;
    struct view view = {bitmap->pixels, bitmap->width, bitmap->height, PIXEL_CHANNELS, row_bytes};
    if (turns[bitmap->orientation].transposes)
        view =
            (struct view){bitmap->pixels, bitmap->height, bitmap->width, row_bytes, PIXEL_CHANNELS};
    if (turns[bitmap->orientation].mirrors_columns) {
        view.origin += (view.width - 1) * view.column_step;
        view.column_step = -view.column_step;
    }
    if (turns[bitmap->orientation].mirrors_rows) {
        view.origin += (view.height - 1) * view.row_step;
        view.row_step = -view.row_step;
    }
    return view;
}

void bitmap_free(struct bitmap *bitmap) {
    free(bitmap->pixels);
    pthread_mutex_lock(&lock);
    reserved_bytes -= bitmap->reserved_bytes;
    pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&lock);
    *bitmap = (struct bitmap){0};
}

size_t bitmaps_reserved_bytes(void) {
    return reserved_bytes;
}
