/* This file answers /health, and the /status that the status page polls. */
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "base/clock.h"
#include "base/version.h"
#include "coordinator/http/route.h"
#include "coordinator/text/json/json_text.h"

enum { MAX_SHOWN_SEQUENCES = MAX_SLOTS + MAX_QUEUED_REQUESTS };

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

/* Writes a time that remains in seconds, or null if there is none. */
static void put_time_left(struct buffer *out, const char *name, double seconds) {
    put_json(out, ",%s:", name);
    if (seconds > 0)
        buffer_printf(out, "%.1f", seconds);
    else
        put_json(out, "null");
}

static void put_sequence(struct buffer *out, const struct sequence_report *sequence) {
    static const char *const states[] = {[SEQUENCE_QUEUED] = "queued",
                                         [SEQUENCE_PREFILLING] = "reading",
                                         [SEQUENCE_DECODING] = "generating",
                                         [SEQUENCE_PREEMPTED] = "paused"};
    put_json(out,
             "{'request':%ld,'state':%s,'prompt_tokens':%d,'read_tokens':%d,"
             "'cached_tokens':%d,'generated_tokens':%d",
             (int64_t)sequence->number, states[sequence->state], sequence->prompt_tokens,
             sequence->prefilled_tokens, sequence->cached_tokens, sequence->generated_tokens);
    put_time_left(out, "prefill_left_s", 1e-6 * (double)sequence->prefill_left_us);
    put_time_left(out, "hold_left_s", 1e-3 * (double)sequence->hold_left_ms);
    put_json(out, "}");
}

static void put_sequences(struct buffer *out, const struct engine *engine) {
    struct sequence_report streams[MAX_SHOWN_SEQUENCES];
    struct buffer list = {0};
    for (int32_t i = engine_sequences(engine, streams, MAX_SHOWN_SEQUENCES); i-- > 0;)
        put_sequence(next_item(&list), &streams[i]);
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

static void put_throughput(struct buffer *out, const struct throughput *history) {
    struct throughput_report report;
    throughput_report(history, monotonic_ms(), &report);
    struct buffer prefill = {0}, decode = {0};
    for (int32_t i = 0; i < report.settled; i++) {
        buffer_printf(next_item(&prefill), "%.1f", report.seconds[i].prefill);
        buffer_printf(next_item(&decode), "%.1f", report.seconds[i].decode);
    }
    for (int32_t i = report.settled; i < report.count; i++) {
        put_json(next_item(&prefill), "null");
        put_json(next_item(&decode), "null");
    }
    put_json(out, "{'window_s':%d,'prefill':", THROUGHPUT_SECONDS);
    put_items(out, &prefill);
    put_json(out, ",'decode':");
    put_items(out, &decode);
    put_json(out, "}");
}

static int32_t loaded_percent(const struct member *member) {
    const struct progress *progress = &member->progress;
    if (member->loaded)
        return 100;
    if (progress->total_bytes == 0)
        return 0;
    return (int32_t)MIN(100 * (double)progress->done_bytes / (double)progress->total_bytes, 100);
}

static void put_memory(struct buffer *out, const struct membership *group) {
    struct buffer list = {0};
    struct rank_memory memory;
    for (int32_t rank = 0; rank < group->count && membership_rank_memory(group, rank, &memory);
         rank++) {
        const struct member *member = &group->members[rank];
        put_json(next_item(&list),
                 "{'rank':%d,'device':%s,'loaded_percent':%d,'weight_bytes':%ld,"
                 "'kv_cache_bytes':%ld,'state_bytes':%ld,'scratch_bytes':%ld,'spare_bytes':%ld}",
                 rank, member->hello.device_name, loaded_percent(member),
                 (int64_t)memory.weight_bytes, (int64_t)memory.kv_cache_bytes,
                 (int64_t)memory.state_bytes, (int64_t)memory.scratch_bytes,
                 (int64_t)memory.spare_bytes);
    }
    put_items(out, &list);
}

static void put_cache(struct buffer *out, const struct engine_report *report) {
    const struct scheduler_load *load = &report->load;
    put_json(out,
             "{'page_tokens':%d,'pages':%d,'pages_used':%d,'pages_cached':%d,"
             "'entries':%d,'prompt_tokens':%ld,'cached_tokens':%ld}",
             PAGE_TOKENS, load->pages, load->pages_used, load->pages_cached, load->snapshots_used,
             (int64_t)report->counters.prompt_tokens,
             (int64_t)report->counters.steps.cached_tokens);
}

static void put_disk_cache(struct buffer *out, const struct engine_report *report) {
    const struct disk_report *disk = &report->disk;
    put_json(out,
             "{'disks':%ld,'entries':%ld,'bytes':%ld,'limit_bytes':%ld,'pending':%ld,"
             "'restored_tokens':%ld,'failed_writes':%ld,'damaged':%ld,'slow':%ld}",
             (int64_t)disk->levels.disks, (int64_t)disk->levels.entries,
             (int64_t)disk->levels.bytes, (int64_t)disk->limit_bytes, (int64_t)disk->levels.pending,
             (int64_t)report->counters.steps.fetched_tokens, (int64_t)disk->counts.failed_writes,
             (int64_t)disk->counts.damaged, (int64_t)disk->counts.slow_reads);
}

static void answer_status(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)prepared;
    struct engine_report report = engine_report(api->engine);
    struct buffer body = {0};
    put_health(&body, &report);
    put_json(&body, ",'version':%s,'commit':%s", LOCKSTEP_VERSION, lockstep_commit());
    put_json(&body, ",'model':%s,'context':%d,'uptime_s':%ld", api->model->name, report.context,
             time(NULL) - api->started_s);
    put_json(&body, ",'tokens_per_s':");
    put_throughput(&body, report.throughput);
    put_json(&body, ",'memory':");
    put_memory(&body, report.group);
    put_json(&body, ",'cache':");
    put_cache(&body, &report);
    put_json(&body, ",'disk_cache':");
    put_disk_cache(&body, &report);
    put_json(&body, ",'streams':");
    put_sequences(&body, api->engine);
    put_json(&body, ",'recoveries':");
    put_recoveries(&body, &report);
    put_json(&body, "}");
    exchange_reply_json(exchange, HTTP_OK, &body);
}

const struct route HEALTH_ROUTE = {.path = "/health", .answer = answer_health};
const struct route STATUS_ROUTE = {.path = "/status", .answer = answer_status};
