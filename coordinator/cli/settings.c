#include "coordinator/cli/settings.h"

#include <string.h>

#include "base/trim.h"
#include "coordinator/cli/commands.h"
#include "coordinator/http/origins.h"
#include "proto/transports.h"

static const char *const GATHERS[] = {"ring", "direct", "race", "auto", NULL};
static const char *const ATTENTION_LAYOUTS[] = {"auto", "whole", "sliced", NULL};
static const char *const KERNEL_CHECKS[] = {"auto", "on", "off", NULL};
static const char *const NEVER[] = {"never", NULL};
static const char *const EXPERT_FORMS[] = {"race", "streamed", "tiled", NULL};
_Static_assert(SPLIT_NEVER == -1, "an integer flag's first word is stored as -1");

void append_flags(struct option_spec table[MAX_FLAGS], const struct option_spec *flags) {
    size_t count = 0;
    while (table[count].name != NULL)
        count++;
    for (; flags != NULL && flags->name != NULL; flags++) {
        INVARIANT(count + 1 < MAX_FLAGS);
        table[count++] = *flags;
    }
    table[count] = (struct option_spec){0};
}

static void append_common_flags(struct option_spec table[MAX_FLAGS], struct settings *settings) {
    struct engine_config *engine = &settings->engine;
    const struct option_spec flags[] = {
        {"model", OPTION_TEXT, &settings->model, "DIR|NAME",
         .help = "a folder, or a name in the Hugging Face cache (default: the demo model)"},
        {"tp", OPTION_INTEGER, &engine->ranks, "N", "ranks in the group (default: 1)", 1, MAX_RANKS,
         NULL},
        {"context", OPTION_INTEGER, &engine->context, "TOKENS",
         "the longest prompt and reply (default: the model's, or what fits)", 1, MAX_CONTEXT, NULL},
        {"parallel", OPTION_INTEGER, &engine->slots, "N",
         "requests that run at once (default: 8; in generate, chat and eval, 1)", 1, MAX_SLOTS,
         NULL},
        {"host", OPTION_TEXT, &settings->host, "HOST",
         .help = "serve's HTTP address (default: 127.0.0.1)"},
        {"port", OPTION_INTEGER, &settings->port, "PORT",
         "serve's HTTP port; 0 picks a free one (default: 8000)", 0, UINT16_MAX, NULL},
        {"api-key", OPTION_TEXT, &settings->api_key, "KEY",
         .help = "what serve demands on every route but /health (default: nothing)"},
        {"allow-origin", OPTION_TEXT, &settings->origins, "ORIGIN,...",
         .help = "web pages that may call serve's API, or * for all (default: none)"},
        {"cache-dir", OPTION_TEXT, &engine->channel.command.cache_dir, "DIR",
         .help = "where local workers keep cached prefixes on disk (default: nowhere)"},
        {"cache-disk", OPTION_NUMBER, &engine->cache_disk_gib, "GIB",
         "the most that a worker's disk cache takes; 0 turns it off (default: 64)", 0, 1e6, NULL},
        {"device", OPTION_CHOICE, &engine->device, NULL,
         "what the workers compute on (default: auto)", .choices = DEVICE_CHOICES},
        {"listen", OPTION_TEXT, &engine->channel.listen, "tcp://HOST:PORT",
         .help = "wait for workers here instead of starting them"},
        {"key", OPTION_TEXT, &settings->key_file, "FILE",
         .help = "the cluster's key, which --listen needs off loopback"},
        {"vision", OPTION_CHOICE, &engine->vision, NULL,
         "whether to load the vision tower, which images need (default: auto, if it fits)",
         .choices = VISION_CHOICES},
        {0},
    };
    append_flags(table, flags);
}

