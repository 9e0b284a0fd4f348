#include <inttypes.h>

#include "base/host/memory.h"
#include "base/json_file.h"
#include "base/output.h"
#include "base/version.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/runtime.h"
#include "coordinator/ops/plan/alternatives.h"
#include "coordinator/ops/plan/stand_in.h"

struct outlook {
    const struct engine_config *config;
    enum device_kind device;
    struct forecast forecast;
    bool drops_tower;
    int32_t longest_context, surviving_context;
    struct alternatives alternatives;
};

static uint64_t cache_bytes(const struct outlook *outlook, int32_t rank) {
    const struct offer *offer = &outlook->forecast.offers[rank];
    const struct memory_plan *plan = &outlook->forecast.plan;
    return (uint64_t)(outlook->config->slots + plan->snapshots) * offer->slot_bytes +
           (uint64_t)plan->points * offer->point_bytes + (uint64_t)plan->pages * offer->page_bytes;
}

static void print_json(const struct outlook *outlook) {
    const struct forecast *forecast = &outlook->forecast;
    printf("{\"version\": \"" LOCKSTEP_VERSION "\", \"commit\": \"%s\", \"ranks\": [",
           lockstep_commit());
    for (int32_t rank = 0; rank < outlook->config->ranks; rank++)
        printf("%s{\"weight_bytes\": %" PRIu64 ", \"cache_bytes\": %" PRIu64
               ", \"scratch_bytes\": %" PRIu64 "}",
               rank > 0 ? ", " : "", planned_weight_bytes(&forecast->offers[rank], &forecast->plan),
               cache_bytes(outlook, rank), forecast->offers[rank].scratch_bytes);
    bool is_whole = forecast->plan.whole_attention || outlook->config->ranks == 1;
    printf("], \"attention_layout\": \"%s\", \"whole_attention_bytes\": %" PRIu64,
           is_whole ? "whole" : "sliced", forecast->layout.whole_bytes);
    printf(", \"vision_bytes\": %" PRIu64, forecast->offers[0].vision_bytes);
    printf(", \"device\": \"%s\", \"usable_bytes\": %" PRIu64 ", \"fits\": %s, \"context\": %d, "
           "\"longest_context\": %d, \"surviving_context\": %d, \"alternatives\": [",
           device_kind_name(outlook->device), forecast->offers[0].available_bytes,
           failed(forecast->refusal) ? "false" : "true", forecast->plan.context,
           outlook->longest_context, outlook->surviving_context);
    for (int32_t i = 0; i < outlook->alternatives.count; i++)
        printf("%s{\"flags\": \"%s\", \"context\": %d}", i > 0 ? ", " : "",
               outlook->alternatives.items[i].flags, outlook->alternatives.items[i].context);
    printf("]}\n");
}

static void print_ranks(const struct outlook *outlook) {
    const struct offer *offers = outlook->forecast.offers;
    printf("On %s, with %s usable for each rank:\n\n", device_kind_name(outlook->device),
           spell_size(offers[0].available_bytes).text);
    printf("rank     weights       cache     scratch       total\n");
    for (int32_t rank = 0; rank < outlook->config->ranks; rank++) {
        uint64_t weights = planned_weight_bytes(&offers[rank], &outlook->forecast.plan);
        uint64_t cache = cache_bytes(outlook, rank), scratch = offers[rank].scratch_bytes;
        printf("%4d %11s %11s %11s %11s\n", rank, spell_size(weights).text, spell_size(cache).text,
               spell_size(scratch).text, spell_size(weights + cache + scratch).text);
    }
    if (offers[0].has_vision)
        printf("\nThe vision tower takes %s of a rank's weights and scratch.\n",
               spell_size(offers[0].vision_bytes).text);
    if (outlook->drops_tower)
        printf("\nThe vision tower is left out for lack of memory, so images are not taken.\n");
}

