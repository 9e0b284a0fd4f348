/* JSON Schema's `format`s, as terminals over bare text. */
#ifndef COORDINATOR_TEXT_GRAMMAR_STRING_FORMATS_H
#define COORDINATOR_TEXT_GRAMMAR_STRING_FORMATS_H

/* Gives a Lark terminal that matches the format's usual spellings and nothing invalid, or NULL for
 * a format that is not known. The formats are those that llguidance enforces within JSON. */
const char *string_format_terminal(const char *format);

#endif
