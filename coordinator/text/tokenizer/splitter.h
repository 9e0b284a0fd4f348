/* Cuts text into the pieces that BPE encodes one by one. */
#ifndef COORDINATOR_TEXT_TOKENIZER_SPLITTER_H
#define COORDINATOR_TEXT_TOKENIZER_SPLITTER_H

#include <stddef.h>

#include "base/status.h"

/* The patterns that are known to take linear time and to mean the same to PCRE2 as to Oniguruma,
 * which `tokenizers` uses. */
extern const char GLM_PATTERN[], GPT2_PATTERN[];

struct splitter;

/* Refuses any pattern but those above. */
struct status splitter_create(const char *pattern, struct splitter **splitter);

/* Accepts NULL. */
void splitter_free(struct splitter *splitter);

typedef void piece_visitor(void *context, const char *piece, size_t length);

/* Visits, in order, pieces that are not empty and that together make up `text`, which is valid
 * UTF-8 of at most MAX_TEXT_BYTES. Thread-safe. */
void splitter_split(const struct splitter *splitter, const char *text, size_t length,
                    piece_visitor *visit, void *context);

#endif
