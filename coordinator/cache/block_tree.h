/* The cached texts, as a tree of blocks of tokens. A block is found by the hash of all tokens up to
 * its end, so following a prompt takes a few look-ups, however many texts there are. */
#ifndef COORDINATOR_CACHE_BLOCK_TREE_H
#define COORDINATOR_CACHE_BLOCK_TREE_H

#include <sys/queue.h>

#include "proto/cache/key_table.h"

struct block {
    struct keyed keyed;
    struct block *parent; /* NULL for a text's first block */
    int32_t end;          /* tokens up to the block's end */
    int32_t holders;      /* its children, and the texts whose last whole block it is */
    /* The latest text went on with these tokens, which tell where in a block a prompt branches. */
    int32_t sequel[BLOCK_TOKENS], sequel_count;
    LIST_HEAD(, cache_entry) entries; /* The prefix cache lists those that resume from here. */
};

/* Adds a text of at least one block, and returns its last whole one, which the caller now holds. */
struct block *block_tree_add(struct key_table *tree, const int32_t *tokens, int32_t count);
void block_tree_release(struct key_table *tree, struct block *block);

/* Returns the last block of `tokens` that the tree has, or NULL. */
struct block *block_tree_follow(const struct key_table *tree, const int32_t *tokens, int32_t count);

#endif
