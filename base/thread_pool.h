/* A thread pool has numbered slots. One thread submits them for work in turn, and takes them back
 * in the same order. */
#ifndef BASE_THREAD_POOL_H
#define BASE_THREAD_POOL_H

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

struct thread_pool;

/* The pool calls this on any of its threads, for several slots at once. */
typedef void thread_pool_work(void *context, int32_t slot);

/* The caller closes the pool whatever the outcome. */
struct status thread_pool_open(struct thread_pool **opened, int32_t threads, int32_t slots,
                               thread_pool_work *work, void *context);

/* Waits for the work that has begun, and drops the rest. */
void thread_pool_close(struct thread_pool *pool);

/* Returns how many slots are submitted and not yet taken back. */
int32_t thread_pool_pending(const struct thread_pool *pool);

/* Returns the slot that thread_pool_submit() will submit. The pool must not be full. */
int32_t thread_pool_next(const struct thread_pool *pool);
void thread_pool_submit(struct thread_pool *pool);

/* Returns the oldest pending slot, and whether its work is done. */
int32_t thread_pool_oldest(const struct thread_pool *pool);
bool thread_pool_is_ready(struct thread_pool *pool);

/* Waits for the oldest slot's work, and takes that slot back. */
int32_t thread_pool_await(struct thread_pool *pool);

#endif
