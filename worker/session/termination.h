/* Puts off the end of the process after SIGTERM, so that the disk cache can be flushed. The process
 * still ends by that signal, and does so in time whatever its other threads are waiting for. */
#ifndef WORKER_SESSION_TERMINATION_H
#define WORKER_SESSION_TERMINATION_H

#include <stdbool.h>

/* Call this before any other thread starts. Without it SIGTERM ends the process at once. */
void termination_watch(void);

bool termination_is_due(void);

/* Says whether there is anything left to wait for. */
void termination_put_off(bool is_put_off);

#endif
