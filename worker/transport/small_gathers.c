#include "worker/transport/small_gathers.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/transports.h"
#include "worker/transport/kinds.h"
#include "worker/transport/oneshot/oneshot.h"

enum {
    /* The ranks have just met when a trial begins, so a longer wait means a link that is dead. */
    TRIAL_TIMEOUT_MS = 5000,
    /* For a short step the coordinator's own deadline passes first, and names the late rank. */
    TIMEOUT_MARGIN_MS = 2 * SILENCE_MS,
    TRIAL_BUFFER_BYTES = MAX_RANKS * MAX_ONESHOT_BYTES,
};

/* Shards are even, uneven and empty. Every rank sends data on every channel, and so every rail. */
static const struct gather_shape CHECKED_SHAPES[] = {
    {2048, {2048, 2048, 2048, 2048}},
    {65552, {65552, 60000, 65536, 62000}},
    {48, {0, 48, 16, 0}},
};

static const struct timing_effort EFFORTS[] = {
    [DEVICE_CPU] = {.gathers = 2, .replays = 1, .samples = 2},
    [DEVICE_CUDA] = {.gathers = 32, .replays = 2, .samples = 3}};

struct joined_transport {
    struct transport base;
    struct small_gathers found;
    struct transport_settings settings;
    struct gather_trial bulk_trial;
    uint64_t trial_gathers; /* those of the one-shot transport, during connect() */
};

static struct joined_transport *joined(const struct transport *transport) {
    return (struct joined_transport *)transport;
}

static size_t timed_bytes(int32_t size) {
    return (size_t)2048 << 3 * size;
}

static bool takes_oneshot(const struct small_gathers *found, size_t stride_bytes) {
    int32_t nearest = 0;
    while (nearest + 1 < SMALL_GATHER_SIZES && stride_bytes > 3 * timed_bytes(nearest))
        nearest++;
    return stride_bytes <= MAX_ONESHOT_BYTES && found->takes_oneshot[nearest];
}

static struct status gather_as_chosen(struct transport *transport, void *buffer,
                                      size_t stride_bytes, const size_t *shard_bytes) {
    const struct small_gathers *found = &joined(transport)->found;
    struct transport *chosen = takes_oneshot(found, stride_bytes) ? found->oneshot : found->bulk;
    return chosen->all_gather(chosen, buffer, stride_bytes, shard_bytes);
}

static struct status gather_in_bulk(struct transport *transport, void *buffer, size_t stride_bytes,
                                    const size_t *shard_bytes) {
    struct transport *bulk = joined(transport)->found.bulk;
    return bulk->all_gather(bulk, buffer, stride_bytes, shard_bytes);
}

static struct status all_to_all_in_bulk(struct transport *transport, void *buffer,
                                        size_t stride_bytes, const size_t *shard_bytes) {
    struct transport *bulk = joined(transport)->found.bulk;
    return bulk->all_to_all(bulk, buffer, stride_bytes, shard_bytes);
}

static struct status check_both(struct transport *transport) {
    const struct small_gathers *found = &joined(transport)->found;
    if (found->oneshot)
        TRY(found->oneshot->check(found->oneshot));
    return found->bulk->check ? found->bulk->check(found->bulk) : status_ok();
}

static void note_replay(struct transport *transport, int32_t gathers) {
    struct transport *oneshot = joined(transport)->found.oneshot;
    if (oneshot)
        oneshot->replayed(oneshot, gathers);
}

static void abandon_both(struct transport *transport) {
    const struct small_gathers *found = &joined(transport)->found;
    if (found->oneshot)
        found->oneshot->abandon(found->oneshot);
    if (found->bulk->abandon)
        found->bulk->abandon(found->bulk);
}

static void close_oneshot(struct small_gathers *found) {
    if (found->oneshot)
        found->oneshot->close(found->oneshot);
    found->oneshot = NULL;
}

