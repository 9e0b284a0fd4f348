#include "coordinator/text/chat/schema_reference.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_REFERENCE_BYTES = 1024 };

/* Finds the first object whose `keyword` is `name`. */
static const json_t *search(const json_t *node, const char *keyword, const char *name,
                            int64_t *budget) {
    const char *own = json_string_value(json_object_get(node, keyword));
    if (own != NULL && strcmp(own, name) == 0)
        return node;
    const json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(node) && found == NULL && --*budget > 0; i++)
        found = search(json_array_get(node, i), keyword, name, budget);
    for (void *at = json_object_iter((json_t *)node); at != NULL && found == NULL && --*budget > 0;
         at = json_object_iter_next((json_t *)node, at))
        found = search(json_object_iter_value(at), keyword, name, budget);
    return found;
}

/* Undoes a URI's %20 and a pointer's ~0 and ~1, in place. */
static void unescape(char *text) {
    const char *from = text;
    while (*from != '\0') {
        if (*from == '%' && isxdigit((unsigned char)from[1]) && isxdigit((unsigned char)from[2])) {
            *text++ = (char)strtol((char[]){from[1], from[2], '\0'}, NULL, 16);
            from += 3;
        } else if (*from == '~' && (from[1] == '0' || from[1] == '1')) {
            *text++ = from[1] == '0' ? '~' : '/';
            from += 2;
        } else {
            *text++ = *from++;
        }
    }
    *text = '\0';
}

static const json_t *follow_pointer(const json_t *node, char *steps) {
    for (char *step; node != NULL && (step = strsep(&steps, "/")) != NULL;) {
        unescape(step);
        node = json_is_array(node) ? json_array_get(node, strtoul(step, NULL, 10))
                                   : json_object_get(node, step);
    }
    return node;
}

const json_t *resolve_reference(const json_t *root, const char *reference, int64_t *budget) {
    char copy[MAX_REFERENCE_BYTES];
    if (memccpy(copy, reference, '\0', sizeof copy) == NULL)
        return NULL;
    char *fragment = copy;
    const char *id = strsep(&fragment, "#");
    const json_t *base = *id != '\0' ? search(root, "$id", id, budget) : root;
    if (fragment == NULL || *fragment == '\0')
        return base;
    if (*fragment == '/')
        return follow_pointer(base, fragment + 1);
    /* Draft 7 writes an anchor as an $id that begins with "#". */
    const json_t *anchored = search(base, "$anchor", fragment, budget);
    return anchored != NULL ? anchored : search(base, "$id", strchr(reference, '#'), budget);
}
