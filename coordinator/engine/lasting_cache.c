/* Carries the orders and news by which the prefix cache outlasts this coordinator. */
#include <inttypes.h>

#include "base/host/memory.h"
#include "base/log.h"
#include "coordinator/engine/state.h"

bool cache_lasts(const struct engine *engine) {
    const struct membership *group = engine->group.membership;
    bool lasts = group->memory.points > 0;
    for (int32_t rank = 0; rank < group->count; rank++)
        lasts &= group->members[rank].offer.cache_lasts;
    return lasts;
}

static void take_news(struct engine *engine, int32_t rank, const struct cache_news *news) {
    struct lasting_cache *lasting = &engine->lasting;
    disk_catalog_note(&lasting->catalog, rank, news);
    lasting->orders_taken[rank] = news->orders_taken;
    lasting->levels[rank] = news->levels;
    lasting->counts.written_bytes += news->counts.written_bytes;
    lasting->counts.read_bytes += news->counts.read_bytes;
    lasting->counts.damaged += news->counts.damaged;
    lasting->counts.foreign += news->counts.foreign;
    lasting->counts.failed_writes += news->counts.failed_writes;
    lasting->counts.slow_reads += news->counts.slow_reads;
    if (engine->scheduler == NULL || news->fetch == FETCH_NO_NEWS)
        return;
    scheduler_note_fetch(engine->scheduler, rank, news->fetch == FETCH_DONE);
    step_soon(engine);
}

void take_cache_message(struct engine *engine, int32_t rank, const struct message *message) {
    if (message->kind == MESSAGE_HOLDINGS)
        holdings_note(&engine->lasting.holdings, &message->holdings,
                      engine->group.membership->memory.pages);
    else
        take_news(engine, rank, &message->news);
}

void adopt_holdings(struct engine *engine, int32_t donor) {
    int32_t count = scheduler_adopt(engine->scheduler, &engine->lasting.holdings, donor);
    holdings_free(&engine->lasting.holdings);
    if (count > 0)
        log_line("adopted %d cached %s from the workers", count, count > 1 ? "prefixes" : "prefix");
}

/* A point is also pending while it is gathered, and while its label is on the way. */
bool has_orders_under_way(const struct engine *engine) {
    bool under_way = engine->scheduler != NULL && scheduler_has_unlabelled(engine->scheduler);
    for (int32_t rank = 0; rank < engine->group.membership->count; rank++)
        under_way |= engine->lasting.orders_taken[rank] < engine->lasting.orders_sent;
    return under_way;
}

struct disk_report report_disks(const struct engine *engine) {
    const struct lasting_cache *lasting = &engine->lasting;
    struct disk_report report = {lasting->counts,
                                 .levels = {.entries = lasting->catalog.entries.count}};
    for (const struct disk_levels *own = lasting->levels; own < lasting->levels + MAX_RANKS;
         own++) {
        report.levels.bytes += own->bytes;
        report.levels.pending += own->pending;
        report.levels.disks += own->disks;
    }
    report.limit_bytes =
        report.levels.disks * engine->group.membership->config.assignment.disk_bytes;
    bool under_way = has_orders_under_way(engine);
    report.levels.pending += report.levels.disks > 0 && under_way;
    report.is_settled = report.levels.pending == 0 && !under_way;
    return report;
}

void renew_lasting_cache(struct engine *engine) {
    struct lasting_cache *lasting = &engine->lasting;
    lasting->orders_sent = 0;
    for (int32_t rank = engine->group.membership->count; rank < MAX_RANKS; rank++) {
        disk_catalog_drop_rank(&lasting->catalog, rank);
        lasting->levels[rank] = (struct disk_levels){0};
    }
    struct disk_levels levels = report_disks(engine).levels;
    const struct channel_config *channel = &engine->config.channel;
    if (levels.disks > 0)
        log_line("the disk cache has %" PRIu64 " entries in %s, on %" PRIu64 " %s", levels.entries,
                 spell_size(levels.bytes).text, levels.disks, levels.disks > 1 ? "disks" : "disk");
    else if (channel->listen == NULL && channel->command.cache_dir != NULL &&
             engine->config.cache_disk_gib > 0)
        log_line("no worker has the disk cache in %s: it cannot be used, or another server has it",
                 channel->command.cache_dir);
}

void send_cache_orders(struct engine *engine, bool plan_follows) {
    struct membership *group = engine->group.membership;
    struct cache_orders orders;
    while (membership_can_step(group) &&
           scheduler_orders(engine->scheduler, plan_follows, &orders)) {
        engine->lasting.orders_sent++;
        membership_order(group, &orders);
        group_act(&engine->group);
    }
}