static void close_both(struct transport *transport) {
    struct joined_transport *self = joined(transport);
    struct device *device = self->settings.device;
    abandon_both(transport);
    close_oneshot(&self->found);
    self->found.bulk->close(self->found.bulk);
    device->ops->release(device, self->bulk_trial.buffer);
    free(self);
}

static struct status check_data(const struct gather_trial *trial, int32_t rounds) {
    return check_gather_rounds(trial, CHECKED_SHAPES,
                               sizeof CHECKED_SHAPES / sizeof *CHECKED_SHAPES, rounds);
}

static struct status time_sizes(const struct gather_trial *trial, double *us) {
    for (int32_t size = 0; size < SMALL_GATHER_SIZES; size++)
        TRY(time_gather(trial, timed_bytes(size), EFFORTS[trial->device->kind], &us[size]));
    return status_ok();
}

/* The ranks agree on the one-shot transport's outcome before they go on, since one of them may fail
 * where the others do not. Its second round is a graph's, and uses the other slots. */
static struct status try_oneshot(struct joined_transport *self, double *us) {
    struct gather_trial trial = self->bulk_trial;
    trial.transport = self->found.oneshot;
    trial.gather = trial.transport->all_gather;
    oneshot_set_timeout(trial.transport, TRIAL_TIMEOUT_MS);
    struct status status = check_data(&trial, 2);
    if (!failed(status) && us)
        status = time_sizes(&trial, us);
    oneshot_set_timeout(trial.transport,
                        self->settings.assignment->step_deadline_ms + TIMEOUT_MARGIN_MS);
    return agree(&self->bulk_trial, status);
}

static struct status take_the_faster(struct joined_transport *self, double *oneshot_us) {
    struct small_gathers *found = &self->found;
    double bulk_us[SMALL_GATHER_SIZES];
    TRY(time_sizes(&self->bulk_trial, bulk_us));
    TRY(share_slowest(&self->bulk_trial, bulk_us, SMALL_GATHER_SIZES));
    TRY(share_slowest(&self->bulk_trial, oneshot_us, SMALL_GATHER_SIZES));
    int length = snprintf(found->summary, SUMMARY_BYTES, "small gathers by the size of a shard:");
    for (int32_t size = 0; size < SMALL_GATHER_SIZES; size++) {
        bool wins = found->takes_oneshot[size] = oneshot_us[size] < bulk_us[size];
        length += snprintf(
            found->summary + length, SUMMARY_BYTES - length, "%s %zu KiB %s (%.0f us against %.0f)",
            size ? "," : "", timed_bytes(size) >> 10, wins ? found->oneshot_name : found->bulk_name,
            fmin(oneshot_us[size], bulk_us[size]), fmax(oneshot_us[size], bulk_us[size]));
    }
    return status_ok();
}

/* STATUS_UNSUPPORTED means that the ranks have agreed that there is no one-shot transport. */
static struct status open_oneshot(struct joined_transport *self) {
    struct small_gathers *found = &self->found;
    enum small_gathers_choice choice = self->settings.assignment->small_gathers;
    struct wire_site site = {&self->bulk_trial, self->settings.system_root};
    struct wire *wire = NULL;
    struct status status =
        (choice == SMALL_GATHERS_SHM ? shm_wire_open : verbs_wire_open)(&site, &wire);
    found->has_failed = wire != NULL;
    if (failed(status) && wire)
        wire->close(wire);
    TRY(status);
    TRY(oneshot_open(&self->settings, wire, &found->oneshot));
    double us[SMALL_GATHER_SIZES];
    TRY(try_oneshot(self, choice == SMALL_GATHERS_AUTO ? us : NULL));
    found->has_failed = false;
    self->trial_gathers = oneshot_count(found->oneshot);
    self->base.small_gather = gather_as_chosen;
    if (choice == SMALL_GATHERS_AUTO)
        return take_the_faster(self, us);
    memset(found->takes_oneshot, true, sizeof found->takes_oneshot);
    snprintf(found->summary, SUMMARY_BYTES, "small gathers go by %s", found->oneshot_name);
    return status_ok();
}

