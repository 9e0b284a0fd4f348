#include "worker/session/control.h"

#include <pthread.h>
#include <signal.h>
#include <sys/param.h>
#include <unistd.h>
#include <zmq.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/host/supervisor.h"
#include "base/log.h"
#include "proto/link.h"

enum { TEND_MS = 50, STUCK_MS = 30000 };

/* Each step in flight, and the one after them, may have an image's pixels ahead of it. */
enum { INBOX_MESSAGES = 16 + (STEPS_IN_FLIGHT + 1) * (MAX_CANVAS_BYTES / MAX_PIXELS_PART + 1) };

/* Whoever holds the lock may use the socket. */
struct control {
    pthread_mutex_t lock;
    pthread_t thread;
    void *context, *socket, *monitor;
    struct cluster_key key;
    int32_t failed_handshakes;
    struct hello hello;
    int32_t ranks;      /* of the epoch's assignment */
    int32_t silence_ms; /* The coordinator may be silent for this long. */
    bool joining;
    uint64_t epoch; /* 0 outside one */
    int64_t heard_ms, spoke_ms, ended_ms, cut_until_ms;
    _Atomic uint64_t gathers;
    atomic_bool over, closing;
    struct status ending;
    struct message inbox[INBOX_MESSAGES];
    int32_t oldest, waiting;
    chore_turn *chore;
    void *chore_context;
};

static void end_epoch(struct control *control, struct status why) {
    if (atomic_load(&control->over))
        return;
    control->ending = why;
    control->ended_ms = monotonic_ms();
    atomic_store(&control->over, true);
}

/* The same halt of a host that would silence the coordinator may starve this worker's watchdog. */
static void allow_silence(struct control *control, int32_t silence_ms) {
    control->silence_ms = MAX(silence_ms, SILENCE_MS);
    supervisor_extend_watchdog(control->silence_ms - SILENCE_MS);
}

/* Returns whether the message is for the caller. */
static bool heed(struct control *control, const struct message *message) {
    if (monotonic_ms() < control->cut_until_ms ||
        (message->kind == MESSAGE_ASSIGN && !control->joining))
        return false;
    if (control->joining && message->kind == MESSAGE_REFUSE) {
        end_epoch(control, status_within(message->cause, "the coordinator refused this worker"));
    } else if (control->joining && message->kind == MESSAGE_ASSIGN) {
        control->joining = false;
        control->epoch = message->epoch;
        control->ranks = message->assignment.ranks;
    }
    if (control->epoch == 0 || message->epoch != control->epoch)
        return false;
    control->heard_ms = monotonic_ms();
    if (message->kind == MESSAGE_HEARTBEAT)
        allow_silence(control, message->silence_ms);
    if (message->kind == MESSAGE_FAULT && message->fault.phase == PHASE_AT_ONCE &&
        control->hello.allows_faults)
        raise(SIGKILL);
    if (message->kind == MESSAGE_RELEASE)
        end_epoch(control, status_error(STATUS_ABORTED, "the coordinator released this worker"));
    else if (message->kind == MESSAGE_START && message->start.ranks != control->ranks)
        end_epoch(control,
                  status_error(STATUS_INVALID, "START names %d ranks, but the group has %d",
                               message->start.ranks, control->ranks));
    else if (message->kind != MESSAGE_HEARTBEAT && control->waiting == INBOX_MESSAGES)
        end_epoch(control,
                  status_error(STATUS_EXHAUSTED, "the coordinator is over %d messages ahead",
                               INBOX_MESSAGES));
    return message->kind != MESSAGE_HEARTBEAT && !atomic_load(&control->over);
}

static void drain_socket(struct control *control) {
    for (bool received = true; received;) {
        struct message message;
        struct status status = link_receive(control->socket, &message, &received);
        if (failed(status)) {
            status = status_within(status, "a message from the coordinator");
            if (control->epoch != 0)
                end_epoch(control, status);
            else
                log_line("%s", status.message);
            return;
        }
        if (received && heed(control, &message))
            control->inbox[(control->oldest + control->waiting++) % INBOX_MESSAGES] = message;
        else if (received)
            message_free(&message);
    }
}

static void tend(struct control *control) {
    supervisor_feed();
    drain_socket(control);
    struct status welcome =
        link_check_handshakes(control->monitor, &control->key, &control->failed_handshakes);
    if (failed(welcome) && control->joining)
        end_epoch(control, welcome);
    int64_t now_ms = monotonic_ms();
    if (control->epoch != 0 && now_ms - control->heard_ms > control->silence_ms)
        end_epoch(control, status_error(STATUS_ABORTED, "the coordinator has been silent for %d ms",
                                        control->silence_ms));
    if (now_ms - control->spoke_ms < HEARTBEAT_MS || now_ms < control->cut_until_ms ||
        (control->epoch == 0 && !control->joining))
        return;
    control->spoke_ms = now_ms;
    struct message beat = {.kind = MESSAGE_HEARTBEAT,
                           .epoch = control->epoch,
                           .gathers = atomic_load(&control->gathers)};
    if (control->joining)
        beat = (struct message){.kind = MESSAGE_HELLO, .hello = control->hello};
    struct status status = link_send(control->socket, &beat);
    if (failed(status))
        end_epoch(control, status);
}

