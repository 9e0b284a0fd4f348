#include "worker/session/termination.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "proto/messages/cache.h"

enum {
    /* A reply that has just ended takes a step more to be labelled. */
    LAST_LABELS_MS = 300,
    POLL_US = 5000,
};

static sigset_t terminate;
static atomic_bool is_due, has_work;

static void *await_signal(void *unused) {
    int number;
    sigwait(&terminate, &number);
    int64_t end_ms = monotonic_ms() + FLUSH_MS;
    atomic_store(&is_due, true);
    usleep(LAST_LABELS_MS * 1000);
    while (atomic_load(&has_work) && monotonic_ms() < end_ms)
        usleep(POLL_US);
    if (atomic_load(&has_work))
        log_line("the disk cache was not flushed within %d s; exiting", FLUSH_MS / 1000);
    pthread_sigmask(SIG_UNBLOCK, &terminate, NULL);
    raise(SIGTERM);
    return unused;
}

void termination_watch(void) {
    pthread_t thread;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &terminate, NULL);
    INVARIANT(pthread_create(&thread, NULL, await_signal, NULL) == 0);
    pthread_detach(thread);
}

bool termination_is_due(void) {
    return atomic_load(&is_due);
}

void termination_put_off(bool is_put_off) {
    atomic_store(&has_work, is_put_off);
}
