/* These functions report to a service manager over $NOTIFY_SOCKET, in systemd's sd_notify protocol.
 * Without that variable nothing here does anything. No call blocks. */
#ifndef BASE_HOST_SUPERVISOR_H
#define BASE_HOST_SUPERVISOR_H

#include <stdint.h>

/* Call this before starting a thread or a child, because it takes the manager's variables out of
 * the environment, so that only this process reports. */
void supervisor_open(void);

/* Ends the start-up. The manager's watchdog runs from here on. */
void supervisor_ready(void);

/* Call this at least every SUPERVISOR_FEED_MS, from the loop whose halt should restart the program.
 * Calls must not overlap; surplus ones cost a reading of the clock. */
void supervisor_feed(void);

enum { SUPERVISOR_FEED_MS = 250 };

/* Makes the watchdog's period this much longer than the manager set it, until the next call. Calls
 * must not overlap, and one that changes nothing costs nothing. */
void supervisor_extend_watchdog(int64_t added_ms);

#endif
