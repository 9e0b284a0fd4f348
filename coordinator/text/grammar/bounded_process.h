/* Runs work in processes whose memory and processor time are bounded.
 *
 * llguidance's own limits count steps, and miss some of its work: a regular expression of a few
 * kilobytes can keep one call busy for minutes, and no call can be interrupted. In a process of its
 * own, such a call is ended by the kernel, and so is one that overflows its stack or its memory. */
#ifndef COORDINATOR_TEXT_GRAMMAR_BOUNDED_PROCESS_H
#define COORDINATOR_TEXT_GRAMMAR_BOUNDED_PROCESS_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/status.h"

/* A process may allocate this much. Its stack is as large again, since llguidance recurses once for
 * each link in a chain of rules, references or properties. */
enum { PROCESS_MEMORY_MIB = 512 };

#define NO_DEADLINE INT64_MAX

/* The launcher is a copy of this program, made at the first launch, that forks all the others. Were
 * the server to fork them itself, each would stall it, and hold on to memory that it had freed. The
 * owner sets the first two members and zeroes the rest. */
struct launcher {
    void (*serve)(const void *context, int socket); /* The process ends when this returns. */
    const void *context;                            /* as it is at the first launch */
    pid_t pid;
    int socket;
};

/* Starts a process that serves the other end of `*socket`, which the caller closes. */
struct status launch_process(struct launcher *launcher, int *socket);

/* The processes that it has started live on until their sockets are closed. */
void launcher_close(struct launcher *launcher);

/* Has the calling process killed once it has used this much more processor time. */
void limit_processor_time(int32_t limit_ms);

/* Counts the calling process's memory that no file backs, with what it has inherited. */
size_t anonymous_resident_bytes(void);

/* Returns whether there is something to read, or the other end has gone, by the deadline. That is a
 * time of monotonic_us(). */
bool await_bytes(int socket, int64_t deadline_us);

/* Each returns false if the other end has gone, and the second also at its deadline. */
bool send_all(int socket, const void *bytes, size_t length);
bool receive_all(int socket, void *bytes, size_t length, int64_t deadline_us);

#endif