static void append_tuning_flags(struct option_spec table[MAX_FLAGS], struct settings *settings) {
    struct engine_config *engine = &settings->engine;
    const struct option_spec flags[] = {
        {"max-tokens", OPTION_INTEGER, &engine->max_tokens, "TOKENS",
         "the default limit of a reply (default: what the context leaves)", 1, INT32_MAX, NULL},
        {"drafts", OPTION_INTEGER, &engine->drafts, "N",
         "the most drafts for a reply in one step; 0 turns them off (default: 7)", 0, MAX_DRAFTS,
         NULL},
        {"token-budget", OPTION_NUMBER, &engine->token_budget_ms, "MS",
         "the longest that a reply waits for a token during prefill (default: 250)", 1, 1e9, NULL},
        {"chunk", OPTION_INTEGER, &engine->chunk, "ROWS",
         "the most rows in one step (default: 8192)", 1, MAX_STEP_ROWS, NULL},
        {"snapshots", OPTION_INTEGER, &engine->snapshots, "N",
         "the most prefixes to cache; 0 turns the cache off (default: 4 a slot, at least 16)", 0,
         MAX_SNAPSHOTS, NULL},
        {"cache-tokens", OPTION_INTEGER, &engine->cache_tokens, "TOKENS",
         "the size of the pool of pages, if it fits (default: a context a slot)", 1,
         (double)MAX_PAGES * PAGE_TOKENS, NULL},
        {"hold", OPTION_NUMBER, &settings->hold_s, "SECONDS",
         "how long serve, eval and chaos wait for a group that is loading or short of ranks "
         "(default: 900)",
         0, 1e6, NULL},
        {"rejoin-wait", OPTION_NUMBER, &engine->rejoin_wait_s, "SECONDS",
         "how long a lost rank is awaited before the others take its share (default: 60)", 0, 1e6,
         NULL},
        {"recovery-interval", OPTION_INTEGER, &engine->recovery_interval, "TOKENS",
         "the most that a request reads again after a failure, but for a chunk (default: 8192)",
         2 * DELTA_CHUNK, MAX_CONTEXT, NULL},
        {"check-kernels", OPTION_CHOICE, &engine->check_kernels, NULL,
         "whether a new build must pass the kernels' cases before it loads (default: auto, on "
         "GPUs)",
         .choices = KERNEL_CHECKS},
        {"step-deadline", OPTION_NUMBER, &engine->step_deadline_s, "SECONDS",
         "time for a step, on top of an allowance for its work (default: 60)", 0.001, 1e6, NULL},
        {"gather", OPTION_CHOICE, &engine->gather, NULL,
         "how GPU ranks exchange their parts (default: auto)", .choices = GATHERS},
        {"small-gathers", OPTION_CHOICE, &engine->small_gathers, NULL,
         "the transport of short steps (default: auto, which times RDMA against NCCL)",
         .choices = SMALL_GATHERS_CHOICES},
        {"sequence-parallel-from", OPTION_INTEGER, &engine->sequence_parallel_from, "ROWS|never",
         "the shortest step whose rows are divided among the ranks (default: 512)", 1,
         MAX_STEP_ROWS, NEVER},
        {"attention-layout", OPTION_CHOICE, &engine->attention_layout, NULL,
         "how ranks hold attention matrices (default: auto, whole if there is room)",
         .choices = ATTENTION_LAYOUTS},
        {"overlap-from", OPTION_INTEGER, &engine->overlap_from, "ROWS|never",
         "the shortest step that overlaps its gathers with its work (default: 4096)", 1,
         MAX_STEP_ROWS, NEVER},
        {"split-rows-from", OPTION_INTEGER, &engine->split_rows_from, "POSITION|never",
         "where ranks start to share a prompt's indexer rows (default: measured)", 0, INT32_MAX,
         NEVER},
        {"split-pools-from", OPTION_INTEGER, &engine->split_pools_from, "POSITION|never",
         "where ranks start to share a decode row's pools (default: measured)", 0, INT32_MAX,
         NEVER},
        {"expert-form", OPTION_CHOICE, &engine->expert_form, NULL,
         "how decode steps run their experts (default: race)", .choices = EXPERT_FORMS},
        {"vision-eps", OPTION_NUMBER, &settings->vision_eps, "EPSILON",
         "of the tower's stream norms; vLLM has 1e-6 (default: the config's)", 1e-12, 1, NULL},
        {0},
    };
    append_flags(table, flags);
}

/* The help lists these apart, so that the few flags that people need come first. */
struct flag_lists {
    struct option_spec common[MAX_FLAGS], precision[PRECISION_OPTIONS + 1], tuning[MAX_FLAGS];
};

static struct flag_lists list_flags(struct settings *settings, struct named_precision *precision) {
    struct flag_lists lists = {0};
    append_common_flags(lists.common, settings);
    precision_options(precision, lists.precision);
    append_tuning_flags(lists.tuning, settings);
    return lists;
}

static void join_flags(const struct option_spec *own, const struct flag_lists *lists,
                       struct option_spec table[MAX_FLAGS]) {
    table[0] = (struct option_spec){0};
    append_flags(table, own);
    append_flags(table, lists->common);
    append_flags(table, lists->precision);
    append_flags(table, lists->tuning);
}

static void print_help(const struct command_line *command, const struct flag_lists *lists) {
    printf("%s\n\n", command->usage);
    if (command->own_flags != NULL) {
        options_print_help(command->own_flags, stdout);
        printf("\nThe model and the group:\n");
    }
    options_print_help(lists->common, stdout);
    printf("\nPrecision, which changes replies:\n");
    options_print_help(lists->precision, stdout);
    printf("\nTuning, which is seldom needed:\n");
    options_print_help(lists->tuning, stdout);
    printf("\nA flag --some-name can also be set as LOCKSTEP_SOME_NAME.\n");
}

