/* Numbered slots that one thread hands out for work in turn, and takes back in the same order. */
#ifndef BASE_THREAD_POOL_H
#define BASE_THREAD_POOL_H

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

struct thread_pool;

/* Called on any of the ring's threads, for several slots at once. */
typedef void thread_pool_work(void *context, int32_t slot);

/* Close it whatever the outcome. */
struct status thread_pool_open(struct thread_pool **opened, int32_t threads, int32_t slots,
                               thread_pool_work *work, void *context);

/* Waits for the work that has begun, and drops the rest. */
void thread_pool_close(struct thread_pool *pool);

/* How many slots are handed out. */
int32_t thread_pool_pending(const struct thread_pool *pool);

/* The slot that thread_pool_submit() will hand out. The ring must not be full. */
int32_t thread_pool_next(const struct thread_pool *pool);
void thread_pool_submit(struct thread_pool *pool);

/* Waits for the oldest slot's work, and takes that slot back. */
int32_t thread_pool_await(struct thread_pool *pool);

#endif
