#include "base/thread_pool.h"

#include <pthread.h>

#include "base/alloc.h"

enum { STACK_BYTES = 4 << 20 };

struct ring {
    ring_work *work;
    void *context;
    int32_t slots, thread_count;
    pthread_t *threads;
    int64_t taken_back;
    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t work_waits, work_done;
    int64_t submitted, begun;
    bool *done; /* [slots] */
    bool closing;
};

static void *serve(void *argument) {
    struct ring *ring = argument;
    pthread_mutex_lock(&ring->lock);
    while (!ring->closing) {
        if (ring->begun == ring->submitted) {
            pthread_cond_wait(&ring->work_waits, &ring->lock);
            continue;
        }
        int32_t slot = (int32_t)(ring->begun++ % ring->slots);
        pthread_mutex_unlock(&ring->lock);
        ring->work(ring->context, slot);
        pthread_mutex_lock(&ring->lock);
        ring->done[slot] = true;
        pthread_cond_signal(&ring->work_done);
    }
    pthread_mutex_unlock(&ring->lock);
    return NULL;
}

struct status ring_open(struct ring **opened, int32_t threads, int32_t slots, ring_work *work,
                        void *context) {
    struct ring *ring = *opened = allocate(1, sizeof *ring);
    *ring = (struct ring){.work = work,
                          .context = context,
                          .slots = slots,
                          .threads = allocate(threads, sizeof(pthread_t)),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .work_waits = PTHREAD_COND_INITIALIZER,
                          .work_done = PTHREAD_COND_INITIALIZER,
                          .done = allocate(slots, sizeof(bool))};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int error = 0;
    while (ring->thread_count < threads && error == 0) {
        error = pthread_create(&ring->threads[ring->thread_count], &attributes, serve, ring);
        ring->thread_count += error == 0;
    }
    pthread_attr_destroy(&attributes);
    if (ring->thread_count == 0)
        return status_error(STATUS_EXHAUSTED, "cannot start a thread: %s", strerror(error));
    return status_ok();
}

void ring_close(struct ring *ring) {
    pthread_mutex_lock(&ring->lock);
    ring->closing = true;
    pthread_cond_broadcast(&ring->work_waits);
    pthread_mutex_unlock(&ring->lock);
    for (int32_t i = 0; i < ring->thread_count; i++)
        pthread_join(ring->threads[i], NULL);
    free(ring->threads);
    free(ring->done);
    free(ring);
}

int32_t ring_pending(const struct ring *ring) {
    return (int32_t)(ring->submitted - ring->taken_back);
}

int32_t ring_next(const struct ring *ring) {
    INVARIANT(ring_pending(ring) < ring->slots);
    return (int32_t)(ring->submitted % ring->slots);
}

void ring_submit(struct ring *ring) {
    pthread_mutex_lock(&ring->lock);
    ring->done[ring_next(ring)] = false;
    ring->submitted++;
    pthread_mutex_unlock(&ring->lock);
    pthread_cond_signal(&ring->work_waits);
}

int32_t ring_await(struct ring *ring) {
    INVARIANT(ring_pending(ring) > 0);
    int32_t slot = (int32_t)(ring->taken_back++ % ring->slots);
    pthread_mutex_lock(&ring->lock);
    while (!ring->done[slot])
        pthread_cond_wait(&ring->work_done, &ring->lock);
    pthread_mutex_unlock(&ring->lock);
    return slot;
}