const struct option_spec *settings_flags(void) {
    static struct settings unused_settings;
    static struct named_precision unused_precision;
    static struct option_spec table[MAX_FLAGS];
    struct flag_lists lists = list_flags(&unused_settings, &unused_precision);
    join_flags(NULL, &lists, table);
    return table;
}

static struct status check_operands(const char *name, const struct operands *operands) {
    if (name == NULL && operands->count > 0)
        return status_error(STATUS_INVALID, "unexpected argument '%s'; see --help",
                            operands->words[0]);
    if (name != NULL && operands->count == 0)
        return status_error(STATUS_INVALID, "%s is missing; see --help", name);
    if (name != NULL && operands->count > 1)
        return status_error(STATUS_INVALID, "unexpected argument '%s'; put %s in quotes",
                            operands->words[1], name);
    return status_ok();
}

static struct status check_listen(const char *endpoint) {
    /* ZeroMQ would take a port such as 99999 or 55x, and listen on another. */
    const char *port = strncmp(endpoint, "tcp://", 6) == 0 ? strrchr(endpoint + 6, ':') : NULL;
    size_t digits = port != NULL ? strspn(port + 1, "0123456789") : 0;
    if (digits == 0 || port[1 + digits] != '\0' || strtol(port + 1, NULL, 10) > UINT16_MAX)
        return status_error(STATUS_INVALID, "--listen: '%s' is not tcp://HOST:PORT", endpoint);
    return status_ok();
}

struct settings settings_parse(const struct command_line *command, int argc, char **argv) {
    struct settings settings = {.host = "127.0.0.1",
                                .port = 8000,
                                .hold_s = 900,
                                .engine = {.ranks = 1,
                                           .slots = command->default_slots,
                                           .chunk = 8192,
                                           .overlap_from = DEFAULT_OVERLAP_ROWS,
                                           .sequence_parallel_from = DEFAULT_SEQUENCE_PARALLEL_ROWS,
                                           .gather = GATHER_RACE_UNLESS_SHARED,
                                           .context = CONTEXT_AUTOMATIC,
                                           .max_tokens = TOKENS_UNSET,
                                           .split_rows_from = SPLIT_AUTOMATIC,
                                           .split_pools_from = SPLIT_AUTOMATIC,
                                           .device = DEVICE_CHOICE_AUTO,
                                           .drafts = 7,
                                           .snapshots = SNAPSHOTS_AUTOMATIC,
                                           .token_budget_ms = 250,
                                           .cache_disk_gib = 64,
                                           .recovery_interval = 8192,
                                           .rejoin_wait_s = 60,
                                           .step_deadline_s = 60}};
    if (command->set_defaults != NULL)
        command->set_defaults(&settings.engine);
    struct named_precision precision;
    struct flag_lists lists = list_flags(&settings, &precision);
    struct option_spec table[MAX_FLAGS];
    join_flags(command->own_flags, &lists, table);
    struct operands operands;
    check_usage(options_parse(table, argc, argv, &operands));
    if (operands.wants_help) {
        print_help(command, &lists);
        exit(EXIT_SUCCESS);
    }
    settings.engine.precision = precision_from(&precision);
    check_usage(check_operands(command->operand, &operands));
    if (command->operand != NULL)
        settings.operand = operands.words[0];
    /* The key may have come straight from a file, as in --api-key "$(cat FILE)". */
    if (settings.api_key != NULL)
        settings.api_key = trim((char *)settings.api_key);
    struct channel_config *channel = &settings.engine.channel;
    if (channel->command.cache_dir != NULL && channel->command.cache_dir[0] == '\0')
        check_usage(status_error(STATUS_INVALID, "--cache-dir is empty; name a folder"));
    if (channel->listen != NULL) {
        check_usage(check_listen(channel->listen));
        check_usage(cluster_key_read(settings.key_file, channel->listen, &channel->key));
    }
    return settings;
}

/* An empty key is likely to be an unset variable, and must not leave the server open. */
static struct status check_api_key(const char *key) {
    for (const char *at = key; at != NULL && (at == key || *at != '\0'); at++)
        if (*at <= ' ' || *at > '~')
            return status_error(
                STATUS_INVALID,
                "--api-key must be one or more ASCII letters, digits or punctuation marks");
    return status_ok();
}

struct status settings_check_http(const struct settings *settings) {
    TRY(check_api_key(settings->api_key));
    return check_origins(settings->origins);
}
