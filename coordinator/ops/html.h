/* What the pages that commands write have in common. */
#ifndef COORDINATOR_OPS_HTML_H
#define COORDINATOR_OPS_HTML_H

#include <stdio.h>

/* Writes a name that came from a user or a host, as the content of an element. */
static inline void write_html_text(FILE *out, const char *text) {
    for (; *text != '\0'; text++) {
        if (*text == '<' || *text == '>' || *text == '&')
            fprintf(out, "&#%d;", *text);
        else
            fputc(*text, out);
    }
}

#endif
