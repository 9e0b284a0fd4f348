/* A key names cached data by its content: the tokens from which it was computed. The coordinator
 * and the workers derive keys alike, a block of tokens at a time. */
#ifndef PROTO_CACHE_CACHE_KEY_H
#define PROTO_CACHE_CACHE_KEY_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/model/limits.h"

/* A stored recurrent state always lies at the end of a block. */
enum { BLOCK_TOKENS = DELTA_CHUNK };

/* The key of no tokens is all zeros. */
struct cache_key {
    uint64_t low, high;
};

static inline bool same_key(struct cache_key a, struct cache_key b) {
    return a.low == b.low && a.high == b.high;
}

/* Returns the key of what `key` names followed by `count` words, which are at most 64. */
struct cache_key key_extend(struct cache_key key, const int32_t *words, int32_t count);

/* Returns an array, which the caller frees, whose item n is the key of the first n whole blocks. */
struct cache_key *block_keys(const int32_t *tokens, int32_t count);

#endif
