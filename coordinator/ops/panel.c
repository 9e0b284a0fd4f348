#include "coordinator/ops/panel.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "coordinator/group/compatibility.h"

enum { MAX_FINDINGS = 16384 }; /* of one task */

static void fail(struct seat *seat, struct status cause) {
    if (seat->assigned && !failed(seat->outcome))
        seat->outcome = cause;
    seat->awaited = false;
}

static void lose(struct seat *seat, struct status cause) {
    fail(seat, cause);
    seat->gone = true;
}

/* A seat that cannot be reached falls silent. */
static void tell(struct panel *panel, const struct seat *seat, struct message message) {
    message.epoch = panel->epoch;
    channel_send(&panel->channel, &seat->peer, &message);
}

/* A supervisor starts a worker that cannot start again and again. */
static bool repeats_a_complaint(const struct panel *panel, const struct hello *hello) {
    for (const struct seat *seat = panel->seats; seat < panel->seats + panel->count; seat++)
        if (failed(hello->trouble) && strcmp(seat->hello.memory_id, hello->memory_id) == 0 &&
            strcmp(seat->hello.trouble.message, hello->trouble.message) == 0)
            return panel->remote;
    return false;
}

static void admit(struct panel *panel, const struct peer_id *peer, const struct hello *hello) {
    if (repeats_a_complaint(panel, hello))
        return;
    if (panel->vacancies == 0) {
        panel->surplus = *hello;
        return;
    }
    panel->vacancies--;
    panel->seats[panel->count++] = (struct seat){
        .peer = *peer, .hello = *hello, .gone = failed(hello->trouble), .heard_ms = monotonic_ms()};
    if (panel->remote)
        log_line("a worker on %s (pid %d) has come", hello->host, hello->pid);
}

static void take_answer(struct panel *panel, struct seat *seat, const struct message *message) {
    const struct panel_listener *listener = &panel->listener;
    int32_t number = (int32_t)(seat - panel->seats);
    seat->answered = true;
    if (message->kind != MESSAGE_HEARTBEAT)
        seat->advanced_ms = seat->heard_ms;
    if (message->kind == MESSAGE_FAILURE) {
        fail(seat, message->cause);
    } else if (message->kind == MESSAGE_OFFER) {
        seat->offer = message->offer;
        seat->has_offer = true;
    } else if (message->kind == MESSAGE_FINDING && ++seat->findings > MAX_FINDINGS) {
        fail(seat, status_error(STATUS_EXHAUSTED, "it sent over %d findings", MAX_FINDINGS));
    } else if (message->kind == MESSAGE_FINDING && listener->found != NULL) {
        listener->found(listener->context, number, &message->finding);
    } else if (message->kind == MESSAGE_PROGRESS && listener->advanced != NULL) {
        listener->advanced(listener->context, number, message->progress);
    }
    seat->awaited &= message->kind != panel->due;
}

static void on_received(void *context, const struct peer_id *peer, const struct message *message,
                        const struct status *damage) {
    if (failed(*damage)) {
        log_line("ignored a %s", damage->message);
        return;
    }
    struct panel *panel = context;
    struct seat *seat = panel->seats, *end = seat + panel->count;
    while (seat < end && !peer_id_equal(&seat->peer, peer))
        seat++;
    bool is_hello = message->kind == MESSAGE_HELLO;
    if (seat == end) {
        if (is_hello)
            admit(panel, peer, &message->hello);
        return;
    }
    seat->heard_ms = monotonic_ms();
    if (!seat->assigned)
        return;
    /* A worker that has yet to leave the last epoch drops an ASSIGN. */
    if (is_hello && !seat->answered)
        tell(panel, seat, (struct message){MESSAGE_ASSIGN, .assignment = seat->assignment});
    else if (is_hello)
        fail(seat, status_error(STATUS_ABORTED, "it gave up on the coordinator"));
    else if (message->epoch == panel->epoch)
        take_answer(panel, seat, message);
}

static void note_exit(struct panel *panel, const struct worker_exit *ended) {
    struct hello hello = {.pid = ended->pid,
                          .trouble = status_error(STATUS_ABORTED, "the worker %s", ended->how)};
    for (struct seat *seat = panel->seats; seat < panel->seats + panel->count; seat++) {
        if (seat->hello.pid == ended->pid) {
            lose(seat, hello.trouble);
            return;
        }
    }
    gethostname(hello.host, sizeof hello.host - 1);
    admit(panel, &(struct peer_id){0}, &hello);
}

