/* One thread does the work that would hold up the event loop's streams and heartbeats. */
#ifndef COORDINATOR_HTTP_BACKGROUND_H
#define COORDINATOR_HTTP_BACKGROUND_H

#include <event2/event.h>
#include <stdbool.h>

enum { MAX_BACKGROUND_TASKS = 64 };

struct task {
    void (*work)(void *context); /* on the thread */
    /* Then on the loop. Without `worked`, the background was freed before the task's turn. */
    void (*done)(void *context, bool worked);
    void *context;
};

struct background;

struct background *background_create(struct event_base *loop);

/* Waits for the task in hand, and calls every `done` that is owed. */
void background_free(struct background *background);

/* Tasks run in order. Returns false if too many are waiting. */
bool background_add(struct background *background, struct task task);

#endif
