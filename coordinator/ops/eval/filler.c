#include "coordinator/ops/eval/filler.h"

#include <xxhash.h>

enum { PARTS = 4, CHOICES = 16 };

/* A sentence takes one phrase from each row. */
static const char *const PHRASES[PARTS][CHOICES] = {
    {"The baker", "A tired sailor", "The old teacher", "Her neighbour", "A young farmer",
     "The doctor", "His cousin", "A quiet traveller", "The gardener", "An honest merchant",
     "The painter", "A curious child", "The miller", "Their friend", "A careful driver",
     "The tailor"},
    {"carried", "found", "painted", "sold", "mended", "borrowed", "dropped", "washed", "admired",
     "forgot", "bought", "measured", "wrapped", "moved", "described", "returned"},
    {"a wooden chair", "the blue kettle", "a heavy basket", "the broken clock", "a warm coat",
     "the long ladder", "a small boat", "the green bottle", "a silver spoon", "the empty barrel",
     "a paper lantern", "the iron gate", "a straw hat", "the round mirror", "a leather bag",
     "the red blanket"},
    {"before sunrise", "near the river", "after the storm", "at the market", "behind the barn",
     "on a cold morning", "beside the road", "during the harvest", "under the bridge",
     "late in the evening", "by the harbour", "in early spring", "outside the school",
     "on the way home", "across the square", "without a word"},
};

void append_filler_sentence(struct buffer *text, uint64_t number) {
    uint64_t choices = XXH3_64bits(&number, sizeof number);
    for (int32_t part = 0; part < PARTS; part++, choices /= CHOICES)
        buffer_printf(text, " %s", PHRASES[part][choices % CHOICES]);
    buffer_append_text(text, ".");
}
