/* The filter is separable: one pass runs across and one down, and each rounds to bytes. Weights are
 * fixed-point, so every machine gives the same bytes. */
#include "coordinator/image/resize.h"

#include <math.h>
#include <sys/param.h>

#include "base/alloc.h"

enum { WEIGHT_BITS = 22, CUBIC_RADIUS = 2 };

/* One output is a weighted sum of `count` inputs from `first` on. */
struct window {
    int32_t first, count;
    const int32_t *weights;
};

struct filter {
    struct window *windows; /* by output */
    int32_t *weights;
};

/* This is Keys's cubic, with a = -0.5. */
static double cubic(double distance) {
    double x = fabs(distance);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < CUBIC_RADIUS ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* To shrink, the filter is stretched, so that every input counts. */
static struct filter make_filter(int32_t inputs, int32_t outputs) {
    double ratio = (double)inputs / outputs, stretch = MAX(ratio, 1), squeeze = 1 / stretch;
    double radius = CUBIC_RADIUS * stretch;
    size_t most_taps = 2 * (size_t)ceil(radius) + 1;
    struct filter filter = {allocate((size_t)outputs, sizeof *filter.windows),
                            allocate(outputs * most_taps, sizeof *filter.weights)};
    for (int32_t output = 0; output < outputs; output++) {
        double centre = (output + 0.5) * ratio, sum = 0;
        int32_t first = MAX((int32_t)(centre - radius + 0.5), 0);
        int32_t end = MIN((int32_t)(centre + radius + 0.5), inputs);
        int32_t *weights = filter.weights + output * most_taps;
        for (int32_t input = first; input < end; input++)
            sum += cubic((input - centre + 0.5) * squeeze);
        for (int32_t input = first; input < end; input++) {
            double weight = cubic((input - centre + 0.5) * squeeze) / sum * (1 << WEIGHT_BITS);
            weights[input - first] = (int32_t)(weight + (weight < 0 ? -0.5 : 0.5));
        }
        filter.windows[output] = (struct window){first, end - first, weights};
    }
    return filter;
}

static void free_filter(struct filter filter) {
    free(filter.windows);
    free(filter.weights);
}

/* `line` is the first pixel of a row or a column, whose pixels are `step` bytes apart. */
static void filter_pixel(const uint8_t *line, ptrdiff_t step, struct window window,
                         uint8_t *pixel) {
    int32_t red = 1 << (WEIGHT_BITS - 1), green = red, blue = red;
    for (int32_t tap = 0; tap < window.count; tap++) {
        const uint8_t *input = line + (window.first + tap) * step;
        red += input[0] * window.weights[tap];
        green += input[1] * window.weights[tap];
        blue += input[2] * window.weights[tap];
    }
    pixel[0] = (uint8_t)MIN(MAX(red, 0) >> WEIGHT_BITS, UINT8_MAX);
    pixel[1] = (uint8_t)MIN(MAX(green, 0) >> WEIGHT_BITS, UINT8_MAX);
    pixel[2] = (uint8_t)MIN(MAX(blue, 0) >> WEIGHT_BITS, UINT8_MAX);
}

static uint8_t *pixel_at(struct target target, int32_t row, int32_t column) {
    return target.origin + row * target.row_bytes + (size_t)column * PIXEL_CHANNELS;
}

static void copy_pixels(struct view source, struct target target) {
    for (int32_t row = 0; row < target.height; row++)
        for (int32_t column = 0; column < target.width; column++)
            memcpy(pixel_at(target, row, column),
                   source.origin + row * source.row_step + column * source.column_step,
                   PIXEL_CHANNELS);
}

static void resize_across(struct view source, struct target target) {
    struct filter filter = make_filter(source.width, target.width);
    for (int32_t row = 0; row < target.height; row++)
        for (int32_t column = 0; column < target.width; column++)
            filter_pixel(source.origin + row * source.row_step, source.column_step,
                         filter.windows[column], pixel_at(target, row, column));
    free_filter(filter);
}

static void resize_down(struct view source, struct target target) {
    struct filter filter = make_filter(source.height, target.height);
    for (int32_t row = 0; row < target.height; row++)
        for (int32_t column = 0; column < target.width; column++)
            filter_pixel(source.origin + column * source.column_step, source.row_step,
                         filter.windows[row], pixel_at(target, row, column));
    free_filter(filter);
}

/* The order of the passes changes their rounding. Pillow goes down first if that loses over twice
 * as many rows as the other pass loses columns. Along an axis that keeps its size, the filter
 * changes nothing. */
void resize(struct view source, struct target target) {
    if (source.width == target.width && source.height == target.height) {
        copy_pixels(source, target);
        return;
    }
    bool down_first = source.height - target.height > MAX(2 * (source.width - target.width), 0);
    int32_t width = down_first ? source.width : target.width;
    int32_t height = down_first ? target.height : source.height;
    size_t row_bytes = (size_t)width * PIXEL_CHANNELS;
    uint8_t *pixels = allocate((size_t)height, row_bytes);
    struct target written = {pixels, width, height, row_bytes};
    struct view between = {pixels, width, height, PIXEL_CHANNELS, (ptrdiff_t)row_bytes};
    if (down_first) {
        resize_down(source, written);
        resize_across(between, target);
    } else {
        resize_across(source, written);
        resize_down(between, target);
    }
    free(pixels);
}
