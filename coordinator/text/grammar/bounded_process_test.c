#include "coordinator/text/grammar/bounded_process.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/testing.h"

enum { SPIN = -1, CRASH = -2 };

/* Answers with its OOM adjustment, and then with the device of each standard stream. */
static void describe_process(const void *context, int socket) {
    (void)context;
    char adjustment[8] = "";
    FILE *file = fopen("/proc/self/oom_score_adj", "r");
    INVARIANT(file != NULL && fgets(adjustment, sizeof adjustment, file) != NULL);
    fclose(file);
    send_all(socket, adjustment, sizeof adjustment);
    struct stat about;
    for (int stream = 0; stream <= STDERR_FILENO && fstat(stream, &about) == 0; stream++)
        send_all(socket, &about.st_rdev, sizeof about.st_rdev);
}

/* Takes a number of MiB, and answers whether that much more could be mapped. */
static void serve(const void *context, int socket) {
    (void)context;
    for (int32_t wish; receive_all(socket, &wish, sizeof wish, NO_DEADLINE);) {
        limit_processor_time(20);
        while (wish == SPIN)
            monotonic_us();
        if (wish == CRASH)
            raise(SIGKILL);
        bool mapped = mmap(NULL, (size_t)wish << 20, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
        send_all(socket, &mapped, sizeof mapped);
    }
}

static struct launcher launcher = {.serve = serve};

static int launch(void) {
    int socket = -1;
    assert_ok(launch_process(&launcher, &socket));
    return socket;
}

static bool grants(int socket, int32_t wish) {
    bool mapped = false;
    return send_all(socket, &wish, sizeof wish) &&
           receive_all(socket, &mapped, sizeof mapped, NO_DEADLINE) && mapped;
}

/* qemu-user accepts a limit on address space, and does not set it. */
static bool can_limit_memory(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    rlim_t wanted = --limit.rlim_cur;
    setrlimit(RLIMIT_AS, &limit);
    getrlimit(RLIMIT_AS, &limit);
    return limit.rlim_cur == wanted;
}

TEST(each_process_has_its_own_limit_on_memory) {
    if (!can_limit_memory())
        skip();
    int first = launch(), second = launch();
    assert_true(grants(first, PROCESS_MEMORY_MIB * 3 / 4));
    assert_true(grants(second, PROCESS_MEMORY_MIB * 3 / 4));
    assert_false(grants(first, PROCESS_MEMORY_MIB / 2));
    close(first);
    close(second);
}

TEST(a_process_that_spins_or_crashes_ends_alone) {
    int spinning = launch(), crashing = launch(), sound = launch();
    assert_false(grants(spinning, SPIN) || grants(spinning, 1));
    assert_false(grants(crashing, CRASH) || grants(crashing, 1));
    assert_true(grants(sound, 1));
    assert_false(receive_all(sound, &(char){0}, 1, monotonic_us() + 1000));
    close(spinning);
    close(crashing);
    close(sound);
}

TEST(a_launcher_outlives_sigterm_and_is_replaced_after_sigkill) {
    int earlier = launch();
    assert_true(grants(earlier, 1));
    pid_t pid = launcher.pid;
    kill(pid, SIGTERM);
    int later = launch();
    assert_true(grants(later, 1) && launcher.pid == pid);
    close(later);
    kill(pid, SIGKILL);
    waitid(P_PID, (id_t)pid, &(siginfo_t){0}, WEXITED | WNOWAIT);
    later = launch();
    assert_true(grants(later, 1) && grants(earlier, 1) && launcher.pid != pid);
    close(earlier);
    close(later);
}

TEST(a_process_prints_nowhere_and_goes_first_when_memory_runs_out) {
    struct launcher describing = {.serve = describe_process};
    int socket = -1;
    assert_ok(launch_process(&describing, &socket));
    char adjustment[8];
    assert_true(receive_all(socket, adjustment, sizeof adjustment, NO_DEADLINE));
    assert_string_equal(adjustment, "1000\n");
    dev_t devices[3];
    struct stat null;
    assert_true(receive_all(socket, devices, sizeof devices, NO_DEADLINE));
    assert_int_equal(stat("/dev/null", &null), 0);
    for (int stream = 0; stream <= STDERR_FILENO; stream++)
        assert_int_equal(devices[stream], null.st_rdev);
    close(socket);
    launcher_close(&describing);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_process_has_its_own_limit_on_memory),
        cmocka_unit_test(a_process_that_spins_or_crashes_ends_alone),
        cmocka_unit_test(a_launcher_outlives_sigterm_and_is_replaced_after_sigkill),
        cmocka_unit_test(a_process_prints_nowhere_and_goes_first_when_memory_runs_out),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    launcher_close(&launcher);
    return failures;
}
