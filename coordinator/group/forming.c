#include "coordinator/group/forming.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/host/memory.h"
#include "coordinator/group/adoption.h"
#include "coordinator/group/epoch.h"

enum {
    PROGRESS_NOTE_MS = 2000,
    /* A worker that keeps failing to join a smaller group may interrupt it less and less often. */
    LEAST_GROW_WAIT_MS = 1000,
    MOST_GROW_WAIT_MS = 10 * 60 * 1000,
};

void drop_candidate(struct membership *group, int32_t seat) {
    const struct hello *hello = &group->members[seat].hello;
    group_note(group, "the worker on %s (pid %d) has left", hello->host, hello->pid);
    add_action(group, ACTION_DISMISS)->pid = hello->pid;
    group->members[seat] = group->members[--group->count];
}

static int compare_members(const void *left, const void *right) {
    return compare_hellos(&((const struct member *)left)->hello,
                          &((const struct member *)right)->hello);
}

bool membership_shares_device(const struct membership *group) {
    for (int32_t a = 0; a < group->count; a++)
        for (int32_t b = 0; b < a; b++)
            if (strcmp(group->members[a].hello.memory_id, group->members[b].hello.memory_id) == 0)
                return group->members[a].hello.device == DEVICE_CUDA;
    return false;
}

/* A worker that still holds a rank's weights gets that rank. */
static void order_members(struct membership *group) {
    struct member sorted[MAX_RANKS];
    bool placed[MAX_RANKS] = {false}, taken[MAX_RANKS] = {false};
    memcpy(sorted, group->members, sizeof sorted);
    qsort(sorted, (size_t)group->count, sizeof *sorted, compare_members);
    for (int32_t i = 0; i < group->count; i++) {
        int32_t rank = sorted[i].hello.last_rank;
        if (sorted[i].hello.last_ranks != group->count || rank < 0 || rank >= group->count ||
            taken[rank])
            continue;
        group->members[rank] = sorted[i];
        placed[i] = taken[rank] = true;
    }
    for (int32_t i = 0, rank = 0; i < group->count; i++) {
        if (placed[i])
            continue;
        while (taken[rank])
            rank++;
        group->members[rank++] = sorted[i];
    }
}

static bool is_to_be_checked(const struct membership *group, const struct hello *hello) {
    return group->config.check_kernels == CHECK_KERNELS_ON ||
           (group->config.check_kernels == CHECK_KERNELS_ON_GPUS && hello->device == DEVICE_CUDA);
}

/* Of the ranks that share a device, the first checks it. The others wait for that one in their
 * first gathers. */
static bool checks_kernels(const struct membership *group, int32_t rank) {
    const struct hello *hello = &group->members[rank].hello;
    for (int32_t earlier = 0; earlier < rank; earlier++)
        if (strcmp(group->members[earlier].hello.memory_id, hello->memory_id) == 0)
            return false;
    return is_to_be_checked(group, hello);
}

/* Only the first group is timed, so that a recovery does not wait for it. */
void send_assignment(struct membership *group, int32_t rank) {
    struct message message = {.kind = MESSAGE_ASSIGN, .assignment = group->config.assignment};
    message.assignment.rank = rank;
    message.assignment.ranks = group->count;
    message.assignment.shares_device = membership_shares_device(group);
    message.assignment.checks_kernels = checks_kernels(group, rank);
    message.assignment.times_splits &= !group->was_ready;
    deliver(group, rank, message);
}

static void assign_ranks(struct membership *group) {
    order_members(group);
    enter_phase(group, GROUP_OFFERING, STALL_MS);
    for (int32_t rank = 0; rank < group->count; rank++)
        send_assignment(group, rank);
}

/* A survivor holds the cache, so the group must not form without it just because others were
 * quicker. */
static bool survivor_is_on_its_way(const struct membership *group) {
    bool due = false;
    for (int32_t i = 0; i < group->former_count; i++)
        due |= !group->former[i].blamed;
    return due && group->count < group->config.assignment.ranks &&
           group->now_ms - group->phase_began_ms <= SILENCE_MS;
}

void try_to_form(struct membership *group) {
    bool wait_is_over = group->was_ready && group->now_ms > group->deadline_ms;
    if (survivor_is_on_its_way(group))
        return;
    if (group->count >= (wait_is_over ? group->least_ranks : group->awaited_ranks)) {
        assign_ranks(group);
    } else if (wait_is_over && group->now_ms - group->phase_began_ms > SILENCE_MS) {
        /* However short the wait, a restart gets a moment before requests are ended. */
        group->awaited_ranks = group->least_ranks;
        group->deadline_ms = NO_DEADLINE;
        become_unavailable(group);
    }
}

