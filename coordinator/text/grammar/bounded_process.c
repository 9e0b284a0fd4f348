#include "coordinator/text/grammar/bounded_process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

enum { LAUNCHER_SOCKET = STDERR_FILENO + 1 };

#define CANNOT_LAUNCH "the server cannot start a process for its grammar"

static const size_t MEMORY_BYTES = (size_t)PROCESS_MEMORY_MIB << 20;

/* An order to the launcher is one byte, which carries the socket that a new process is to serve. */
struct order {
    char byte;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
};

static void prepare_order(struct order *order) {
    *order = (struct order){.data = {&order->byte, 1},
                            .message = {.msg_iov = &order->data,
                                        .msg_iovlen = 1,
                                        .msg_control = order->control,
                                        .msg_controllen = sizeof order->control}};
}

static bool send_order(const struct launcher *launcher, int socket) {
    struct order order;
    prepare_order(&order);
    struct cmsghdr *header = CMSG_FIRSTHDR(&order.message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof socket), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &socket, sizeof socket);
    return TEMP_FAILURE_RETRY(sendmsg(launcher->socket, &order.message, MSG_NOSIGNAL)) == 1;
}

/* Returns -1 once the server has gone. */
static int receive_order(void) {
    struct order order;
    prepare_order(&order);
    int socket = -1;
    if (recvmsg(LAUNCHER_SOCKET, &order.message, 0) == 1 && CMSG_FIRSTHDR(&order.message) != NULL)
        memcpy(&socket, CMSG_DATA(CMSG_FIRSTHDR(&order.message)), sizeof socket);
    return socket;
}

struct memory_use {
    size_t mapped_bytes, resident_bytes, file_bytes; /* The last are among the resident ones. */
};

static struct memory_use read_memory_use(void) {
    char sizes[128] = "", *next = sizes;
    int file = open("/proc/self/statm", O_RDONLY);
    INVARIANT(file >= 0 && read(file, sizes, sizeof sizes - 1) > 0);
    close(file);
    size_t page_bytes = (size_t)getpagesize();
    struct memory_use use;
    use.mapped_bytes = strtoull(next, &next, 10) * page_bytes;
    use.resident_bytes = strtoull(next, &next, 10) * page_bytes;
    use.file_bytes = strtoull(next, &next, 10) * page_bytes;
    return use;
}

size_t anonymous_resident_bytes(void) {
    struct memory_use use = read_memory_use();
    return use.resident_bytes - use.file_bytes;
}

/* The limit is on address space, so it comes on top of what the process has inherited. */
static void limit_memory(void) {
    rlim_t bytes = read_memory_use().mapped_bytes + MEMORY_BYTES;
    setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes});
}

/* This thread has the deep stack, and each process goes on with a copy of it. */
static void *take_orders(void *context) {
    const struct launcher *launcher = context;
    limit_memory();
    for (int socket; (socket = receive_order()) >= 0; close(socket)) {
        if (fork() == 0) {
            close(LAUNCHER_SOCKET);
            send_all(socket, "", 1);
            launcher->serve(launcher->context, socket);
            _exit(EXIT_SUCCESS);
        }
    }
    return NULL;
}

/* When the machine runs out of memory, losing a grammar costs one reply, and losing a worker costs
 * far more. An undumpable process may no longer write this file. */
static void volunteer_for_oom_killer(void) {
    int file = open("/proc/self/oom_score_adj", O_WRONLY);
    dprintf(file, "1000");
    close(file);
}

/* A process that is blocked in printing uses no processor time, so its limit would never end it. */
static void discard_standard_streams(void) {
    int null = open("/dev/null", O_RDWR);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        dup2(null, stream);
}

/* Signals for the whole service are ignored, since open replies need their grammars while the
 * server drains. Being undumpable keeps a process that meets a limit from leaving a core file. */
