#include "worker/session/lasting_cache.h"

#include <stdio.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "worker/cache/disk/pieces.h"
#include "worker/session/termination.h"

enum {
    SCAN_WAIT_US = 5000000, /* A slower disk's entries are told when they are known. */
    PAGES_A_MESSAGE = 1024,
};

/* A setting that changes the cache's bits but not its layout must be listed here. */
static uint64_t identity_of(const struct lasting_cache *lasting, const struct runner *runner) {
    const struct precision *precision = &runner->sharding.assignment.precision;
    uint64_t facts[] = {CACHE_FORMAT, precision->dense | (uint64_t)precision->activations << 32,
                        runner->device->activation_type};
    uint64_t seed = lasting->worker_identity ^ runner->sharding.assignment.campaign;
    return layout_identity(&runner->cache, XXH64(facts, sizeof facts, seed));
}

/* What random weights computed gets no labels, so no later coordinator can adopt it. */
static bool can_last(const struct lasting_cache *lasting, const struct assignment *assignment) {
    return lasting->control != NULL && (assignment->remote || lasting->cache_dir != NULL) &&
           !has_random_weights(assignment);
}

static struct status send_news(struct lasting_cache *lasting, bool is_due) {
    struct message message = {.kind = MESSAGE_CACHE_NEWS, .news.starts_afresh = true};
    if (!lasting->is_reporting ||
        !(lasting->tier != NULL ? disk_tier_take_news(lasting->tier, is_due, &message.news)
                                : is_due))
        return status_ok();
    message.news.orders_taken = lasting->orders_taken;
    return control_send(lasting->control, message);
}

/* Once the process is to end, the disk goes before the steps. */
static struct status end_turn(struct lasting_cache *lasting) {
    if (termination_is_due())
        finish_disk_work(lasting->tier, FLUSH_MS * 1000L);
    termination_put_off(disk_tier_is_busy(lasting->tier));
    return send_news(lasting, false);
}

/* A line that fails here also ends the epoch, at the next heartbeat. */
static enum chore_state work_while_idle(void *context) {
    struct lasting_cache *lasting = context;
    if (lasting->tier == NULL)
        return CHORE_DONE;
    bool goes_on = pace_while_idle(&lasting->pacing, lasting->tier);
    end_turn(lasting);
    if (!disk_tier_is_busy(lasting->tier))
        return CHORE_DONE;
    return goes_on ? CHORE_READY : CHORE_WAITING;
}

/* The stamp makes up for what the tensors' fingerprint may miss. The build stands for the order of
 * every sum. */
void lasting_cache_open(struct lasting_cache *lasting, struct control *control,
                        const char *cache_dir, const struct hello *hello) {
    uint64_t facts[] = {hello->shape_fingerprint, hello->tensors_fingerprint, hello->copy_stamp,
                        hello->build_fingerprint, hello->device};
    lasting->control = control;
    lasting->cache_dir = cache_dir;
    if (cache_dir != NULL)
        INVARIANT(asprintf(&lasting->campaign_dir, "%s/chaos", cache_dir) >= 0);
    lasting->worker_identity =
        XXH64(facts, sizeof facts, XXH64(hello->device_name, strlen(hello->device_name), 0));
    control_set_chore(control, work_while_idle, lasting);
}

void lasting_cache_close(struct lasting_cache *lasting) {
    disk_tier_close(lasting->tier);
    labels_clear(&lasting->labels);
    free(lasting->campaign_dir);
}

void lasting_cache_offer(const struct lasting_cache *lasting, const struct runner *runner,
                         struct offer *offer) {
    offer->cache_lasts = can_last(lasting, &runner->sharding.assignment);
    if (identity_of(lasting, runner) != lasting->identity)
        return;
    offer->held_demand = lasting->demand;
    offer->labelled_tokens = labels_tokens(&lasting->labels);
    offer->labels_digest = labels_digest(&lasting->labels);
}

static struct status tell_part(const struct lasting_cache *lasting, struct holdings_part part) {
    return control_send(lasting->control, (struct message){MESSAGE_HOLDINGS, .holdings = part});
}

static struct status tell_tokens(const struct lasting_cache *lasting) {
    int32_t count, *pages = labels_pages(&lasting->labels, lasting->store, &count);
    int32_t(*tokens)[PAGE_TOKENS] = allocate(PAGES_A_MESSAGE, sizeof *tokens);
    struct status status = status_ok();
    for (int32_t first = 0; first < count && !failed(status); first += PAGES_A_MESSAGE) {
        int32_t told = min_i32(count - first, PAGES_A_MESSAGE);
        for (int32_t i = 0; i < told; i++)
            memcpy(tokens[i], lasting->store->tokens[pages[first + i]], sizeof *tokens);
        status = tell_part(lasting, (struct holdings_part){.page_count = told,
                                                           .token_count = told * PAGE_TOKENS,
                                                           .pages = pages + first,
                                                           .tokens = tokens[0]});
    }
    free(tokens);
    free(pages);
    return status;
}

