#ifndef BASE_TRIM_H
#define BASE_TRIM_H

#include <string.h>

#include "base/utf8.h"

/* Takes off what editors put around a value that is saved in a file: a byte-order mark, spaces and
 * line ends. The text is cut in place, and the result points into it. */
static inline char *trim(char *text) {
    static const char BLANKS[] = " \t\r\n";
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        text += strlen(BYTE_ORDER_MARK);
    text += strspn(text, BLANKS);
    for (size_t end = strlen(text); end > 0 && strchr(BLANKS, text[end - 1]) != NULL; end--)
        text[end - 1] = '\0';
    return text;
}

#endif
