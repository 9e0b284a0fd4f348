#include "proto/cache/cache_key.h"

#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"

enum { MAX_WORDS = 64 };

struct cache_key key_extend(struct cache_key key, const int32_t *words, int32_t count) {
    INVARIANT(count >= 0 && count <= MAX_WORDS);
    char input[sizeof key + MAX_WORDS * sizeof *words];
    size_t word_bytes = (size_t)count * sizeof *words;
    memcpy(input, &key, sizeof key);
    memcpy(input + sizeof key, words, word_bytes);
    XXH128_hash_t hash = XXH3_128bits(input, sizeof key + word_bytes);
    return (struct cache_key){hash.low64, hash.high64};
}

struct cache_key *block_keys(const int32_t *tokens, int32_t count) {
    size_t blocks = (size_t)count / BLOCK_TOKENS;
    struct cache_key *keys = allocate(blocks + 1, sizeof *keys);
    for (size_t i = 0; i < blocks; i++)
        keys[i + 1] = key_extend(keys[i], tokens + i * BLOCK_TOKENS, BLOCK_TOKENS);
    return keys;
}
