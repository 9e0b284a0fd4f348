#ifndef BASE_BUILD_FINGERPRINT_H
#define BASE_BUILD_FINGERPRINT_H

#include <stdint.h>

/* Returns a hash of this program's file, or 0 if it cannot be read. The commit's name is left out,
 * so a commit that does not change the program keeps its disk cache and its recorded timings. */
uint64_t build_fingerprint(void);

#endif
