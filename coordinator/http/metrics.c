/* /metrics, in Prometheus's text format. */
#include <inttypes.h>

#include "coordinator/http/route.h"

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
    static const char *const splits[INDEX_SPLITS] = {"none", "rows", "pools"};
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

const struct route METRICS_ROUTE = {.path = "/metrics", .answer = answer_metrics};
