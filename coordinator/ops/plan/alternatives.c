#include "coordinator/ops/plan/alternatives.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum { SMALL_CHUNK = 1024 };

struct search {
    struct forecaster *forecaster;
    const struct model *model;
    const struct engine_config *asked;
    int32_t context;
    struct alternatives *found;
};

static void add_flag(struct alternative *alternative, const char *name, const char *value) {
    size_t used = strlen(alternative->flags);
    snprintf(alternative->flags + used, sizeof alternative->flags - used, "%s--%s %s",
             used ? " " : "", name, value);
}

static void spell_number(struct alternative *alternative, const char *name, int32_t from,
                         int32_t to) {
    char number[16];
    snprintf(number, sizeof number, "%d", to);
    if (from != to)
        add_flag(alternative, name, number);
}

/* A preset is named only in place of the default, since a setting's own flag would override it. */
static void spell_precision(struct alternative *alternative, const struct precision *from,
                            const struct precision *to) {
    struct precision stored = preset_precision(PRECISION_STORED);
    struct precision balanced = preset_precision(PRECISION_BALANCED);
    if (same_precision(from, &stored) && same_precision(to, &balanced)) {
        add_flag(alternative, "precision", PRESET_NAMES[PRECISION_BALANCED]);
        return;
    }
    for (int32_t i = 0; i < PRECISION_SETTINGS; i++)
        if (from->settings[i] != to->settings[i])
            add_flag(alternative, PRECISION_FLAGS[i].name,
                     PRECISION_FLAGS[i].words[to->settings[i]]);
}

static void spell_changes(const struct engine_config *from, const struct engine_config *to,
                          struct alternative *alternative) {
    spell_number(alternative, "tp", from->ranks, to->ranks);
    spell_number(alternative, "parallel", from->slots, to->slots);
    spell_number(alternative, "chunk", from->chunk, to->chunk);
    spell_number(alternative, "drafts", from->drafts, to->drafts);
    if (from->vision != to->vision)
        add_flag(alternative, "vision", VISION_CHOICES[to->vision]);
    spell_precision(alternative, &from->precision, &to->precision);
    spell_number(alternative, "context", from->context, to->context);
}

/* Returns the context that the config would get, or 0. */
static int32_t context_with(const struct search *search, const struct engine_config *changed) {
    struct group_config group;
    int32_t context;
    if (failed(engine_group_config(search->model, changed, &group)) ||
        failed(forecast_context(search->forecaster, group.membership, &context)))
        return 0;
    return context;
}

/* Returns the context that the change gives, if that is a gain, or else 0. */
static int32_t consider_change(const struct search *search, const struct engine_config *changed) {
    struct alternative alternative = {0};
    spell_changes(search->asked, changed, &alternative);
    alternative.context = alternative.flags[0] != '\0' ? context_with(search, changed) : 0;
    if (alternative.context <= search->context)
        return 0;
    INVARIANT(search->found->count < MAX_ALTERNATIVE_PLANS);
    search->found->items[search->found->count++] = alternative;
    return alternative.context;
}

/* Tries the change with the longest context that then fits, if that is less than was wanted. */
static bool consider_with_any_context(const struct search *search, struct engine_config changed) {
    struct group_config group;
    int32_t longest;
    if (failed(engine_group_config(search->model, &changed, &group)) ||
        failed(forecast_longest_context(search->forecaster, group.membership, &longest)) ||
        longest == 0)
        return false;
    if (longest < group.membership.assignment.context)
        changed.context = longest;
    return consider_change(search, &changed) > 0;
}

/* Tries each saving, and all together if nothing else makes the model fit. */
static void consider_savings(const struct search *search, bool fits) {
    const struct engine_config *asked = search->asked;
    struct engine_config savings[] = {*asked, *asked, *asked, *asked,
                                      *asked, *asked, *asked, *asked};
    struct engine_config lossless = *asked;
    lossless.slots = savings[0].slots = 1;
    lossless.chunk = savings[1].chunk = MIN(asked->chunk, SMALL_CHUNK);
    lossless.drafts = savings[2].drafts = 0;
    savings[7].vision = search->model->image_processor != NULL ? VISION_OFF : asked->vision;
    struct engine_config all = lossless;
    all.vision = savings[7].vision;
    all.precision.kv_cache = savings[3].precision.kv_cache = KV_CACHE_FP8;
    if (asked->precision.dense == DENSE_STORED)
        savings[4].precision.dense = DENSE_FP8;
    if (asked->precision.dense == DENSE_STORED && asked->precision.kv_cache == KV_CACHE_BF16) {
        savings[5].precision.dense = DENSE_FP8;
        savings[5].precision.kv_cache = KV_CACHE_FP8;
    }
    all.precision.dense = savings[6].precision.dense = DENSE_NVFP4;
    struct engine_config one_token = all;
    one_token.context = 1;
    if (!fits && context_with(search, &one_token) == 0)
        return;
    for (size_t i = 0; i < sizeof savings / sizeof *savings; i++)
        fits |= consider_change(search, &savings[i]) > 0;
    if (!fits && !consider_with_any_context(search, lossless))
        consider_with_any_context(search, all);
}

void find_alternatives(struct forecaster *forecaster, const struct model *model,
                       const struct engine_config *config, int32_t context, int32_t longest_context,
                       struct alternatives *found) {
    struct search search = {forecaster, model, config, context, found};
    struct engine_config named = *config;
    named.context = longest_context;
    bool has_shorter = longest_context > context && consider_change(&search, &named) > 0;
    struct engine_config wider = *config;
    int32_t wanted = forecaster->config.assignment.context;
    while (++wider.ranks <= MAX_RANKS && consider_change(&search, &wider) < wanted)
        continue;
    consider_savings(&search, context > 0 || has_shorter);
}
