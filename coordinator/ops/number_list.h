/* This is the value of a flag such as --prompts or --needle. */
#ifndef COORDINATOR_OPS_NUMBER_LIST_H
#define COORDINATOR_OPS_NUMBER_LIST_H

#include <stdint.h>

#include "base/status.h"

enum { MAX_LISTED = 16 };

/* The numbers rise, and none is there twice. */
struct number_list {
    int32_t items[MAX_LISTED], count;
};

/* The list must not be empty. */
static inline int32_t largest_number(const struct number_list *list) {
    return list->items[list->count - 1];
}

/* Reads numbers with commas between them, in any order. A `k` after one multiplies it by 1,024. A
 * text that is NULL gives an empty list. */
struct status number_list_parse(const char *flag, const char *text, int32_t least, int32_t most,
                                struct number_list *list);

#endif
