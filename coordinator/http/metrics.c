/* This file answers /metrics, in Prometheus's text format. */
#include <inttypes.h>

#include "base/log.h"
#include "coordinator/http/route.h"

static void put_family(struct buffer *out, const char *name, const char *type, const char *help) {
    buffer_printf(out, "# HELP lockstep_%s %s\n# TYPE lockstep_%s %s\n", name, help, name, type);
}

static void put_metric(struct buffer *out, const char *name, const char *type, const char *help,
                       uint64_t value) {
    put_family(out, name, type, help);
    buffer_printf(out, "lockstep_%s %" PRIu64 "\n", name, value);
}

static void put_labelled(struct buffer *out, const char *name, const char *label, const char *text,
                         uint64_t value) {
    buffer_printf(out, "lockstep_%s{%s=\"%s\"} %" PRIu64 "\n", name, label, text, value);
}

static void put_histogram(struct buffer *out, const char *name, const char *help,
                          const struct histogram *histogram) {
    put_family(out, name, "histogram", help);
    for (int32_t i = 0; i < HISTOGRAM_BOUNDS; i++)
        buffer_printf(out, "lockstep_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name,
                      HISTOGRAM_SECONDS[i], histogram->within[i]);
    buffer_printf(out, "lockstep_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, histogram->count);
    buffer_printf(out, "lockstep_%s_sum %.6f\nlockstep_%s_count %" PRIu64 "\n", name,
                  histogram->sum_s, name, histogram->count);
}

static void put_steps(struct buffer *out, const struct scheduler_counters *steps,
                      const struct membership *group) {
    static const char *const splits[INDEX_SPLITS] = {"none", "rows", "pools"};
    put_family(out, "index_steps_total", "counter", "Steps, by how the indexer was split.");
    for (int32_t split = 0; split < INDEX_SPLITS; split++)
        put_labelled(out, "index_steps_total", "split", splits[split], steps->index_steps[split]);
    put_metric(out, "sequence_parallel_steps_total", "counter",
               "Steps whose rows were divided among the ranks.", steps->sequence_parallel_steps);
    put_family(out, "gathers_total", "counter", "The steps' collectives, by their transport.");
    for (enum transport_kind kind = 0; kind < TRANSPORT_KINDS; kind++)
        put_labelled(out, "gathers_total", "transport", transport_name(kind), group->gathers[kind]);
    put_metric(out, "steps_ahead_total", "counter", "Steps sent before the last one's result.",
               steps->steps_ahead);
    put_metric(out, "vision_steps_total", "counter", "Steps that ran a part of the vision tower.",
               steps->tower_steps);
    put_metric(out, "vision_images_total", "counter", "Images that went through the vision tower.",
               steps->tower_images);
    put_metric(out, "graph_recordings_total", "counter", "CUDA graphs that a rank has recorded.",
               steps->graph_recordings);
    put_family(out, "draft_tokens_total", "counter", "Drafts, by whether they were kept.");
    put_labelled(out, "draft_tokens_total", "outcome", "accepted", steps->drafts_kept);
    put_labelled(out, "draft_tokens_total", "outcome", "rejected", steps->drafts_rejected);
    put_metric(out, "copied_draft_tokens_total", "counter", "Drafts taken from the context.",
               steps->ngram_drafts);
    put_family(out, "step_seconds", "summary", "Each rank's time for a step.");
    for (int32_t rank = 0; rank < group->count; rank++) {
        const struct member *member = &group->members[rank];
        buffer_printf(out, "lockstep_step_seconds_sum{rank=\"%d\"} %.6f\n", rank,
                      1e-6 * (double)member->step_us);
        buffer_printf(out, "lockstep_step_seconds_count{rank=\"%d\"} %" PRIu64 "\n", rank,
                      member->steps);
    }
}

static void put_requests(struct buffer *out, const struct engine_counters *counters,
                         const struct scheduler_load *load) {
    put_metric(out, "prompt_tokens_total", "counter", "Tokens in admitted prompts.",
               counters->prompt_tokens);
    put_metric(out, "prefill_tokens_total", "counter", "Tokens that prefill has computed.",
               counters->steps.prefill_tokens);
    put_metric(out, "generated_tokens_total", "counter", "Tokens generated.",
               counters->generated_tokens);
    put_metric(out, "recoveries_total", "counter", "Times that the group had to form again.",
               counters->recoveries);
    put_metric(out, "replayed_tokens_total", "counter", "Tokens that were read a second time.",
               counters->steps.replayed_tokens);
    put_metric(out, "forbidden_tokens_total", "counter",
               "Tokens that a constraint forbade, whose rows were run again.",
               counters->steps.forbidden_tokens);
    put_metric(out, "requests_running", "gauge", "Requests that hold a slot.", load->running);
    put_metric(out, "requests_queued", "gauge", "Requests that have yet to start.", load->queued);
    put_metric(out, "requests_paused", "gauge", "Requests that wait to go on.", load->preempted);
    put_metric(out, "requests_refused_total", "counter", "Requests that met a full queue.",
               counters->refused);
    put_metric(out, "requests_failed_total", "counter",
               "Requests that the server could not finish.", counters->failures);
    put_metric(out, "pauses_total", "counter", "Requests paused because pages ran out.",
               counters->steps.preemptions);
    put_histogram(out, "first_token_seconds", "From admission to the first token.",
                  &counters->first_token);
    put_histogram(out, "token_gap_seconds", "Between two tokens of a reply.", &counters->token_gap);
}

static void put_cache(struct buffer *out, const struct scheduler_load *load,
                      uint64_t cached_tokens) {
    put_metric(out, "cached_tokens_total", "counter", "Prompt tokens found in the cache.",
               cached_tokens);
    put_metric(out, "cache_pages", "gauge", "Pages in the pool.", load->pages);
    put_metric(out, "cache_pages_used", "gauge", "Pages that running requests hold.",
               load->pages_used);
    put_metric(out, "cache_pages_kept", "gauge", "Pages that only the prefix cache holds.",
               load->pages_cached);
    put_metric(out, "cache_snapshots", "gauge", "Prefixes that the cache can hold.",
               load->snapshots);
    put_metric(out, "cache_snapshots_used", "gauge", "Prefixes in the cache.",
               load->snapshots_used);
}

static void put_disk(struct buffer *out, const struct disk_report *disk, uint64_t fetched_tokens) {
    put_metric(out, "disk_cache_disks", "gauge", "Ranks that have a disk cache.",
               disk->levels.disks);
    put_metric(out, "disk_cache_entries", "gauge", "Prefixes on some disk.", disk->levels.entries);
    put_metric(out, "disk_cache_bytes", "gauge", "Bytes on all disks.", disk->levels.bytes);
    put_metric(out, "disk_cache_pending", "gauge", "Writes that have yet to end.",
               disk->levels.pending);
    put_metric(out, "disk_cache_tokens_total", "counter",
               "Tokens that a disk had and memory lacked.", fetched_tokens);
    put_metric(out, "disk_cache_written_bytes_total", "counter", "Bytes written.",
               disk->counts.written_bytes);
    put_metric(out, "disk_cache_read_bytes_total", "counter", "Bytes read.",
               disk->counts.read_bytes);
    put_metric(out, "disk_cache_failed_writes_total", "counter",
               "Entries that could not be written.", disk->counts.failed_writes);
    put_family(out, "disk_cache_rejected_total", "counter",
               "Entries that were not used, by cause.");
    put_labelled(out, "disk_cache_rejected_total", "cause", "damaged", disk->counts.damaged);
    put_labelled(out, "disk_cache_rejected_total", "cause", "foreign", disk->counts.foreign);
    put_labelled(out, "disk_cache_rejected_total", "cause", "slow", disk->counts.slow_reads);
}

static void put_group(struct buffer *out, const struct engine_report *report) {
    const struct membership *group = report->group;
    put_metric(out, "ready", "gauge", "1 while /health says ok, else 0.",
               report->state == ENGINE_READY);
    put_metric(out, "requests_held", "gauge", "Requests that wait for the group to be ready.",
               report->held);
    put_metric(out, "ranks", "gauge", "Ranks in the group now.", group->count);
    put_metric(out, "ranks_wanted", "gauge", "Ranks in a whole group.",
               group->config.assignment.ranks);
    uint64_t on_tcp = 0;
    for (int32_t rank = 0; rank < group->count; rank++)
        on_tcp += group->members[rank].ready.fell_back;
    put_metric(out, "ranks_on_tcp", "gauge", "Ranks whose NCCL has fallen back from RDMA to TCP.",
               on_tcp);
    put_metric(out, "disagreements_total", "counter", "Steps whose results differed between ranks.",
               group->disagreements);
}

static void put_server(struct buffer *out, const struct api *api) {
    put_metric(out, "start_time_seconds", "gauge", "When the coordinator started, in Unix time.",
               (uint64_t)api->started_s);
    put_metric(out, "held_bytes", "gauge",
               "Bytes that requests, replies and images being decoded hold.",
               connections_held_bytes(api->connections));
    put_metric(out, "log_lines_dropped_total", "counter",
               "Lines that standard error had no room for.", log_dropped_lines());
}

static void answer_metrics(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)prepared;
    struct engine_report report = engine_report(api->engine);
    struct buffer body = {0};
    put_steps(&body, &report.counters.steps, report.group);
    put_group(&body, &report);
    put_server(&body, api);
    put_requests(&body, &report.counters, &report.load);
    put_cache(&body, &report.load, report.counters.steps.cached_tokens);
    put_disk(&body, &report.disk, report.counters.steps.fetched_tokens);
    exchange_reply(exchange, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", &body);
}

const struct route METRICS_ROUTE = {.path = "/metrics", .answer = answer_metrics};
