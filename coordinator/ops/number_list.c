#include "coordinator/ops/number_list.h"

#include <stdlib.h>
#include <string.h>

static struct status insert_number(struct number_list *list, int32_t number) {
    int32_t place = 0;
    while (place < list->count && list->items[place] < number)
        place++;
    if (place < list->count && list->items[place] == number)
        return status_ok();
    if (list->count == MAX_LISTED)
        return status_error(STATUS_INVALID, "it may have at most %d numbers", MAX_LISTED);
    memmove(&list->items[place + 1], &list->items[place],
            (size_t)(list->count++ - place) * sizeof *list->items);
    list->items[place] = number;
    return status_ok();
}

/* The item ends at a comma, or with the text. */
static struct status take_item(const char *item, int32_t least, int32_t most,
                               struct number_list *list) {
    size_t length = strcspn(item, ",");
    char *end;
    long number = strtol(item, &end, 10);
    bool has_digits = end != item;
    if ((*end == 'k' || *end == 'K') && number >= 0 && number <= most) {
        number *= 1024;
        end++;
    }
    if (!has_digits || end + strspn(end, " ") != item + length || number < least || number > most)
        return status_error(STATUS_INVALID, "'%.*s' is not a whole number from %d to %d",
                            (int)length, item, least, most);
    return insert_number(list, (int32_t)number);
}

struct status number_list_parse(const char *flag, const char *text, int32_t least, int32_t most,
                                struct number_list *list) {
    *list = (struct number_list){0};
    for (const char *item = text; item != NULL;) {
        TRY(status_within(take_item(item, least, most, list), "%s", flag));
        const char *comma = strchr(item, ',');
        item = comma != NULL ? comma + 1 : NULL;
    }
    return status_ok();
}
