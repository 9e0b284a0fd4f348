#include "base/fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return seed % 2 == 0 ? LLVMFuzzerMutate(data, size, most)
                         : mutate_structure(data, size, most, &(uint64_t){seed});
}
