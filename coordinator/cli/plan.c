#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/runtime.h"
#include "proto/log.h"

/* A worker leaves a tenth of a host's available memory alone. */
static const double USABLE_BYTES_A_GIB = 0.9 * (1 << 30);

static uint64_t cache_bytes(const struct forecast *forecast, int32_t rank, int32_t slots) {
    const struct offer *offer = &forecast->offers[rank];
    const struct memory_plan *plan = &forecast->plan;
    return (uint64_t)(slots + plan->snapshots) * offer->slot_bytes +
           (uint64_t)plan->points * offer->point_bytes + (uint64_t)plan->pages * offer->page_bytes;
}

static void print_json(const struct forecast *forecast, const struct engine_config *config) {
    printf("{\"ranks\": [");
    for (int32_t rank = 0; rank < config->ranks; rank++)
        printf("%s{\"weight_bytes\": %" PRIu64 ", \"cache_bytes\": %" PRIu64
               ", \"scratch_bytes\": %" PRIu64 "}",
               rank > 0 ? ", " : "", forecast->offers[rank].weight_bytes,
               cache_bytes(forecast, rank, config->slots), forecast->offers[rank].scratch_bytes);
    printf("], \"device\": \"%s\", \"context\": %d, \"surviving_context\": %d}\n",
           device_kind_name(forecast->worker.device), forecast->plan.context,
           forecast->surviving_context);
}

static void print_text(const struct forecast *forecast, const struct engine_config *config) {
    const struct memory_plan *plan = &forecast->plan;
    printf("On %s, with %s usable for each rank:\n\n", device_kind_name(forecast->worker.device),
           spell_size(forecast->offers[0].available_bytes).text);
    printf("rank     weights       cache     scratch\n");
    for (int32_t rank = 0; rank < config->ranks; rank++)
        printf("%4d %11s %11s %11s\n", rank, spell_size(forecast->offers[rank].weight_bytes).text,
               spell_size(cache_bytes(forecast, rank, config->slots)).text,
               spell_size(forecast->offers[rank].scratch_bytes).text);
    printf("\nThe context is %d tokens. The cache holds %" PRId64
           ", with %d snapshots and %d recovery points.\n",
           plan->context, (int64_t)plan->pages * PAGE_TOKENS, plan->snapshots, plan->points);
    if (forecast->surviving_context > 0)
        printf("A context of %d tokens survives losing a rank.\n", forecast->surviving_context);
    else
        printf("If a rank is lost, service stops until it returns.\n");
}

int plan_command(int argc, char **argv) {
    double memory_gib = 0;
    bool json = false;
    const struct option_spec own_flags[] = {
        {"memory", OPTION_NUMBER, &memory_gib, "GIB",
         "each node's available memory (default: this one's)", 0.001, 1e6, NULL},
        {"json", OPTION_SWITCH, &json, .help = "print JSON"},
        {0},
    };
    const struct command_line command = {.usage = "Usage: lockstep plan [FLAGS]\n\nPrints the "
                                                  "memory that `serve` would use with a node for "
                                                  "each rank, without loading any weights.",
                                         .own_flags = own_flags,
                                         .default_slots = 8};
    struct settings settings;
    int exit_code;
    if (!settings_parse(&command, argc, argv, &settings, NULL, &exit_code))
        return exit_code;

    struct runtime runtime;
    struct forecast forecast;
    struct status status = runtime_open(&settings, &runtime);
    if (!failed(status)) {
        /* No event loop will run to hear these. */
        signal(SIGINT, SIG_DFL);
        signal(SIGTERM, SIG_DFL);
        status = engine_forecast(&runtime.model, &runtime.engine_config,
                                 (uint64_t)(memory_gib * USABLE_BYTES_A_GIB), &forecast);
        runtime_close(&runtime);
    }
    if (failed(status)) {
        log_line("%s", status.message);
        return EXIT_FAILURE;
    }
    (json ? print_json : print_text)(&forecast, &settings.engine);
    return EXIT_SUCCESS;
}