bool is_new_stranger(struct membership *group, const struct peer_id *peer) {
    bool is_new = !peer_id_equal(peer, &group->last_stranger);
    group->last_stranger = *peer;
    return is_new;
}

static void grow_for(struct membership *group, const struct hello *hello) {
    if ((group->phase != GROUP_IDLE && group->phase != GROUP_STEPPING) ||
        group->now_ms < group->grow_at_ms)
        return;
    group->grow_wait_ms = MIN(MAX(2 * group->grow_wait_ms, LEAST_GROW_WAIT_MS), MOST_GROW_WAIT_MS);
    group->awaited_ranks = group->count + 1;
    group->growing = true;
    break_up(group, status_error(STATUS_ABORTED, "the group grows by the worker on %s (pid %d)",
                                 hello->host, hello->pid));
}

void consider_worker(struct membership *group, const struct peer_id *peer,
                     const struct hello *hello, bool probed) {
    /* A local worker has put its trouble in this log already. */
    if (failed(hello->trouble) && !group->config.assignment.remote)
        return;
    int32_t ranks = group->config.assignment.ranks;
    const struct hello *member = group->count > 0 ? &group->members[0].hello : NULL;
    struct status status = check_copy(&group->copies, hello);
    if (!failed(status))
        status = check_compatibility(&group->config.compatibility,
                                     group->was_ready ? &group->founder : member, hello);
    /* Such a worker ends a first start. Later it would fail every new group, for as long as its
     * service manager restarts it, and the others could never go on without it. */
    if (!failed(status) && group->was_ready && is_to_be_checked(group, hello))
        status = hello->kernel_refusal;
    if (!failed(status) && !probed && group->was_ready && group->count == ranks &&
        group->phase != GROUP_GATHERING) {
        broadcast_heartbeat(group);
        struct action *again = add_action(group, ACTION_RECONSIDER);
        again->peer = *peer;
        again->message.hello = *hello;
        return;
    }
    if (!failed(status) && group->count == ranks && group->phase != GROUP_FAILING)
        status = status_error(STATUS_EXHAUSTED,
                              "the worker is surplus: the group is full at --tp %d", ranks);
    if (failed(status)) {
        struct action *refusal = add_action(group, ACTION_SEND);
        refusal->peer = *peer;
        refusal->message = (struct message){.kind = MESSAGE_REFUSE, .cause = status};
        if (is_new_stranger(group, peer))
            group_note(group, "refused a worker on %s (pid %d): %s", hello->host, hello->pid,
                       status.message);
        return;
    }
    if (group->phase != GROUP_GATHERING)
        grow_for(group, hello);
    if (group->phase != GROUP_GATHERING)
        return;
    group->members[group->count++] =
        (struct member){.peer = *peer, .hello = *hello, .heard_ms = group->now_ms};
    if (group->config.assignment.remote)
        group_note(group, "a worker on %s (pid %d, %s) has joined: %d of %d", hello->host,
                   hello->pid, hello->device_name, group->count, ranks);
    try_to_form(group);
}

int32_t membership_keepers(const struct membership *group) {
    int32_t keepers = 0;
    for (int32_t rank = 0; rank < group->count; rank++)
        for (int32_t i = 0; i < group->keeper_count; i++)
            keepers |= peer_id_equal(&group->members[rank].peer, &group->keepers[i]) << rank;
    return keepers;
}

static void set_keepers(struct membership *group, int32_t ranks) {
    group->keeper_count = 0;
    for (int32_t rank = 0; rank < group->count; rank++)
        if (ranks >> rank & 1)
            group->keepers[group->keeper_count++] = group->members[rank].peer;
}

void membership_note_shared(struct membership *group) {
    set_keepers(group, (1 << group->count) - 1);
}

/* A keeper that missed the last START, or failed in it, no longer has the pool as it is now. */
static int32_t current_keepers(const struct membership *group) {
    int32_t keepers = membership_keepers(group);
    for (int32_t rank = 0; rank < group->count; rank++) {
        const struct offer *offer = &group->members[rank].offer;
        if (offer->held_pages != group->memory.pages || offer->held_points != group->memory.points)
            keepers &= ~(1 << rank);
    }
    return keepers;
}

struct memory_demand demand_of(const struct membership_config *config, int32_t ranks) {
    return (struct memory_demand){.ranks = ranks,
                                  .slots = config->assignment.slots,
                                  .context = config->assignment.context,
                                  .context_is_firm = config->context_is_firm,
                                  .most_snapshots = config->most_snapshots,
                                  .most_pages = config->most_pages,
                                  .most_points = config->most_points,
                                  .attention_layout = config->attention_layout};
}