__attribute__((noreturn)) static void become_launcher(struct launcher *launcher, int socket) {
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGCHLD, SIG_IGN); /* The kernel then reaps the processes. */
    prctl(PR_SET_NAME, "lockstep-rules");
    volunteer_for_oom_killer();
    prctl(PR_SET_DUMPABLE, 0);
    close(launcher->socket);
    dup2(socket, LAUNCHER_SOCKET);
    discard_standard_streams();
    close_range(LAUNCHER_SOCKET + 1, ~0U, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MEMORY_BYTES);
    pthread_t thread;
    if (pthread_create(&thread, &attributes, take_orders, launcher) == 0)
        pthread_join(thread, NULL);
    _exit(EXIT_SUCCESS);
}

static struct status cannot_launch(void) {
    return status_error(STATUS_IO, CANNOT_LAUNCH ": %s", strerror(errno));
}

static struct status open_sockets(int ends[2]) {
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? status_ok()
                                                                         : cannot_launch();
}

static struct status start_launcher(struct launcher *launcher) {
    int ends[2];
    TRY(open_sockets(ends));
    launcher->socket = ends[0];
    pid_t pid = fork();
    if (pid == 0)
        become_launcher(launcher, ends[1]);
    struct status status = pid > 0 ? status_ok() : cannot_launch();
    close(ends[1]);
    if (pid > 0)
        launcher->pid = pid;
    else
        close(ends[0]);
    return status;
}

/* A launcher that has been killed is replaced. */
static struct status hand_to_launcher(struct launcher *launcher, int socket) {
    if (launcher->pid != 0 && send_order(launcher, socket))
        return status_ok();
    launcher_close(launcher);
    TRY(start_launcher(launcher));
    return send_order(launcher, socket) ? status_ok() : cannot_launch();
}

struct status launch_process(struct launcher *launcher, int *socket) {
    int ends[2];
    TRY(open_sockets(ends));
    struct status status = hand_to_launcher(launcher, ends[1]);
    close(ends[1]);
    /* A process sends one byte as it starts, so that its absence is not blamed on its work. */
    if (!failed(status) && !receive_all(ends[0], &(char){0}, 1, NO_DEADLINE))
        status = status_error(STATUS_IO, CANNOT_LAUNCH);
    if (failed(status))
        close(ends[0]);
    else
        *socket = ends[0];
    return status;
}

void launcher_close(struct launcher *launcher) {
    if (launcher->pid == 0)
        return;
    close(launcher->socket);
    kill(launcher->pid, SIGKILL);
    waitpid(launcher->pid, NULL, 0);
    launcher->pid = 0;
}

void limit_processor_time(int32_t limit_ms) {
    struct itimerval timer = {.it_value = {limit_ms / 1000, limit_ms % 1000 * 1000L}};
    setitimer(ITIMER_PROF, &timer, NULL);
}

bool send_all(int socket, const void *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        ssize_t sent = TEMP_FAILURE_RETRY(
            send(socket, (const char *)bytes + done, length - done, MSG_NOSIGNAL));
        if (sent < 0)
            return false;
        done += (size_t)sent;
    }
    return true;
}

bool await_bytes(int socket, int64_t deadline_us) {
    struct pollfd readable = {.fd = socket, .events = POLLIN};
    int ready;
    do {
        int64_t left_us = MAX(deadline_us - monotonic_us(), 0);
        ready = ppoll(&readable, 1, &(struct timespec){left_us / 1000000, left_us % 1000000 * 1000},
                      NULL);
    } while (ready < 0 && errno == EINTR);
    return ready == 1;
}

bool receive_all(int socket, void *bytes, size_t length, int64_t deadline_us) {
    for (size_t done = 0; done < length;) {
        if (deadline_us != NO_DEADLINE && !await_bytes(socket, deadline_us))
            return false;
        ssize_t got = TEMP_FAILURE_RETRY(recv(socket, (char *)bytes + done, length - done, 0));
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}
