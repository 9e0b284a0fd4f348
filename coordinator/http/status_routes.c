/* This file answers /health, the status page and the /status that the page polls. */
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/version.h"
#include "coordinator/http/route.h"
#include "coordinator/text/json/json_text.h"

enum { MAX_SHOWN_SEQUENCES = MAX_SLOTS + MAX_QUEUED_REQUESTS };

static const unsigned char PAGE[] = {
#include "coordinator/http/status_page.inc"
};

/* Lists a host once for each rank that it had in the last whole group, and has no longer. */
static void put_missing_hosts(struct buffer *out, const struct engine_report *report) {
    const struct membership *group = report->group;
    bool matched[MAX_RANKS] = {false};
    struct buffer list = {0};
    for (int32_t i = 0; i < report->hosts->count; i++) {
        const char *host = report->hosts->names[i];
        int32_t rank = 0;
        while (rank < group->count &&
               (matched[rank] || strcmp(group->members[rank].hello.host, host) != 0))
            rank++;
        if (rank < group->count)
            matched[rank] = true;
        else
            put_json(next_item(&list), "%s", host);
    }
    put_items(out, &list);
}

/* Leaves the object open. */
static void put_health(struct buffer *out, const struct engine_report *report) {
    static const char *const states[] = {
        [ENGINE_WAITING] = "waiting",
        [ENGINE_LOADING] = "loading",
        [ENGINE_READY] = "ok",
        [ENGINE_RECOVERING] = "recovering",
        [ENGINE_UNAVAILABLE] = "unavailable",
        [ENGINE_FAILED] = "failed",
        [ENGINE_STOPPING] = "stopping",
    };
    const struct membership *group = report->group;
    struct buffer ranks = {0};
    for (int32_t rank = 0; rank < group->count; rank++) {
        const struct hello *hello = &group->members[rank].hello;
        put_json(next_item(&ranks), "{'rank':%d,'host':%s,'pid':%d,'state':%s}", rank, hello->host,
                 hello->pid, membership_rank_state(group, rank));
    }
    put_json(out, "{'status':%s,'epoch':%ld,'ranks':", states[report->state],
             (int64_t)group->epoch);
    put_items(out, &ranks);
    put_json(out, ",'ranks_wanted':%d,'degraded':", group->config.assignment.ranks);
    buffer_append_text(out, group->count < report->hosts->count ? "true" : "false");
    put_json(out, ",'missing_hosts':");
    put_missing_hosts(out, report);
    if (failed(group->cause))
        put_json(out, ",'error':%s", group->cause.message);
}

static void answer_health(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)prepared;
    struct engine_report report = engine_report(api->engine);
    struct buffer body = {0};
    put_health(&body, &report);
    put_json(&body, "}");
    exchange_reply_json(exchange, report.state == ENGINE_READY ? HTTP_OK : HTTP_SERVUNAVAIL, &body);
}

static void put_sequences(struct buffer *out, const struct engine *engine) {
    static const char *const states[] = {[SEQUENCE_QUEUED] = "queued",
                                         [SEQUENCE_PREFILLING] = "reading",
                                         [SEQUENCE_DECODING] = "generating",
                                         [SEQUENCE_PREEMPTED] = "paused"};
    struct sequence_report streams[MAX_SHOWN_SEQUENCES];
    struct buffer list = {0};
    for (int32_t i = engine_sequences(engine, streams, MAX_SHOWN_SEQUENCES); i-- > 0;)
        put_json(next_item(&list),
                 "{'request':%ld,'state':%s,'prompt_tokens':%d,'read_tokens':%d,"
                 "'cached_tokens':%d,'generated_tokens':%d}",
                 (int64_t)streams[i].number, states[streams[i].state], streams[i].prompt_tokens,
                 streams[i].prefilled_tokens, streams[i].cached_tokens,
                 streams[i].generated_tokens);
    put_items(out, &list);
}

static void put_recoveries(struct buffer *out, const struct engine_report *report) {
    uint64_t count = report->counters.recoveries;
    struct buffer list = {0};
    for (uint64_t back = 1; back <= count && back <= REMEMBERED_RECOVERIES; back++) {
        const struct recovery *recovery =
            &report->recoveries[(count - back) % REMEMBERED_RECOVERIES];
        put_json(next_item(&list), "{'cause':%s,'age_s':%ld,", recovery->cause.message,
                 (monotonic_ms() - recovery->began_ms) / 1000);
        if (recovery->ended_ms != 0)
            put_json(&list, "'took_ms':%ld,'ranks':%d}", recovery->ended_ms - recovery->began_ms,
                     recovery->ranks);
        else
            put_json(&list, "'took_ms':null,'ranks':null}");
    }
    put_items(out, &list);
}

static void answer_status(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)prepared;
    struct engine_report report = engine_report(api->engine);
    struct buffer body = {0};
    put_health(&body, &report);
    put_json(&body, ",'version':%s,'commit':%s", LOCKSTEP_VERSION, lockstep_commit());
    put_json(&body, ",'model':%s,'context':%d,'uptime_s':%ld", api->model->name, report.context,
             time(NULL) - api->started_s);
    put_json(&body,
             ",'cache':{'page_tokens':%d,'pages':%d,'pages_used':%d,'pages_cached':%d},'streams':",
             PAGE_TOKENS, report.load.pages, report.load.pages_used, report.load.pages_cached);
    put_sequences(&body, api->engine);
    put_json(&body, ",'recoveries':");
    put_recoveries(&body, &report);
    put_json(&body, "}");
    exchange_reply_json(exchange, HTTP_OK, &body);
}

void send_status_page(struct exchange *exchange, int status) {
    struct buffer body = {0};
    buffer_append(&body, (const char *)PAGE, sizeof PAGE);
    exchange_add_header(
        exchange, "Content-Security-Policy",
        "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'");
    exchange_reply(exchange, status, "text/html; charset=utf-8", &body);
}

static void answer_page(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)api, (void)prepared;
    send_status_page(exchange, HTTP_OK);
}

const struct route HEALTH_ROUTE = {.path = "/health", .answer = answer_health};
const struct route STATUS_ROUTE = {.path = "/status", .answer = answer_status};
const struct route PAGE_ROUTE = {.path = "/", .answer = answer_page};
