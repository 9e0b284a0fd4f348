/* One thread does the work that would hold up the event loop's streams and heartbeats. */
#ifndef COORDINATOR_ENGINE_BACKGROUND_H
#define COORDINATOR_ENGINE_BACKGROUND_H

#include <event2/event.h>
#include <stdbool.h>

enum { MAX_BACKGROUND_TASKS = 64 };

struct task {
    void (*work)(void *context); /* on the thread */
    /* Then on the loop. Without `worked`, the task was withdrawn or the background freed first. */
    void (*done)(void *context, bool worked);
    void *context;
    const void *owner; /* by which it can be withdrawn */
};

struct background;

struct background *background_create(struct event_base *loop);

/* Waits for the task in hand, and calls every `done` that is owed. */
void background_free(struct background *background);

/* Tasks run in order. Returns false if too many are waiting. */
bool background_add(struct background *background, struct task task);

/* Ends the owner's task at once, unless its turn has come. */
void background_withdraw(struct background *background, const void *owner);

#endif