static void *keep_tending(void *argument) {
    struct control *control = argument;
    while (!atomic_load(&control->closing)) {
        usleep(TEND_MS * 1000);
        pthread_mutex_lock(&control->lock);
        tend(control);
        if (atomic_load(&control->over) && monotonic_ms() - control->ended_ms > STUCK_MS) {
            log_line("still stuck %d s after the group ended (%s); exiting", STUCK_MS / 1000,
                     control->ending.message);
            _exit(EXIT_FAILURE);
        }
        pthread_mutex_unlock(&control->lock);
    }
    return NULL;
}

struct status control_open(struct control **opened, const char *endpoint,
                           const struct cluster_key *key, const struct hello *hello) {
    void *context = zmq_ctx_new(), *socket = NULL, *monitor = NULL;
    INVARIANT(context != NULL);
    struct status status = link_connect(context, endpoint, key, &socket, &monitor);
    if (failed(status)) {
        zmq_ctx_term(context);
        return status;
    }
    struct control *control = *opened = allocate(1, sizeof *control);
    control->context = context;
    control->socket = socket;
    control->monitor = monitor;
    control->key = *key;
    control->hello = *hello;
    pthread_mutex_init(&control->lock, NULL);
    INVARIANT(pthread_create(&control->thread, NULL, keep_tending, control) == 0);
    return status_ok();
}

static struct message take_oldest(struct control *control) {
    struct message message = control->inbox[control->oldest];
    control->oldest = (control->oldest + 1) % INBOX_MESSAGES;
    control->waiting--;
    return message;
}

static void empty_inbox(struct control *control) {
    while (control->waiting > 0) {
        struct message message = take_oldest(control);
        message_free(&message);
    }
}

static void hang_up(void *socket, void *monitor) {
    zmq_socket_monitor(socket, NULL, 0);
    zmq_close(socket);
    zmq_close(monitor);
}

void control_say_last_word(const char *endpoint, const struct cluster_key *key,
                           const struct hello *hello) {
    void *context = zmq_ctx_new(), *socket = NULL, *monitor = NULL;
    INVARIANT(context != NULL);
    if (!failed(link_connect(context, endpoint, key, &socket, &monitor))) {
        link_send(socket, &(struct message){.kind = MESSAGE_HELLO, .hello = *hello});
        hang_up(socket, monitor);
    }
    zmq_ctx_term(context);
}

void control_close(struct control *control) {
    atomic_store(&control->closing, true);
    pthread_join(control->thread, NULL);
    empty_inbox(control);
    hang_up(control->socket, control->monitor);
    zmq_ctx_term(control->context);
    pthread_mutex_destroy(&control->lock);
    free(control);
}

void control_set_chore(struct control *control, chore_turn *turn, void *context) {
    control->chore = turn;
    control->chore_context = context;
}

/* The chore runs without the lock, so heartbeats go on and it can send. */
static void wait_a_while(struct control *control) {
    static const long WAITS_MS[] = {[CHORE_DONE] = TEND_MS, [CHORE_WAITING] = 1, [CHORE_READY] = 0};
    enum chore_state state = CHORE_DONE;
    if (control->chore != NULL) {
        pthread_mutex_unlock(&control->lock);
        state = control->chore(control->chore_context);
        pthread_mutex_lock(&control->lock);
    }
    if (control->waiting == 0)
        zmq_poll(&(zmq_pollitem_t){.socket = control->socket, .events = ZMQ_POLLIN}, 1,
                 WAITS_MS[state]);
}

/* The caller tends the line while it waits, so a plan does not pass between threads. */
struct status control_receive(struct control *control, struct message *message) {
    pthread_mutex_lock(&control->lock);
    for (tend(control); control->waiting == 0 && !atomic_load(&control->over); tend(control))
        wait_a_while(control);
    struct status status = atomic_load(&control->over) ? control->ending : status_ok();
    if (!failed(status))
        *message = take_oldest(control);
    pthread_mutex_unlock(&control->lock);
    return status;
}

void control_set_kernel_refusal(struct control *control, struct status refusal) {
    pthread_mutex_lock(&control->lock);
    control->hello.kernel_refusal = refusal;
    pthread_mutex_unlock(&control->lock);
}

struct status control_join(struct control *control, const struct assignment *held,
                           struct message *assign) {
    for (;;) {
        pthread_mutex_lock(&control->lock);
        empty_inbox(control);
        control->epoch = 0;
        control->joining = true;
        control->spoke_ms = 0;
        allow_silence(control, SILENCE_MS);
        control->hello.last_rank = held ? held->rank : 0;
        control->hello.last_ranks = held ? held->ranks : 0;
        atomic_store(&control->gathers, 0);
        atomic_store(&control->over, false);
        pthread_mutex_unlock(&control->lock);
        struct status status = control_receive(control, assign);
        pthread_mutex_lock(&control->lock);
        bool was_assigned = control->epoch != 0;
        pthread_mutex_unlock(&control->lock);
        if (status.code != STATUS_ABORTED || !was_assigned)
            return status;
    }
}

struct status control_send(struct control *control, struct message message) {
    pthread_mutex_lock(&control->lock);
    message.epoch = control->epoch;
    struct status status =
        monotonic_ms() < control->cut_until_ms ? status_ok() : link_send(control->socket, &message);
    pthread_mutex_unlock(&control->lock);
    return status;
}

const atomic_bool *control_epoch_over(const struct control *control) {
    return &control->over;
}

void control_count_gather(struct control *control) {
    atomic_fetch_add(&control->gathers, 1);
}

void control_cut(struct control *control, int64_t duration_ms) {
    pthread_mutex_lock(&control->lock);
    control->cut_until_ms = monotonic_ms() + duration_ms;
    pthread_mutex_unlock(&control->lock);
}
