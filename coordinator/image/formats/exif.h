#ifndef COORDINATOR_IMAGE_FORMATS_EXIF_H
#define COORDINATOR_IMAGE_FORMATS_EXIF_H

#include <stddef.h>
#include <stdint.h>

/* Returns the orientation that a block of EXIF data gives, from 1 to 8. Returns 0 if it gives none,
 * or is damaged. */
int32_t exif_orientation(const uint8_t *block, size_t length);

#endif
