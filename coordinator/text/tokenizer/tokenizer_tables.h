/* What loading a tokenizer builds and encoding reads. */
#ifndef COORDINATOR_TEXT_TOKENIZER_TOKENIZER_TABLES_H
#define COORDINATOR_TEXT_TOKENIZER_TOKENIZER_TABLES_H

#include "coordinator/text/tokenizer/added_set.h"
#include "coordinator/text/tokenizer/bpe.h"
#include "coordinator/text/tokenizer/splitter.h"
#include "coordinator/text/tokenizer/vocabulary.h"

struct tokenizer {
    /* `tokenizers` cuts out the added tokens marked "normalized" in a second pass, even without a
     * normaliser. That decides between two that overlap. */
    struct added_set added, added_normalized;
    struct splitter *splitter;
    struct vocabulary vocabulary;
    struct bpe bpe;
    bool ignore_merges; /* a piece that is itself a token is emitted whole */
};

#endif