static void print_text(const struct outlook *outlook) {
    const struct memory_plan *plan = &outlook->forecast.plan;
    const struct alternatives *alternatives = &outlook->alternatives;
    bool fits = !failed(outlook->forecast.refusal);
    print_ranks(outlook);
    if (fits) {
        printf("\nThe context is %d tokens. The cache holds %" PRId64
               ", with %d snapshots and %d recovery points.\n",
               plan->context, (int64_t)plan->pages * PAGE_TOKENS, plan->snapshots, plan->points);
        if (outlook->forecast.layout.text[0] != '\0')
            printf("The %s.\n", outlook->forecast.layout.text);
        printf("The longest --context that fits is %d.\n", outlook->longest_context);
        if (outlook->surviving_context > 0)
            printf("A context of %d tokens survives losing a rank.\n", outlook->surviving_context);
        else
            printf("If a rank is lost, service stops until it returns.\n");
    } else if (alternatives->count == 0) {
        printf("\nThat does not fit, whatever the flags. It takes a smaller checkpoint or more "
               "memory.\n");
    }
    if (alternatives->count > 0)
        printf(fits ? "\nFor a longer context:\n" : "\nThat does not fit. Each of these would:\n");
    for (int32_t i = 0; i < alternatives->count; i++)
        printf("  %-20s a context of %d\n", alternatives->items[i].flags,
               alternatives->items[i].context);
}

static struct status look_ahead(struct forecaster *forecaster, const struct model *model,
                                struct outlook *outlook) {
    struct membership_config group = forecaster->config;
    const struct memory_plan *plan = &outlook->forecast.plan;
    outlook->device = forecaster->device;
    TRY(forecast_plan(forecaster, &group, &outlook->forecast));
    outlook->drops_tower =
        group.assignment.vision.image_tokens < forecaster->config.assignment.vision.image_tokens;
    TRY(forecast_longest_context(forecaster, group, &outlook->longest_context));
    TRY(forecast_surviving_context(forecaster, group, plan, &outlook->surviving_context));
    if (plan->context < group.assignment.context)
        find_alternatives(forecaster, model, outlook->config, plan->context,
                          outlook->longest_context, &outlook->alternatives);
    return status_ok();
}

/* A plan must not promise what `serve` would refuse. But a stand-in exists only to be planned, so
 * it may do without a tokenizer. */
static struct status read_as_serve_would(struct runtime *runtime) {
    struct model *model = &runtime->model;
    if (file_exists(model->dir, "tokenizer.json") || !is_stand_in(model->dir))
        return runtime_read_text(runtime);
    log_line(
        "warning: %s has neither weights nor a tokenizer.json, so it can be planned but not served",
        model->dir);
    return model_read_defaults(model);
}

static struct status make_outlook(struct runtime *runtime, double memory_gib,
                                  struct outlook *outlook) {
    TRY(read_as_serve_would(runtime));
    struct group_config group;
    TRY(engine_group_config(&runtime->model, &runtime->engine_config, &group));
    struct forecaster forecaster;
    struct status status = forecaster_open(&forecaster, &group, (uint64_t)(memory_gib * (1 << 30)));
    if (!failed(status))
        status = look_ahead(&forecaster, &runtime->model, outlook);
    forecaster_close(&forecaster);
    return status;
}

int plan_command(int argc, char **argv) {
    double memory_gib = 0;
    bool json = false;
    const struct option_spec own_flags[] = {
        {"memory", OPTION_NUMBER, &memory_gib, "GIB",
         "each node's available memory; a Spark's, unless --device is cpu (default: this one's)",
         0.001, 1e6, NULL},
        {"json", OPTION_SWITCH, &json, .help = "print JSON"},
        {0},
    };
    const struct command_line command = {.usage = "Usage: lockstep plan [FLAGS]\n\nPrints the "
                                                  "memory that `serve` would use with a node for "
                                                  "each rank, without loading any weights.",
                                         .own_flags = own_flags,
                                         .default_slots = DEFAULT_SERVING_SLOTS};
    struct settings settings = settings_parse(&command, argc, argv);
    check_usage(settings_check_http(&settings));

    struct runtime runtime;
    struct outlook outlook = {.config = &settings.engine};
    struct status status = runtime_open_bare(&settings, &runtime);
    if (!failed(status)) {
        status = make_outlook(&runtime, memory_gib, &outlook);
        runtime_close(&runtime);
    }
    if (!failed(status)) {
        (json ? print_json : print_text)(&outlook);
        flush_output();
        status = outlook.forecast.refusal;
    }
    return exit_code_for(status);
}