/* A worker's last words say more than its exit does, so they are given a tick to arrive. */
static void on_tick(void *context) {
    struct panel *panel = context;
    for (int32_t i = 0; i < panel->exit_count; i++)
        note_exit(panel, &panel->exits[i]);
    panel->exit_count = 0;
    for (struct worker_exit ended; local_workers_reap(&panel->channel.workers, &ended);)
        panel->exits[panel->exit_count++] = ended;
    int64_t now_ms = monotonic_ms();
    for (struct seat *seat = panel->seats; seat < panel->seats + panel->count; seat++)
        if (now_ms - seat->heard_ms > SILENCE_MS)
            lose(seat, status_error(STATUS_ABORTED, "the worker has been silent for %d s",
                                    SILENCE_MS / 1000));
    if (now_ms - panel->beat_ms >= HEARTBEAT_MS) {
        panel->beat_ms = now_ms;
        panel_tell(panel, (struct message){.kind = MESSAGE_HEARTBEAT});
    }
}

/* A worker that left while it waited frees its seat, perhaps for its own restart. */
static void drop_the_departed(struct panel *panel) {
    for (int32_t i = panel->count - 1; i >= 0 && panel->remote; i--) {
        if (panel->seats[i].gone && !failed(panel->seats[i].hello.trouble)) {
            panel->seats[i] = panel->seats[--panel->count];
            panel->vacancies++;
        }
    }
}

static int compare_seats(const void *left, const void *right) {
    return compare_hellos(&((const struct seat *)left)->hello,
                          &((const struct seat *)right)->hello);
}

struct status panel_open(struct panel *panel, const struct channel_config *config, int32_t wanted,
                         int64_t wait_ms, struct panel_listener listener) {
    *panel = (struct panel){.remote = config->listen != NULL,
                            .listener = listener,
                            .loop = event_base_new(),
                            .vacancies = wanted,
                            .epoch = 1};
    INVARIANT(panel->loop != NULL);
    TRY(channel_open(&panel->channel, panel->loop, config, wanted,
                     (struct channel_listener){on_received, on_tick, panel}));
    for (int64_t end_ms = monotonic_ms() + wait_ms;
         panel->vacancies > 0 && monotonic_ms() < end_ms;) {
        event_base_loop(panel->loop, EVLOOP_ONCE);
        drop_the_departed(panel);
    }
    panel->vacancies = 0;
    qsort(panel->seats, (size_t)panel->count, sizeof *panel->seats, compare_seats);
    return status_ok();
}

void panel_close(struct panel *panel) {
    channel_close(&panel->channel);
    event_base_free(panel->loop);
}

void panel_assign(struct panel *panel, int32_t seat, struct assignment assignment) {
    struct seat *own = &panel->seats[seat];
    *own = (struct seat){own->peer,  own->hello,       own->gone,
                         assignment, .assigned = true, .heard_ms = own->heard_ms};
    if (own->gone)
        fail(own, status_error(STATUS_ABORTED, "the worker has gone"));
    else
        tell(panel, own, (struct message){MESSAGE_ASSIGN, .assignment = assignment});
}

void panel_tell(struct panel *panel, struct message message) {
    for (const struct seat *seat = panel->seats; seat < panel->seats + panel->count; seat++)
        if (seat->assigned)
            tell(panel, seat, message);
}

bool panel_await(struct panel *panel, enum message_kind kind, int64_t patience_ms) {
    struct seat *end = panel->seats + panel->count;
    panel->due = kind;
    for (struct seat *seat = panel->seats; seat < end; seat++) {
        seat->awaited = seat->assigned && !failed(seat->outcome);
        seat->advanced_ms = monotonic_ms();
    }
    for (;; event_base_loop(panel->loop, EVLOOP_ONCE)) {
        bool waiting = false, all_well = true;
        for (struct seat *seat = panel->seats; seat < end; seat++) {
            if (seat->awaited && monotonic_ms() - seat->advanced_ms > patience_ms)
                fail(seat, status_error(STATUS_ABORTED, "it made no progress for %g s",
                                        1e-3 * (double)patience_ms));
            waiting |= seat->awaited;
            all_well &= !seat->assigned || !failed(seat->outcome);
        }
        if (!waiting)
            return all_well;
    }
}

void panel_release(struct panel *panel) {
    panel_tell(panel, (struct message){.kind = MESSAGE_RELEASE});
    for (int32_t i = 0; i < panel->count; i++)
        panel->seats[i].assigned = false;
    panel->epoch++;
}
