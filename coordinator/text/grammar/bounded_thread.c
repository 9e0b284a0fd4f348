#include "coordinator/text/grammar/bounded_thread.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "base/alloc.h"

/* The stack is only address space until it is used. It holds any chain that fits MAX_SOURCE_BYTES.
 */
enum { STACK_BYTES = 512 << 20, CHECK_EVERY_NS = 20 * 1000 * 1000, NS_PER_S = 1000 * 1000 * 1000 };

struct bounded_thread {
    pthread_t id;
    clockid_t processor_clock;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct bounded_call call;
    bool busy, ending;
};

static atomic_int calls_left_behind;

static void destroy(struct bounded_thread *thread) {
    pthread_cond_destroy(&thread->changed);
    pthread_mutex_destroy(&thread->lock);
    free(thread);
}

/* A thread that is told to end in the middle of a call has been left behind, and frees itself. */
static void *serve_calls(void *context) {
    struct bounded_thread *thread = context;
    bool left_behind = false;
    pthread_mutex_lock(&thread->lock);
    while (!thread->ending) {
        if (!thread->busy) {
            pthread_cond_wait(&thread->changed, &thread->lock);
            continue;
        }
        pthread_mutex_unlock(&thread->lock);
        thread->call.work(thread->call.context);
        pthread_mutex_lock(&thread->lock);
        thread->busy = false;
        left_behind = thread->ending;
        pthread_cond_signal(&thread->changed);
    }
    pthread_mutex_unlock(&thread->lock);
    if (left_behind) {
        thread->call.discard(thread->call.context);
        destroy(thread);
        calls_left_behind--;
    }
    return NULL;
}

static struct bounded_thread *start_thread(void) {
    struct bounded_thread *thread = allocate(1, sizeof *thread);
    pthread_mutex_init(&thread->lock, NULL);
    pthread_cond_init(&thread->changed, NULL);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    INVARIANT(pthread_create(&thread->id, &attributes, serve_calls, thread) == 0);
    pthread_attr_destroy(&attributes);
    INVARIANT(pthread_getcpuclockid(thread->id, &thread->processor_clock) == 0);
    return thread;
}

static int64_t processor_us(const struct bounded_thread *thread) {
    struct timespec used;
    clock_gettime(thread->processor_clock, &used);
    return used.tv_sec * (NS_PER_S / 1000) + used.tv_nsec / 1000;
}

static void wait_a_moment(struct bounded_thread *thread) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += CHECK_EVERY_NS;
    until.tv_sec += until.tv_nsec / NS_PER_S;
    until.tv_nsec %= NS_PER_S;
    pthread_cond_clockwait(&thread->changed, &thread->lock, CLOCK_MONOTONIC, &until);
}

bool run_bounded(struct bounded_thread **owned, struct bounded_call call, int64_t *budget_us) {
    if (*budget_us <= 0) {
        call.discard(call.context);
        return false;
    }
    struct bounded_thread *thread = *owned = *owned != NULL ? *owned : start_thread();
    int64_t limit_us = processor_us(thread) + *budget_us;
    pthread_mutex_lock(&thread->lock);
    thread->call = call;
    thread->busy = true;
    pthread_cond_signal(&thread->changed);
    while (thread->busy && *budget_us > 0) {
        wait_a_moment(thread);
        *budget_us = limit_us - processor_us(thread);
    }
    bool finished = !thread->busy;
    if (!finished) {
        pthread_setschedparam(thread->id, SCHED_IDLE, &(struct sched_param){0});
        pthread_detach(thread->id);
        thread->ending = true;
        *owned = NULL;
        calls_left_behind++;
    }
    pthread_mutex_unlock(&thread->lock);
    return finished;
}

int32_t count_calls_left_behind(void) {
    return calls_left_behind;
}

void bounded_thread_free(struct bounded_thread *thread) {
    if (thread == NULL)
        return;
    pthread_mutex_lock(&thread->lock);
    thread->ending = true;
    pthread_cond_signal(&thread->changed);
    pthread_mutex_unlock(&thread->lock);
    pthread_join(thread->id, NULL);
    destroy(thread);
}