struct status lasting_cache_tell(struct lasting_cache *lasting) {
    if (lasting->store == NULL)
        return status_error(STATUS_INVALID, "it was asked for a cache that it does not hold");
    for (int32_t point = 0; point < MAX_POINTS; point++) {
        struct point_label *label = &lasting->labels.of_point[point];
        if (label->pages != NULL)
            TRY(tell_part(lasting, (struct holdings_part){.label_count = 1, .labels = label}));
    }
    return tell_tokens(lasting);
}

void lasting_cache_detach(struct lasting_cache *lasting, const struct start *start) {
    lasting->demand = start->demand;
    if (lasting->tier != NULL)
        disk_tier_detach(lasting->tier);
    termination_put_off(false);
    labels_clear(&lasting->labels);
    lasting->store = NULL;
}

void lasting_cache_drop(struct lasting_cache *lasting) {
    lasting_cache_detach(lasting, &(struct start){0});
    disk_tier_close(lasting->tier);
    lasting->tier = NULL;
}

struct status lasting_cache_attach(struct lasting_cache *lasting, struct runner *runner) {
    const struct assignment *assignment = &runner->sharding.assignment;
    uint64_t identity = identity_of(lasting, runner);
    bool wants_disk =
        lasting->cache_dir != NULL && assignment->disk_bytes > 0 && !has_random_weights(assignment);
    if (identity != lasting->identity || !wants_disk) {
        disk_tier_close(lasting->tier);
        lasting->tier = NULL;
    }
    lasting->identity = identity;
    lasting->store = &runner->cache.store;
    lasting->rank = assignment->rank;
    lasting->orders_taken = 0;
    lasting->is_reporting = can_last(lasting, assignment);
    if (!wants_disk)
        return status_ok();
    if (lasting->tier == NULL)
        TRY(disk_tier_open(&lasting->tier, runner->device, &runner->cache,
                           assignment->campaign != 0 ? lasting->campaign_dir : lasting->cache_dir,
                           identity));
    disk_tier_attach(lasting->tier, &runner->cache, assignment->disk_bytes);
    disk_tier_turn(lasting->tier);
    return status_ok();
}

struct status lasting_cache_announce(struct lasting_cache *lasting) {
    if (lasting->tier != NULL)
        finish_disk_work(lasting->tier, SCAN_WAIT_US);
    return send_news(lasting, true);
}

static void forget(struct lasting_cache *lasting, int32_t point) {
    if (lasting->tier != NULL)
        disk_tier_forget(lasting->tier, point);
    labels_remove(&lasting->labels, point);
}

struct status lasting_cache_obey(struct lasting_cache *lasting, const struct cache_orders *orders) {
    if (!lasting->is_reporting)
        return status_error(STATUS_INVALID, "it was sent orders for a cache that it does not keep");
    lasting->orders_taken++;
    for (int32_t i = 0; i < orders->forgotten_count; i++)
        forget(lasting, orders->forgotten[i]);
    for (int32_t i = 0; i < orders->label_count; i++) {
        TRY(label_check(&orders->labels[i], lasting->store));
        forget(lasting, orders->labels[i].point);
        const struct point_label *label = labels_add(&lasting->labels, &orders->labels[i]);
        if (lasting->tier != NULL && !label->is_interim)
            disk_tier_write(lasting->tier, label);
    }
    if (orders->fetch_count > 0 && orders->fetches->rank == lasting->rank) {
        TRY(label_check(&orders->fetches->label, lasting->store));
        if (lasting->tier == NULL)
            return status_error(STATUS_INVALID, "it was asked for an entry, and has no disk cache");
        disk_tier_fetch(lasting->tier, orders->fetches);
    }
    termination_put_off(lasting->tier != NULL && disk_tier_is_busy(lasting->tier));
    return send_news(lasting, true);
}

struct status lasting_cache_after_step(struct lasting_cache *lasting, int64_t step_us) {
    if (lasting->tier == NULL)
        return status_ok();
    pace_after_step(&lasting->pacing, lasting->tier, step_us);
    return end_turn(lasting);
}

void lasting_cache_inject(struct lasting_cache *lasting, struct fault fault) {
    if (lasting->tier != NULL)
        disk_tier_inject(lasting->tier, fault);
}

void lasting_cache_end_epoch(struct lasting_cache *lasting) {
    lasting->is_reporting = false;
    if (lasting->tier != NULL)
        disk_tier_cancel_fetch(lasting->tier);
}