static struct status choose(struct joined_transport *self) {
    struct small_gathers *found = &self->found;
    const struct assignment *assignment = self->settings.assignment;
    int length =
        snprintf(found->summary, SUMMARY_BYTES, "small gathers go by %s", found->bulk_name);
    bool is_automatic = assignment->small_gathers == SMALL_GATHERS_AUTO;
    if (assignment->small_gathers == SMALL_GATHERS_NCCL)
        return status_ok();
    /* Ranks that take turns on one GPU would only time their turns. */
    struct status status = is_automatic && assignment->shares_device
                               ? status_error(STATUS_UNSUPPORTED, "ranks share a GPU")
                               : open_oneshot(self);
    if (status.code != STATUS_UNSUPPORTED)
        return status;
    close_oneshot(found);
    if (!is_automatic)
        return status_error(STATUS_IO, "--small-gathers %s cannot be used: %s", found->oneshot_name,
                            status.message);
    snprintf(found->summary + length, SUMMARY_BYTES - length, ", and not by %s: %.400s",
             found->oneshot_name, status.message);
    return status_ok();
}

/* NCCL connects its ring, and apart from that its sends and receives, at their first use, so bad
 * cabling would otherwise show only after the load. It also moves large shards by another protocol
 * than small ones. */
static struct status check_bulk(const struct joined_transport *self) {
    const struct gather_trial *trial = &self->bulk_trial;
    const char *name = self->found.bulk_name;
    struct gather_shape large = uneven_shape(TRIAL_BUFFER_BYTES / MAX_RANKS);
    struct gather_shape half = uneven_shape(large.stride_bytes / 2);
    TRY(status_within(check_data(trial, 1), "the first gathers by %s", name));
    TRY(status_within(check_gather_rounds(trial, &large, 1, 1), "the first large gather by %s",
                      name));
    if (self->settings.assignment->sequence_parallel)
        TRY(status_within(check_all_to_all(trial, &half),
                          "the first all-to-all by %s, which --sequence-parallel-from never does "
                          "without",
                          name));
    /* Only the receiver sees damage, so the others wait here until it has passed too. */
    return agree(trial, status_ok());
}

static struct status connect_both(struct transport *transport, const struct start *start) {
    struct joined_transport *self = joined(transport);
    struct gather_trial *trial = &self->bulk_trial;
    TRY(trial->transport->connect(trial->transport, start));
    TRY(trial->device->ops->allocate(trial->device, trial->buffer_bytes, (void **)&trial->buffer));
    TRY(check_bulk(self));
    return choose(self);
}

struct transport *small_gathers_open(const struct transport_settings *settings,
                                     struct transport *bulk) {
    struct joined_transport *self = transport_allocate(settings, sizeof *self);
    self->base.connect = connect_both;
    self->base.all_gather = gather_in_bulk;
    self->base.all_to_all = all_to_all_in_bulk;
    self->base.check = check_both;
    self->base.replayed = note_replay;
    self->base.abandon = abandon_both;
    self->base.close = close_both;
    self->base.address = bulk->address;
    self->base.is_remote = bulk->is_remote;
    self->settings = *settings;
    self->bulk_trial =
        (struct gather_trial){bulk, bulk->all_gather, settings->device, NULL, TRIAL_BUFFER_BYTES};
    self->found = (struct small_gathers){
        .bulk = bulk,
        .bulk_name = transport_name(bulk_transport_kind(settings->device->kind)),
        .oneshot_name = transport_name(oneshot_transport_kind(settings->assignment))};
    return &self->base;
}

const struct small_gathers *small_gathers_of(const struct transport *transport) {
    return transport->connect == connect_both ? &joined(transport)->found : NULL;
}

struct status small_gathers_meet(struct transport *transport) {
    return agree(&joined(transport)->bulk_trial, status_ok());
}

uint64_t small_gathers_count(const struct transport *transport) {
    if (!transport->small_gather)
        return 0;
    return oneshot_count(joined(transport)->found.oneshot) - joined(transport)->trial_gathers;
}
