/* `csf_32x2_v1`, a lossless packing of NVFP4's scale bytes.
 *
 * A scale is its row's base plus a 4-bit code, unless an exception replaces it. Codes come in
 * blocks of 32 rows by 2 columns, row-major and the low half of a byte first. Blocks run down a
 * band of 128 rows, then across it. Thirty-two tiles of 128 rows by 4 columns make a page, within
 * which `offsets` gives each block's first exception, and then the page's end. */
#ifndef WORKER_WEIGHTS_CHECKPOINT_CSF32_H
#define WORKER_WEIGHTS_CHECKPOINT_CSF32_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

enum { CSF32_BLOCK_ROWS = 32, CSF32_BAND_ROWS = 128 };

/* All but the codes, which are most of the bytes and cannot be wrong. */
struct csf32 {
    int32_t rows, columns; /* rows come in whole blocks */
    size_t exception_count;
    uint8_t *bases;       /* [rows] */
    uint32_t *page_bases; /* [csf32_pages()], in bytes of `exceptions` */
    uint16_t *offsets;    /* [csf32_offsets()] */
    uint16_t *exceptions; /* the scale above, and twice the block's row plus its column below */
};

int32_t csf32_pages(int32_t rows, int32_t columns);
int32_t csf32_offsets(int32_t rows, int32_t columns);

/* A failure's message begins with the name of the part at fault. */
struct status csf32_check(const struct csf32 *packed);

/* Writes the rows of a band, of which the last may be short. `codes` are that band's, half a byte
 * for each scale. `packed` must have passed its check. */
void csf32_decode_band(const struct csf32 *packed, int32_t band, const uint8_t *codes,
                       uint8_t *scales);

#endif
