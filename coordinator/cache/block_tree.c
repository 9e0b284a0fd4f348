#include "coordinator/cache/block_tree.h"

#include <sys/param.h>

#include "base/alloc.h"

struct block *block_tree_add(struct key_table *tree, const int32_t *tokens, int32_t count) {
    struct cache_key *keys = block_keys(tokens, count);
    struct block *last = NULL;
    for (int32_t end = BLOCK_TOKENS; end <= count; end += BLOCK_TOKENS) {
        struct cache_key key = keys[end / BLOCK_TOKENS];
        struct block *block = key_table_find(tree, key);
        if (block == NULL) {
            block = allocate(1, sizeof *block);
            *block = (struct block){.keyed.key = key, .parent = last, .end = end};
            key_table_insert(tree, &block->keyed);
            if (last != NULL)
                last->holders++;
        }
        block->sequel_count = MIN(count - end, BLOCK_TOKENS);
        memcpy(block->sequel, tokens + end, (size_t)block->sequel_count * sizeof *tokens);
        last = block;
    }
    free(keys);
    INVARIANT(last != NULL);
    last->holders++;
    return last;
}

void block_tree_release(struct key_table *tree, struct block *block) {
    while (block != NULL && --block->holders == 0) {
        struct block *parent = block->parent;
        key_table_remove(tree, &block->keyed);
        free(block);
        block = parent;
    }
}

/* The tree has every block before one that it has, so a bisection finds the last. */
struct block *block_tree_follow(const struct key_table *tree, const int32_t *tokens,
                                int32_t count) {
    struct cache_key *keys = block_keys(tokens, count);
    struct block *last = NULL;
    for (int32_t low = 0, high = count / BLOCK_TOKENS; low < high;) {
        int32_t middle = high - (high - low) / 2;
        struct block *block = key_table_find(tree, keys[middle]);
        if (block != NULL) {
            last = block;
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    free(keys);
    return last;
}
