/* A piece is a linked list of symbols, one a byte at first, with a heap of the merges on offer.
 * A merge leaves its neighbours' old offers in the heap; they are dropped when they come up. */
#include "coordinator/text/tokenizer/bpe.h"

#include "base/alloc.h"

enum { NO_RANK = -1, NO_SYMBOL = -1 };

struct bpe_symbol {
    int32_t id, previous, next;
    int32_t rank, merged; /* of its merge with the next symbol */
};

void bpe_init(struct bpe *bpe, size_t merges) {
    size_t slots = 2;
    while (slots < 2 * merges)
        slots *= 2;
    bpe->slots = allocate(slots, sizeof *bpe->slots);
    bpe->slot_mask = slots - 1;
    for (size_t slot = 0; slot < slots; slot++)
        bpe->slots[slot].rank = NO_RANK;
}

void bpe_free(struct bpe *bpe) {
    free(bpe->slots);
}

/* The slot that holds this pair's merge, or the empty one where it belongs. */
static struct bpe_merge *slot_of(const struct bpe *bpe, int32_t left, int32_t right) {
    const uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    uint64_t hash = ((uint64_t)left << 24 ^ (uint64_t)right) * golden_ratio >> 36;
    for (;; hash++) {
        struct bpe_merge *slot = &bpe->slots[hash & bpe->slot_mask];
        if (slot->rank == NO_RANK || (slot->left == left && slot->right == right))
            return slot;
    }
}

void bpe_add(struct bpe *bpe, struct bpe_merge merge) {
    *slot_of(bpe, merge.left, merge.right) = merge;
}

/* A binary min-heap of rank << 32 | position. */
struct offers {
    uint64_t *keys;
    size_t count;
};

static void push_offer(struct offers *offers, uint64_t key) {
    size_t at = offers->count++;
    for (; at > 0 && offers->keys[(at - 1) / 2] > key; at = (at - 1) / 2)
        offers->keys[at] = offers->keys[(at - 1) / 2];
    offers->keys[at] = key;
}

static uint64_t pop_offer(struct offers *offers) {
    uint64_t best = offers->keys[0], last = offers->keys[--offers->count];
    size_t at = 0;
    for (size_t child = 1; child < offers->count; child = 2 * at + 1) {
        child += child + 1 < offers->count && offers->keys[child + 1] < offers->keys[child];
        if (last <= offers->keys[child])
            break;
        offers->keys[at] = offers->keys[child];
        at = child;
    }
    offers->keys[at] = last;
    return best;
}

static void offer_merge(const struct bpe *bpe, struct bpe_symbol *symbols, int32_t position,
                        struct offers *offers) {
    struct bpe_symbol *symbol = &symbols[position];
    symbol->rank = NO_RANK;
    if (symbol->next == NO_SYMBOL)
        return;
    const struct bpe_merge *merge = slot_of(bpe, symbol->id, symbols[symbol->next].id);
    symbol->rank = merge->rank;
    symbol->merged = merge->merged;
    if (merge->rank != NO_RANK)
        push_offer(offers, (uint64_t)merge->rank << 32 | (uint64_t)position);
}

static void merge_with_next(struct bpe_symbol *symbols, int32_t position) {
    struct bpe_symbol *symbol = &symbols[position], *absorbed = &symbols[symbol->next];
    absorbed->rank = NO_RANK;
    symbol->id = symbol->merged;
    symbol->next = absorbed->next;
    if (symbol->next != NO_SYMBOL)
        symbols[symbol->next].previous = position;
}

static void reserve(struct bpe_scratch *scratch, int32_t length) {
    if (length <= scratch->capacity)
        return;
    scratch->symbols = reallocate(scratch->symbols, (size_t)length, sizeof *scratch->symbols);
    /* Fewer than `length` offers at first; each merge takes one and adds at most two. */
    scratch->heap = reallocate(scratch->heap, 2 * (size_t)length, sizeof *scratch->heap);
    scratch->capacity = length;
}

void bpe_scratch_free(struct bpe_scratch *scratch) {
    free(scratch->symbols);
    free(scratch->heap);
}

int32_t bpe_encode(const struct bpe *bpe, struct bpe_scratch *scratch, const char *piece,
                   int32_t length, int32_t *ids) {
    INVARIANT(length > 0);
    reserve(scratch, length);
    struct bpe_symbol *symbols = scratch->symbols;
    struct offers offers = {scratch->heap, 0};
    for (int32_t i = 0; i < length; i++)
        symbols[i] = (struct bpe_symbol){.id = bpe->byte_tokens[(uint8_t)piece[i]],
                                         .previous = i > 0 ? i - 1 : NO_SYMBOL,
                                         .next = i + 1 < length ? i + 1 : NO_SYMBOL};
    for (int32_t i = 0; i < length; i++)
        offer_merge(bpe, symbols, i, &offers);

    while (offers.count > 0) {
        uint64_t offer = pop_offer(&offers);
        int32_t rank = (int32_t)(offer >> 32), position = (int32_t)(offer & UINT32_MAX);
        if (symbols[position].rank != rank)
            continue;
        merge_with_next(symbols, position);
        offer_merge(bpe, symbols, position, &offers);
        if (symbols[position].previous != NO_SYMBOL)
            offer_merge(bpe, symbols, symbols[position].previous, &offers);
    }

    int32_t count = 0;
    for (int32_t i = 0; i != NO_SYMBOL; i = symbols[i].next)
        ids[count++] = symbols[i].id;
    return count;
}
