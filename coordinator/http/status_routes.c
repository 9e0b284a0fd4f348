/* /health and /v1/models. */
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

const struct route HEALTH_ROUTE = {.path = "/health", .answer = answer_health};
const struct route MODELS_ROUTE = {.path = "/v1/models", .answer = answer_models};
