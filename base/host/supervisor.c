#include "base/host/supervisor.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

enum { FEEDS_A_PERIOD = 4 };

static struct manager {
    int socket;
    struct sockaddr_un address;
    socklen_t address_bytes; /* This is 0 without a manager. */
    int64_t watchdog_us;     /* This is 0 without a watchdog. */
    int64_t added_us;        /* The manager has been asked for this much more. */
    int64_t next_feed_us;
} manager;

/* A leading @ stands for the zero byte of an abstract address. */
static void open_socket(const char *name) {
    size_t length = strlen(name);
    if ((name[0] != '/' && name[0] != '@') || length >= sizeof manager.address.sun_path) {
        log_line("NOTIFY_SOCKET=%s is not the address of a Unix socket", name);
        return;
    }
    manager.socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (manager.socket < 0) {
        log_line("cannot report to the service manager: %s", strerror(errno));
        return;
    }
    manager.address.sun_family = AF_UNIX;
    memcpy(manager.address.sun_path, name, length);
    if (name[0] == '@')
        manager.address.sun_path[0] = '\0';
    manager.address_bytes = offsetof(struct sockaddr_un, sun_path) + length;
}

static int64_t number_from(const char *variable, int64_t otherwise) {
    const char *text = getenv(variable);
    return text != NULL ? strtoll(text, NULL, 10) : otherwise;
}

void supervisor_open(void) {
    manager = (struct manager){0};
    const char *name = getenv("NOTIFY_SOCKET");
    if (name != NULL && name[0] != '\0')
        open_socket(name);
    if (manager.address_bytes > 0 && number_from("WATCHDOG_PID", getpid()) == getpid())
        manager.watchdog_us = number_from("WATCHDOG_USEC", 0);
    unsetenv("NOTIFY_SOCKET");
    unsetenv("WATCHDOG_PID");
    unsetenv("WATCHDOG_USEC");
}

static ssize_t report(const char *state) {
    return sendto(manager.socket, state, strlen(state), MSG_NOSIGNAL,
                  (const struct sockaddr *)&manager.address, manager.address_bytes);
}

void supervisor_ready(void) {
    if (manager.address_bytes > 0 && report("READY=1") < 0)
        log_line("cannot report to the service manager: %s", strerror(errno));
}

/* A report that finds the manager's queue full is tried again at the next call. */
void supervisor_feed(void) {
    if (manager.watchdog_us <= 0)
        return;
    int64_t now_us = monotonic_us();
    if (now_us >= manager.next_feed_us && report("WATCHDOG=1") > 0)
        manager.next_feed_us = now_us + manager.watchdog_us / FEEDS_A_PERIOD;
}

void supervisor_extend_watchdog(int64_t added_ms) {
    int64_t added_us = 1000 * added_ms;
    if (manager.watchdog_us <= 0 || added_us == manager.added_us)
        return;
    char state[48];
    snprintf(state, sizeof state, "WATCHDOG_USEC=%" PRId64, manager.watchdog_us + added_us);
    if (report(state) > 0)
        manager.added_us = added_us;
}
