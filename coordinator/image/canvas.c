#include "coordinator/image/canvas.h"

#include <math.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/image/decode.h"
#include "coordinator/image/resize.h"

struct grid {
    int32_t rows, columns;
};

static struct grid covering_grid(int32_t height, int32_t width) {
    return (struct grid){howmany(height, TOKEN_PIXELS), howmany(width, TOKEN_PIXELS)};
}

/* Finds by bisection the tallest scaled image that has at most `most` tokens. */
static struct grid largest_grid(int32_t most, int32_t height, int32_t width) {
    struct grid best = {1, 1};
    for (int32_t low = 1, high = height; low <= high;) {
        int32_t middle = (low + high) / 2;
        struct grid grid =
            covering_grid(middle, MAX((int32_t)((int64_t)width * middle / height), 1));
        if (grid.rows * grid.columns <= most) {
            best = grid;
            low = middle + 1;
        } else {
            high = middle - 1;
        }
    }
    return best;
}

/* The arithmetic is in doubles, as the reference's is, since rounding down sometimes loses a pixel
 * that exact arithmetic would keep. */
struct canvas_layout lay_out_canvas(struct token_range range, int32_t height, int32_t width) {
    double pixels = (double)height * width;
    double least_pixels = (double)range.least * TOKEN_PIXELS * TOKEN_PIXELS;
    struct grid grid = covering_grid(height, width);
    if (grid.rows * grid.columns < range.least) {
        double growth = sqrt(least_pixels / pixels);
        grid = covering_grid((int32_t)ceil(height * growth), (int32_t)ceil(width * growth));
    }
    if (grid.rows * grid.columns > range.most)
        grid = largest_grid(range.most, height, width);

    int32_t canvas_height = grid.rows * TOKEN_PIXELS, canvas_width = grid.columns * TOKEN_PIXELS;
    double scale = MIN((double)canvas_height / height, (double)canvas_width / width);
    if (pixels >= least_pixels)
        scale = MIN(scale, 1);
    return (struct canvas_layout){
        .token_rows = grid.rows,
        .token_columns = grid.columns,
        .content_height = MAX(MIN((int32_t)(height * scale), canvas_height), 1),
        .content_width = MAX(MIN((int32_t)(width * scale), canvas_width), 1)};
}

static struct canvas draw_upright(struct token_range range, struct view image) {
    struct canvas_layout layout = lay_out_canvas(range, image.height, image.width);
    struct canvas canvas = {.token_rows = layout.token_rows, .token_columns = layout.token_columns};
    canvas.pixels = allocate((size_t)canvas_bytes(&canvas), 1);
    resize(image, (struct target){canvas.pixels, layout.content_width, layout.content_height,
                                  (size_t)layout.token_columns * TOKEN_PIXELS * PIXEL_CHANNELS});
    return canvas;
}

struct status draw_canvas(struct token_range range, const struct buffer *file,
                          struct canvas *canvas) {
    struct bitmap bitmap = {0};
    struct status status = decode_image(file, &bitmap);
    if (!failed(status))
        *canvas = draw_upright(range, bitmap_upright(&bitmap));
    canvas->source_pixels = bitmap.width * bitmap.height;
    bitmap_free(&bitmap);
    return status;
}
