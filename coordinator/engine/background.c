#include "coordinator/engine/background.h"

#include <pthread.h>
#include <stdint.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/alloc.h"

/* A ring, in which reported <= worked <= added. */
struct background {
    struct task tasks[MAX_BACKGROUND_TASKS];
    uint64_t reported; /* the loop's alone */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t worked, added;
    bool closing;
    pthread_t thread;
    int bell;
    struct event *rung;
};

static void *run_tasks(void *context) {
    struct background *background = context;
    pthread_mutex_lock(&background->lock);
    while (!background->closing) {
        if (background->worked == background->added) {
            pthread_cond_wait(&background->changed, &background->lock);
            continue;
        }
        struct task task = background->tasks[background->worked % MAX_BACKGROUND_TASKS];
        pthread_mutex_unlock(&background->lock);
        task.work(task.context);
        pthread_mutex_lock(&background->lock);
        background->worked++;
        eventfd_write(background->bell, 1);
    }
    pthread_mutex_unlock(&background->lock);
    return NULL;
}

static void report_up_to(struct background *background, uint64_t end, bool worked) {
    while (background->reported < end) {
        struct task task = background->tasks[background->reported++ % MAX_BACKGROUND_TASKS];
        task.done(task.context, worked);
    }
}

static void on_bell(evutil_socket_t bell, short what, void *context) {
    (void)what;
    struct background *background = context;
    eventfd_t rings;
    eventfd_read(bell, &rings);
    pthread_mutex_lock(&background->lock);
    uint64_t worked = background->worked;
    pthread_mutex_unlock(&background->lock);
    report_up_to(background, worked, true);
}

struct background *background_create(struct event_base *loop) {
    struct background *background = allocate(1, sizeof *background);
    pthread_mutex_init(&background->lock, NULL);
    pthread_cond_init(&background->changed, NULL);
    background->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    background->rung = event_new(loop, background->bell, EV_READ | EV_PERSIST, on_bell, background);
    INVARIANT(background->bell >= 0 && background->rung != NULL);
    event_add(background->rung, NULL);
    INVARIANT(pthread_create(&background->thread, NULL, run_tasks, background) == 0);
    return background;
}

void background_free(struct background *background) {
    pthread_mutex_lock(&background->lock);
    background->closing = true;
    pthread_cond_signal(&background->changed);
    pthread_mutex_unlock(&background->lock);
    pthread_join(background->thread, NULL);

    report_up_to(background, background->worked, true);
    report_up_to(background, background->added, false);
    event_free(background->rung);
    close(background->bell);
    pthread_cond_destroy(&background->changed);
    pthread_mutex_destroy(&background->lock);
    free(background);
}

bool background_add(struct background *background, struct task task) {
    pthread_mutex_lock(&background->lock);
    bool has_room = background->added - background->reported < MAX_BACKGROUND_TASKS;
    if (has_room) {
        background->tasks[background->added++ % MAX_BACKGROUND_TASKS] = task;
        pthread_cond_signal(&background->changed);
    }
    pthread_mutex_unlock(&background->lock);
    return has_room;
}

void background_withdraw(struct background *background, const void *owner) {
    struct task withdrawn = {0};
    pthread_mutex_lock(&background->lock);
    uint64_t kept = background->worked + 1;
    for (uint64_t at = kept; at < background->added; at++) {
        struct task task = background->tasks[at % MAX_BACKGROUND_TASKS];
        if (task.owner == owner)
            withdrawn = task;
        else
            background->tasks[kept++ % MAX_BACKGROUND_TASKS] = task;
    }
    background->added -= withdrawn.done != NULL;
    pthread_mutex_unlock(&background->lock);
    if (withdrawn.done != NULL)
        withdrawn.done(withdrawn.context, false);
}
