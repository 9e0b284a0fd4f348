/* UTF-8, and the character classes that splitting needs. */
#ifndef COORDINATOR_TEXT_TOKENIZER_UNICODE_H
#define COORDINATOR_TEXT_TOKENIZER_UNICODE_H

#include <stddef.h>
#include <stdint.h>

/* Returns the length of the character that `text` starts with, or 0 if it is cut short, overlong,
 * a surrogate or past U+10FFFF. `length` is at least 1. */
size_t utf8_decode(const char *text, size_t length, uint32_t *code_point);

/* The length of the longest prefix that is valid UTF-8. */
size_t utf8_valid_length(const char *text, size_t length);

enum character_class { CHARACTER_LETTER, CHARACTER_NUMBER, CHARACTER_SPACE, CHARACTER_OTHER };

/* \p{L}, \p{N} or White_Space, by Unicode 16. `code_point` is not ASCII. */
enum character_class unicode_class(uint32_t code_point);

#endif
