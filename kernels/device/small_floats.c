#include "kernels/device/small_floats.h"

float e4m3_table[256];

__attribute__((constructor)) static void fill_e4m3_table(void) {
    for (int code = 0; code < 256; code++)
        e4m3_table[code] = e4m3_value((uint8_t)code);
}
