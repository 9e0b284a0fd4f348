#include "base/thread_pool.h"

#include <pthread.h>

#include "base/alloc.h"

enum { STACK_BYTES = 4 << 20 };

struct thread_pool {
    thread_pool_work *work;
    void *context;
    int32_t slots, thread_count;
    pthread_t *threads;
    int64_t taken_back;
    pthread_mutex_t lock; /* The lock guards the members that follow. */
    pthread_cond_t work_waits, work_done;
    int64_t submitted, begun;
    bool *done; /* Each slot has an entry. */
    bool closing;
};

static void *serve(void *argument) {
    struct thread_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        if (pool->begun == pool->submitted) {
            pthread_cond_wait(&pool->work_waits, &pool->lock);
            continue;
        }
        int32_t slot = (int32_t)(pool->begun++ % pool->slots);
        pthread_mutex_unlock(&pool->lock);
        pool->work(pool->context, slot);
        pthread_mutex_lock(&pool->lock);
        pool->done[slot] = true;
        pthread_cond_signal(&pool->work_done);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

struct status thread_pool_open(struct thread_pool **opened, int32_t threads, int32_t slots,
                               thread_pool_work *work, void *context) {
    struct thread_pool *pool = *opened = allocate(1, sizeof *pool);
    *pool = (struct thread_pool){.work = work,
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
    while (pool->thread_count < threads && error == 0) {
        error = pthread_create(&pool->threads[pool->thread_count], &attributes, serve, pool);
        pool->thread_count += error == 0;
    }
    pthread_attr_destroy(&attributes);
    if (pool->thread_count == 0)
        return status_error(STATUS_EXHAUSTED, "cannot start a thread: %s", strerror(error));
    return status_ok();
}

void thread_pool_close(struct thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->work_waits);
    pthread_mutex_unlock(&pool->lock);
    for (int32_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool->threads);
    free(pool->done);
    free(pool);
}

int32_t thread_pool_pending(const struct thread_pool *pool) {
    return (int32_t)(pool->submitted - pool->taken_back);
}

int32_t thread_pool_next(const struct thread_pool *pool) {
    INVARIANT(thread_pool_pending(pool) < pool->slots);
    return (int32_t)(pool->submitted % pool->slots);
}

void thread_pool_submit(struct thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->done[thread_pool_next(pool)] = false;
    pool->submitted++;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->work_waits);
}

int32_t thread_pool_oldest(const struct thread_pool *pool) {
    INVARIANT(thread_pool_pending(pool) > 0);
    return (int32_t)(pool->taken_back % pool->slots);
}

bool thread_pool_is_ready(struct thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    bool is_done = pool->done[thread_pool_oldest(pool)];
    pthread_mutex_unlock(&pool->lock);
    return is_done;
}

int32_t thread_pool_await(struct thread_pool *pool) {
    INVARIANT(thread_pool_pending(pool) > 0);
    int32_t slot = (int32_t)(pool->taken_back++ % pool->slots);
    pthread_mutex_lock(&pool->lock);
    while (!pool->done[slot])
        pthread_cond_wait(&pool->work_done, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return slot;
}