bool drop_optional_tower(struct membership_config *config) {
    if (!config->tower_is_optional || config->assignment.vision.image_tokens == 0)
        return false;
    config->assignment.vision = (struct vision_settings){0};
    return true;
}

static struct memory_demand demand_of_members(const struct membership *group) {
    struct memory_demand demand = demand_of(&group->config, group->count);
    for (int32_t rank = 0; rank < group->count; rank++) {
        demand.hellos[rank] = &group->members[rank].hello;
        demand.offers[rank] = &group->members[rank].offer;
    }
    /* Survivors would have to load their weights again to exchange slices for whole matrices. */
    if (group->planned_ranks == group->count && !group->memory.whole_attention)
        demand.attention_layout = ATTENTION_SLICED;
    return demand;
}

bool membership_rank_memory(const struct membership *group, int32_t rank,
                            struct rank_memory *memory) {
    if (group->phase != GROUP_LOADING && group->phase != GROUP_IDLE &&
        group->phase != GROUP_STEPPING)
        return false;
    struct memory_demand demand = demand_of_members(group);
    *memory = planned_rank_memory(&demand, &group->memory, rank);
    return true;
}

/* The plan as it was is preferred, then one that keeps the recovery points, then any. */
static struct status plan_epoch(struct membership *group, int32_t *keepers) {
    struct memory_demand demand = demand_of_members(group);
    *keepers = current_keepers(group);
    if (group->planned_ranks == group->count && plan_fits(&demand, &group->memory))
        return status_ok();
    struct memory_plan plan;
    int32_t kept_points = *keepers != 0 ? group->memory.points : NO_KEPT_POINTS;
    TRY(group->was_ready ? replan_memory(demand, &kept_points, &plan)
                         : plan_memory(&demand, &plan));
    if (kept_points == NO_KEPT_POINTS)
        *keepers = group->was_ready ? 0 : adopt_held_cache(&demand, &plan);
    group->memory = plan;
    group->planned_ranks = group->count;
    struct layout_report layout = describe_attention_layout(&demand, &plan);
    if (layout.text[0] != '\0')
        group_note(group, "%s", layout.text);
    if (group->members[0].offer.has_vision)
        group_note(group, "the vision tower takes %s of a rank's weights and scratch",
                   spell_size(group->members[0].offer.vision_bytes).text);
    return status_ok();
}

void membership_start(struct membership *group, int32_t *moves, int32_t move_count) {
    free(group->moves);
    group->moves = moves;
    struct memory_demand demand = demand_of(&group->config, group->count);
    struct start start = {.pages = group->memory.pages,
                          .ranks = group->count,
                          .snapshots = group->memory.snapshots,
                          .points = group->memory.points,
                          .move_count = move_count,
                          .demand = demand_hash(&demand),
                          .moves = moves,
                          .keepers = membership_keepers(group),
                          .whole_attention = group->memory.whole_attention};
    if (!group->was_ready)
        start.tellers = start.keepers & -start.keepers; /* The lowest will do. */
    for (int32_t rank = 0; rank < group->count; rank++) {
        start.addresses[rank] = group->members[rank].offer.address;
        if (group->fault_ranks >> rank & 1)
            deliver(group, rank, (struct message){MESSAGE_FAULT, .fault = group->faults[rank]});
    }
    /* The workers must hear of the longer silence before any of them allocates. */
    if (group->may_stall)
        broadcast_heartbeat(group);
    broadcast(group, (struct message){MESSAGE_START, .start = start});
}

/* A load with an injected fault keeps the short silence, by which that fault is to be noticed. */
static void foresee_stalls(struct membership *group) {
    struct memory_demand demand = demand_of_members(group);
    group->may_stall = false;
    for (int32_t rank = 0; rank < group->count; rank++) {
        struct reclaim_report reclaim = describe_reclaim(&demand, &group->memory, rank);
        group->may_stall |= reclaim.is_needed && group->fault_ranks == 0;
        if (reclaim.warning[0] != '\0')
            group_note(group, "warning: on %s, %s", demand.hellos[rank]->host, reclaim.warning);
    }
}

static void note_lowered_context(struct membership *group) {
    int32_t context = group->config.assignment.context;
    if (group->memory.context >= context)
        return;
    struct memory_demand demand = demand_of_members(group);
    group_note(group, "the context is lowered from %d tokens to the %d that fit in memory%s",
               context, group->memory.context, driver_pools_advice(&demand, &group->memory));
}

