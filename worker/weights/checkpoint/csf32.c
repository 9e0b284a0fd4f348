#include "worker/weights/checkpoint/csf32.h"

#include "kernels/device/numeric.h"

enum { BAND_BLOCKS = CSF32_BAND_ROWS / CSF32_BLOCK_ROWS, PAGE_TILES = 32, LARGEST_BASE = 240 };

struct block {
    int32_t page;
    int32_t offset;             /* its place in `offsets` */
    int32_t row, column, width; /* the row counts within the band */
};

int32_t csf32_pages(int32_t rows, int32_t columns) {
    return ceil_div(ceil_div(rows, CSF32_BAND_ROWS) * ceil_div(columns, 4), PAGE_TILES);
}

int32_t csf32_offsets(int32_t rows, int32_t columns) {
    return rows / CSF32_BLOCK_ROWS * ceil_div(columns, 2) + csf32_pages(rows, columns);
}

static int32_t band_height(const struct csf32 *packed, int32_t band) {
    return min_i32(BAND_BLOCKS, packed->rows / CSF32_BLOCK_ROWS - band * BAND_BLOCKS);
}

static int32_t band_blocks(const struct csf32 *packed, int32_t band) {
    return band_height(packed, band) * ceil_div(packed->columns, 2);
}

static struct block block_of(const struct csf32 *packed, int32_t band, int32_t number) {
    int32_t height = band_height(packed, band), column = number / height * 2;
    int32_t page = (band * ceil_div(packed->columns, 4) + column / 4) / PAGE_TILES;
    return (struct block){page, band * BAND_BLOCKS * ceil_div(packed->columns, 2) + number + page,
                          number % height * CSF32_BLOCK_ROWS, column,
                          min_i32(2, packed->columns - column)};
}

static struct status check_page(const struct csf32 *packed, struct block first, size_t used) {
    if (packed->page_bases[first.page] != used * sizeof(uint16_t))
        return status_error(STATUS_INVALID, "page_bases starts page %d at byte %u, not %zu",
                            first.page, packed->page_bases[first.page], used * sizeof(uint16_t));
    if (packed->offsets[first.offset] != 0)
        return status_error(STATUS_INVALID, "offsets does not start page %d at 0", first.page);
    return status_ok();
}

/* Adds the block's exceptions to `used`. */
static struct status check_block(const struct csf32 *packed, struct block block, size_t *used) {
    int32_t count = packed->offsets[block.offset + 1] - packed->offsets[block.offset];
    if (count < 0 || (size_t)count > packed->exception_count - *used)
        return status_error(STATUS_INVALID, "offsets falls, or passes the last exception, at %d",
                            block.offset + 1);
    for (int32_t last = -1; count > 0; count--, ++*used) {
        int32_t place = packed->exceptions[*used] & 0xFF;
        if (place <= last || place / 2 >= CSF32_BLOCK_ROWS || place % 2 >= block.width)
            return status_error(STATUS_INVALID,
                                "exceptions has record %zu out of order or outside its block",
                                *used);
        last = place;
    }
    return status_ok();
}

struct status csf32_check(const struct csf32 *packed) {
    for (int32_t row = 0; row < packed->rows; row++)
        if (packed->bases[row] > LARGEST_BASE)
            return status_error(STATUS_INVALID, "bases has %d for row %d, above %d",
                                packed->bases[row], row, LARGEST_BASE);
    size_t used = 0;
    int32_t page = -1;
    for (int32_t band = 0; band * CSF32_BAND_ROWS < packed->rows; band++) {
        for (int32_t number = 0; number < band_blocks(packed, band); number++) {
            struct block block = block_of(packed, band, number);
            if (block.page != page)
                TRY(check_page(packed, block, used));
            page = block.page;
            /* Most blocks have none, and a status is slow to copy. */
            if (packed->offsets[block.offset + 1] != packed->offsets[block.offset])
                TRY(check_block(packed, block, &used));
        }
    }
    if (used != packed->exception_count)
        return status_error(STATUS_INVALID, "exceptions has %zu records, but its blocks use %zu",
                            packed->exception_count, used);
    return status_ok();
}

void csf32_decode_band(const struct csf32 *packed, int32_t band, const uint8_t *codes,
                       uint8_t *scales) {
    size_t columns = packed->columns;
    for (int32_t number = 0; number < band_blocks(packed, band); number++) {
        struct block block = block_of(packed, band, number);
        const uint8_t *bases = packed->bases + (size_t)band * CSF32_BAND_ROWS + block.row;
        uint8_t *corner = scales + block.row * columns + block.column;
        for (int32_t row = 0; row < CSF32_BLOCK_ROWS; row++) {
            if (block.width == 2) {
                corner[row * columns] = bases[row] + (codes[row] & 15);
                corner[row * columns + 1] = bases[row] + (codes[row] >> 4);
            } else {
                corner[row * columns] = bases[row] + (codes[row / 2] >> row % 2 * 4 & 15);
            }
        }
        codes += CSF32_BLOCK_ROWS * block.width / 2;
        const uint16_t *records =
            packed->exceptions + packed->page_bases[block.page] / sizeof(uint16_t);
        for (int32_t i = packed->offsets[block.offset]; i < packed->offsets[block.offset + 1]; i++)
            corner[(records[i] & 0xFF) / 2 * columns + records[i] % 2] = records[i] >> 8;
    }
}
