#include "kernels/device/device.h"

static void join(const struct assemble_output *output) {
    const struct gathered *input = &output->input;
    uint64_t key = digest_key(input), word;
    size_t place = 0;
    for (int32_t row = 0; row < output->rows; row++)
        for (uint32_t byte = 0; byte < input->bounds[input->ranks]; byte += sizeof word, place++) {
            memcpy(&word, gathered_at(input, row, byte), sizeof word);
            if (output->whole)
                memcpy((char *)output->whole + place * sizeof word, &word, sizeof word);
            if (input->digest)
                *input->digest += digest_term(key, place, word);
        }
}

void assemble_cpu(struct device *device, const struct assemble_args *args) {
    (void)device;
    join(&args->outputs[0]);
    join(&args->outputs[1]);
}
