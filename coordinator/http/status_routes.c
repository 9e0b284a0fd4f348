/* /health, /v1/models and /metrics. */
#include <inttypes.h>

#include "coordinator/http/json_text.h"
#include "coordinator/http/route.h"

static json_t *list_ranks(const struct membership *group) {
    json_t *ranks = json_array();
    for (int32_t rank = 0; rank < group->count; rank++) {
        const struct hello *hello = &group->members[rank].hello;
        json_array_append_new(ranks, json_pack("{s:i,s:o,s:i,s:s}", "rank", rank, "host",
                                               json_repaired(hello->host), "pid", hello->pid,
                                               "state", membership_rank_state(group, rank)));
    }
    return ranks;
}

static void answer_health(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)prepared;
    static const char *const states[] = {
        [ENGINE_WAITING] = "waiting", [ENGINE_LOADING] = "loading",   [ENGINE_READY] = "ok",
        [ENGINE_FAILED] = "failed",   [ENGINE_STOPPING] = "stopping",
    };
    struct engine_report report = engine_report(api->engine);
    json_t *health = json_pack("{s:s,s:I,s:o}", "status", states[report.state], "epoch",
                               (json_int_t)report.group->epoch, "ranks", list_ranks(report.group));
    if (report.state == ENGINE_FAILED)
        json_object_set_new(health, "error", json_repaired(report.group->cause.message));
    struct buffer body = {0};
    put_json(&body, health);
    exchange_reply_json(exchange, report.state == ENGINE_READY ? HTTP_OK : HTTP_SERVUNAVAIL, &body);
}

static void answer_models(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)prepared;
    json_t *model = json_pack("{s:o,s:s,s:I,s:s,s:o,s:i}", "id", json_repaired(api->model->name),
                              "object", "model", "created", (json_int_t)api->started_s, "owned_by",
                              "lockstep", "root", json_repaired(api->model->dir), "max_model_len",
                              engine_report(api->engine).context);
    struct buffer body = {0};
    put_json(&body, json_pack("{s:s,s:[o]}", "object", "list", "data", model));
    exchange_reply_json(exchange, HTTP_OK, &body);
}

static void put_family(struct buffer *out, const char *name, const char *type, const char *help) {
    buffer_printf(out, "# HELP lockstep_%s %s\n# TYPE lockstep_%s %s\n", name, help, name, type);
}

static void put_metric(struct buffer *out, const char *name, const char *type, const char *help,
                       uint64_t value) {
    put_family(out, name, type, help);
    buffer_printf(out, "lockstep_%s %" PRIu64 "\n", name, value);
}

static void answer_metrics(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)prepared;
    static const char *const splits[] = {[INDEX_SPLIT_NONE] = "none", [INDEX_SPLIT_ROWS] = "rows"};
    struct engine_report report = engine_report(api->engine);
    struct buffer body = {0};
    put_family(&body, "index_steps_total", "counter", "Steps, by how the indexer was split.");
    for (size_t split = 0; split < sizeof splits / sizeof *splits; split++)
        buffer_printf(&body, "lockstep_index_steps_total{split=\"%s\"} %" PRIu64 "\n",
                      splits[split], report.counters.index_steps[split]);
    put_metric(&body, "prompt_tokens_total", "counter", "Tokens in admitted prompts.",
               report.counters.prompt_tokens);
    put_metric(&body, "generated_tokens_total", "counter", "Tokens generated.",
               report.counters.generated_tokens);
    put_metric(&body, "requests_running", "gauge", "Requests that hold a slot.",
               (uint64_t)report.load.running);
    put_metric(&body, "requests_queued", "gauge", "Requests that wait for a slot or for pages.",
               (uint64_t)report.load.queued);
    put_metric(&body, "cache_pages_used", "gauge", "Cache pages that hold tokens.",
               (uint64_t)report.load.pages_used);
    exchange_reply(exchange, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", &body);
}

const struct route HEALTH_ROUTE = {.path = "/health", .answer = answer_health};
const struct route MODELS_ROUTE = {.path = "/v1/models", .answer = answer_models};
const struct route METRICS_ROUTE = {.path = "/metrics", .answer = answer_metrics};
