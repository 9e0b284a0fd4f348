#include "coordinator/ops/bench/agenda.h"

#include <stdlib.h>
#include <string.h>

static struct status insert_size(struct size_list *list, int32_t size) {
    int32_t place = 0;
    while (place < list->count && list->sizes[place] < size)
        place++;
    if (place < list->count && list->sizes[place] == size)
        return status_ok();
    if (list->count == MAX_MEASUREMENTS)
        return status_error(STATUS_EXHAUSTED, "it may have at most %d numbers", MAX_MEASUREMENTS);
    memmove(&list->sizes[place + 1], &list->sizes[place],
            (size_t)(list->count++ - place) * sizeof *list->sizes);
    list->sizes[place] = size;
    return status_ok();
}

struct status size_list_parse(const char *text, int32_t most, struct size_list *list) {
    *list = (struct size_list){0};
    for (const char *item = text;;) {
        char *end;
        long size = strtol(item, &end, 10);
        end += strspn(end, " ");
        if ((*end != ',' && *end != '\0') || size < 1 || size > most)
            return status_error(STATUS_INVALID, "'%.*s' is not a whole number from 1 to %d",
                                (int)strcspn(item, ","), item, most);
        TRY(insert_size(list, (int32_t)size));
        if (*end == '\0')
            return status_ok();
        item = end + 1;
    }
}

struct status agenda_check_prompts(const struct agenda *agenda, int32_t context) {
    if (agenda->prompts.count > 0 && largest_size(&agenda->prompts) >= context)
        return status_error(STATUS_EXHAUSTED,
                            "--prompts %d is too long: the context of %d tokens must hold the "
                            "prompt and one token more",
                            largest_size(&agenda->prompts), context);
    return status_ok();
}
