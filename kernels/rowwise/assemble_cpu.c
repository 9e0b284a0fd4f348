#include "kernels/device/device.h"

void assemble_cpu(struct device *device, const struct assemble_args *args) {
    (void)device;
    const struct gathered *input = &args->input;
    uint64_t key = digest_key(input), word;
    size_t place = 0;
    if (!args->whole && !input->digest)
        return;
    for (int32_t row = 0; row < args->rows; row++)
        for (uint32_t byte = 0; byte < input->bounds[input->ranks]; byte += sizeof word, place++) {
            memcpy(&word, gathered_at(input, row, byte), sizeof word);
            if (args->whole)
                memcpy((char *)args->whole + place * sizeof word, &word, sizeof word);
            if (input->digest)
                *input->digest += digest_term(key, place, word);
        }
}
