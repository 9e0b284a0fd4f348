#include "coordinator/api/request_fields.h"

/* A budget is not enforced. It only picks the nearest effort. */
enum { HIGH_FROM_BUDGET = 4096, MAX_FROM_BUDGET = 16384 };

/* Any word for "off" wins; then an effort that is named; then a budget. */
struct wishes {
    bool stated, off, named, clear_thinking;
    enum effort effort;
    int64_t budget;
};

static struct status read_word(struct fields *fields, const char *name, struct wishes *wishes) {
    static const char *const words[] = {
        [EFFORT_MAX] = "xhigh max",
        [EFFORT_HIGH] = "medium high",
        [EFFORT_LOW] = "minimal low",
        [EFFORT_NONE] = "none off disabled",
    };
    const json_t *given = field(fields, name);
    const char *word = field_word(fields, name);
    wishes->stated = wishes->stated || given != NULL;
    wishes->off = wishes->off || json_is_false(given);
    if (given == NULL || json_is_boolean(given) ||
        is_one_of(word, "enabled adaptive auto on default"))
        return status_ok();
    for (enum effort effort = EFFORT_MAX; effort <= EFFORT_NONE; effort++) {
        if (is_one_of(word, words[effort])) {
            wishes->off = wishes->off || effort == EFFORT_NONE;
            wishes->effort = effort;
            wishes->named = true;
            return status_ok();
        }
    }
    return status_error(STATUS_INVALID,
                        "%s must be true, false, none, minimal, low, medium, high, xhigh or max",
                        name);
}

static struct status read_details(struct fields *object, void *context) {
    struct wishes *wishes = context;
    wishes->stated = wishes->stated || field(object, "type") != NULL;
    wishes->off = wishes->off || is_one_of(field_word(object, "type"), "disabled");
    TRY(read_word(object, "enabled", wishes));
    TRY(read_word(object, "effort", wishes));
    TRY(field_integer(object, "budget_tokens", -1, INT32_MAX, &wishes->budget));
    return field_switch(object, "clear_thinking", &wishes->clear_thinking);
}

static struct status read_wishes(struct fields *fields, void *context) {
    static const char *const names[] = {"thinking",  "think",         "enable_thinking",
                                        "reasoning", "output_config", "reasoning_effort"};
    struct wishes *wishes = context;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        TRY(json_is_object(field(fields, names[i]))
                ? with_object(fields, names[i], read_details, wishes)
                : read_word(fields, names[i], wishes));
    return field_switch(fields, "clear_thinking", &wishes->clear_thinking);
}

struct status read_effort(struct fields *body, struct conversation *conversation) {
    struct wishes wishes = {.budget = -1};
    TRY(read_wishes(body, &wishes));
    TRY(with_object(body, "chat_template_kwargs", read_wishes, &wishes));
    conversation->states_effort = wishes.stated || wishes.budget >= 0;
    conversation->clear_thinking = wishes.clear_thinking;
    if (wishes.off || wishes.budget == 0)
        conversation->effort = EFFORT_NONE;
    else if (wishes.named)
        conversation->effort = wishes.effort;
    else if (wishes.budget > 0 && wishes.budget < MAX_FROM_BUDGET)
        conversation->effort = wishes.budget < HIGH_FROM_BUDGET ? EFFORT_LOW : EFFORT_HIGH;
    return status_ok();
}
