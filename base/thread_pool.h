/* Numbered slots that one thread hands out for work in turn, and takes back in the same order. */
#ifndef BASE_THREAD_POOL_H
#define BASE_THREAD_POOL_H

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

struct ring;

/* Called on any of the ring's threads, for several slots at once. */
typedef void ring_work(void *context, int32_t slot);

/* Close it whatever the outcome. */
struct status ring_open(struct ring **opened, int32_t threads, int32_t slots, ring_work *work,
                        void *context);

/* Waits for the work that has begun, and drops the rest. */
void ring_close(struct ring *ring);

/* How many slots are handed out. */
int32_t ring_pending(const struct ring *ring);

/* The slot that ring_submit() will hand out. The ring must not be full. */
int32_t ring_next(const struct ring *ring);
void ring_submit(struct ring *ring);

/* Waits for the oldest slot's work, and takes that slot back. */
int32_t ring_await(struct ring *ring);

#endif
