#include "base/host/supervisor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/testing.h"

/* Binds an abstract address, and names it in the environment. */
static int start_manager(void **state) {
    static int manager;
    manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "lockstep-test-%d", getpid());
    socklen_t bytes = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    if (bind(manager, (struct sockaddr *)&address, bytes) != 0)
        return -1;
    address.sun_path[0] = '@';
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    *state = &manager;
    return 0;
}

static int stop_manager(void **state) {
    return close(*(int *)*state);
}

/* The text is empty if there is no report. */
static const char *next_report(void **state) {
    static char text[64];
    memset(text, 0, sizeof text);
    recv(*(int *)*state, text, sizeof text - 1, 0);
    return text;
}

static void feeds_once_a_quarter_period(void **state) {
    setenv("WATCHDOG_USEC", "3600000000", 1);
    supervisor_open();
    supervisor_ready();
    supervisor_feed();
    supervisor_feed();
    assert_string_equal(next_report(state), "READY=1");
    assert_string_equal(next_report(state), "WATCHDOG=1");
    assert_string_equal(next_report(state), "");
}

static void lengthens_the_watchdog_for_a_halt_and_restores_it(void **state) {
    setenv("WATCHDOG_USEC", "30000000", 1);
    supervisor_open();
    supervisor_extend_watchdog(0);
    supervisor_extend_watchdog(90000);
    supervisor_extend_watchdog(90000);
    supervisor_extend_watchdog(0);
    assert_string_equal(next_report(state), "WATCHDOG_USEC=120000000");
    assert_string_equal(next_report(state), "WATCHDOG_USEC=30000000");
    assert_string_equal(next_report(state), "");
}

static void leaves_children_no_variables(void **state) {
    (void)state;
    setenv("WATCHDOG_USEC", "1000", 1);
    supervisor_open();
    assert_null(getenv("NOTIFY_SOCKET"));
    assert_null(getenv("WATCHDOG_USEC"));
}

static void ignores_the_watchdog_of_another_process(void **state) {
    setenv("WATCHDOG_USEC", "1000", 1);
    setenv("WATCHDOG_PID", "0", 1);
    supervisor_open();
    supervisor_feed();
    assert_string_equal(next_report(state), "");
}

static void outlasts_a_full_queue(void **state) {
    setenv("WATCHDOG_USEC", "1", 1);
    supervisor_open();
    enum { FEEDS = 5000 };
    for (int i = 0; i < FEEDS; i++)
        supervisor_feed();
    int queued = 0;
    while (*next_report(state) != '\0')
        queued++;
    assert_in_range(queued, 1, FEEDS - 1);
    supervisor_feed();
    assert_string_equal(next_report(state), "WATCHDOG=1");
}

int main(void) {
#define WITH_MANAGER(test) cmocka_unit_test_setup_teardown(test, start_manager, stop_manager)
    const struct CMUnitTest tests[] = {
        WITH_MANAGER(feeds_once_a_quarter_period),
        WITH_MANAGER(lengthens_the_watchdog_for_a_halt_and_restores_it),
        WITH_MANAGER(leaves_children_no_variables),
        WITH_MANAGER(ignores_the_watchdog_of_another_process),
        WITH_MANAGER(outlasts_a_full_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
