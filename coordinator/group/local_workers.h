/* Worker processes on this machine. They cannot outlive the thread that starts them. */
#ifndef COORDINATOR_GROUP_LOCAL_WORKERS_H
#define COORDINATOR_GROUP_LOCAL_WORKERS_H

#include <stdint.h>
#include <sys/types.h>

#include "base/status.h"
#include "proto/model/limits.h"
#include "proto/precision.h"

struct worker_command {
    const char *program, *endpoint, *model_dir, *device;
    const char *cache_dir; /* or NULL */
    struct precision precision;
    bool allow_faults;
};

/* The struct starts zeroed. */
struct local_workers {
    struct worker_command command;
    int32_t count;
    pid_t pids[MAX_RANKS];       /* 0 where there is none */
    int32_t restarts[MAX_RANKS]; /* since local_workers_forgive() */
    int64_t ended_ms[MAX_RANKS];
    bool mute[MAX_RANKS]; /* was restarted, and has yet to say HELLO */
};

struct worker_exit {
    pid_t pid;
    char how[96]; /* such as "exited with code 1" */
};

/* After a failure, those that did start still need local_workers_stop(). The command's strings are
 * borrowed. */
struct status local_workers_start(struct local_workers *workers,
                                  const struct worker_command *command, int32_t count);

/* Collects one worker that has ended, if there is one. */
bool local_workers_reap(struct local_workers *workers, struct worker_exit *ended);

/* Starts again those that have ended: the first time at once, and then after longer and longer. */
struct status local_workers_restart(struct local_workers *workers);
void local_workers_forgive(struct local_workers *workers);

void local_workers_note_hello(struct local_workers *workers, pid_t pid);

/* Kills each restarted worker that has not said HELLO in time. `patience_ms` doubles with every
 * restart, so that a start which is only slow gets through in the end. */
void local_workers_kill_mute(struct local_workers *workers, int64_t patience_ms);

/* Does nothing unless `pid` is one of them. */
void local_workers_kill(const struct local_workers *workers, pid_t pid);

/* Asks them to end, kills any that has not within a few seconds or the time to flush its disk
 * cache, and waits for all. */
void local_workers_stop(struct local_workers *workers);

#endif