void take_offer(struct membership *group, int32_t rank, const struct offer *offer) {
    group->members[rank].offer = *offer;
    if (!count_answer(group, rank))
        return;
    int32_t keepers;
    struct status status = plan_epoch(group, &keepers);
    if (failed(status) && !group->was_ready && offer->has_vision &&
        drop_optional_tower(&group->config)) {
        group_note(group,
                   "warning: the model does not fit in memory with its vision tower, so it is "
                   "planned again without that, and will take no images");
        broadcast(group, (struct message){.kind = MESSAGE_RELEASE});
        gather_workers(group);
        return;
    }
    if (failed(status)) {
        group->least_ranks = MIN(group->count + 1, group->config.assignment.ranks);
        group->awaited_ranks =
            group->count < group->least_ranks ? group->least_ranks : MAX_RANKS + 1;
        break_up(group, status);
        if (group->phase != GROUP_ENDED)
            become_unavailable(group);
        return;
    }
    set_keepers(group, keepers);
    note_lowered_context(group);
    foresee_stalls(group);
    uint64_t weight_bytes = 0;
    for (const struct member *member = group->members; member < group->members + group->count;
         member++)
        weight_bytes += planned_weight_bytes(&member->offer, &group->memory);
    group_note(group, "loading %s of weights on %d %s %s", spell_size(weight_bytes).text,
               group->count, device_kind_name(group->members[0].hello.device),
               group->count > 1 ? "ranks" : "rank");
    group->progress_noted_ms = group->now_ms;
    enter_phase(group, GROUP_LOADING, STALL_MS);
    if (keepers != 0 && group->was_ready)
        add_action(group, ACTION_RESIZE);
    else
        membership_start(group, NULL, 0);
}

/* The first report that names no case means that all have passed. */
static void take_kernel_progress(struct membership *group, int32_t rank, struct progress progress) {
    struct member *member = &group->members[rank];
    if (member->progress.kernel_case[0] == '\0')
        group_note(group, "rank %d (%s) is checking this build's kernels on its %s", rank,
                   member->hello.host, member->hello.device_name);
    else if (progress.kernel_case[0] == '\0')
        group_note(group, "rank %d's kernels agree with their references", rank);
    member->progress = progress;
    group->deadline_ms = group->now_ms + STALL_MS;
    group->progress_noted_ms = group->now_ms;
}

void take_progress(struct membership *group, int32_t rank, struct progress progress) {
    if (progress.kernel_case[0] != '\0' || group->members[rank].progress.kernel_case[0] != '\0') {
        take_kernel_progress(group, rank, progress);
        return;
    }
    if (progress.done_bytes > group->members[rank].progress.done_bytes)
        group->deadline_ms = group->now_ms + STALL_MS;
    group->members[rank].progress = progress;
    if (group->now_ms - group->progress_noted_ms < PROGRESS_NOTE_MS)
        return;
    group->progress_noted_ms = group->now_ms;
    double done = 0;
    for (int32_t other = 0; other < group->count; other++) {
        const struct progress *loaded = &group->members[other].progress;
        done +=
            loaded->total_bytes > 0 ? (double)loaded->done_bytes / (double)loaded->total_bytes : 0;
    }
    group_note(group, "loading: %.0f%%", 100 * done / group->count);
}

void take_ready(struct membership *group, int32_t rank, const struct ready *ready) {
    group->members[rank].ready = *ready;
    group->members[rank].loaded = true;
    note_served_copy(&group->copies, &group->members[rank].hello);
    if (ready->fell_back)
        group_note(group,
                   "WARNING: rank %d (%s) gathers over TCP, which is many times slower than RDMA; "
                   "`lockstep doctor` says why",
                   rank, group->members[rank].hello.host);
    if (!count_answer(group, rank))
        return;
    if (ready->small_gathers[0] != '\0')
        group_note(group, "%s", ready->small_gathers);
    if (!group->was_ready) {
        group->founder = group->members[0].hello;
        group->founded_epoch = group->epoch;
    }
    if (group->count >= group->awaited_ranks)
        group->grow_wait_ms = 0;
    group->grow_at_ms = group->now_ms + group->grow_wait_ms;
    group->awaited_ranks = group->count;
    group->least_ranks = 1;
    group->attempts = 0;
    group->was_ready = true;
    group->unavailable = group->growing = false;
    group->cause = status_ok();
    /* A rank that has just come out of a stall gets the short silence afresh. */
    for (int32_t other = 0; other < group->count && group->may_stall; other++)
        group->members[other].heard_ms = group->now_ms;
    enter_phase(group, GROUP_IDLE, NO_DEADLINE);
    add_action(group, ACTION_READY);
}
