/* Byte-pair merging of one piece: the lowest rank first, and the leftmost on a tie. */
#ifndef COORDINATOR_TEXT_TOKENIZER_BPE_H
#define COORDINATOR_TEXT_TOKENIZER_BPE_H

#include <stddef.h>
#include <stdint.h>

struct bpe_merge {
    int32_t left, right, merged; /* token ids */
    int32_t rank;                /* from 0 */
};

struct bpe {
    int32_t byte_tokens[256];
    struct bpe_merge *slots; /* a hash table by pair, at most half full */
    size_t slot_mask;
};

/* The caller then fills in `byte_tokens` and adds at most `merges` merges. */
void bpe_init(struct bpe *bpe, size_t merges);

/* Accepts a zeroed table. */
void bpe_free(struct bpe *bpe);

/* Replaces an earlier merge of the same pair. */
void bpe_add(struct bpe *bpe, struct bpe_merge merge);

/* One thread's memory, kept from piece to piece. Starts zeroed. */
struct bpe_scratch {
    struct bpe_symbol *symbols;
    uint64_t *heap;
    int32_t capacity;
};

void bpe_scratch_free(struct bpe_scratch *scratch);

/* Writes at most `length` ids and returns their count, in O(length log length) time. */
int32_t bpe_encode(const struct bpe *bpe, struct bpe_scratch *scratch, const char *piece,
                   int32_t length, int32_t *ids);

#endif
