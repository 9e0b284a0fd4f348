#include "worker/transport/nccl/nccl_log.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "worker/transport/nccl/nccl_settings.h"

/* NCCL has one log for the whole process. Whoever holds the lock may read the pipe. */
static struct {
    pthread_mutex_t lock;
    bool started, expects_rdma;
    int pipe;
    const char *shown; /* the user asked for the lines that hold this; NULL for none */
    char line[2048];
    size_t length;
    struct nccl_choice choice;
} watch = {.lock = PTHREAD_MUTEX_INITIALIZER, .pipe = -1};

static const char *after(const char *line, const char *words) {
    const char *found = strstr(line, words);
    return found ? found + strlen(words) : NULL;
}

/* `route` begins like "NET/IB/0/Shared" or "P2P/CUMEM". */
static void add_route(struct nccl_choice *choice, const char *route) {
    size_t length = strncmp(route, "NET/", 4) == 0 ? 4 : 0, used = strlen(choice->routes);
    length += strcspn(route + length, "/");
    if (!memmem(choice->routes, used, route, length))
        snprintf(choice->routes + used, sizeof choice->routes - used, "%s%.*s", used ? ", " : "",
                 (int)length, route);
}

static void take_line(const char *line) {
    struct nccl_choice *choice = &watch.choice;
    const char *network = after(line, "NCCL INFO Using network ");
    const char *devices = after(line, "NCCL INFO NET/IB : Using ");
    const char *route = strstr(line, "NCCL INFO Channel ") ? after(line, " via ") : NULL;
    if (network)
        snprintf(choice->network, sizeof choice->network, "%s", network);
    if (devices)
        snprintf(choice->devices, sizeof choice->devices, "%.*s", (int)strcspn(devices, ";"),
                 devices);
    if (route)
        add_route(choice, route);
    /* Connections open on first use. Until then, the network is all there is to go by. */
    choice->over_tcp = choice->routes[0] != '\0' ? strstr(choice->routes, "NET/Socket") != NULL
                                                 : strcmp(choice->network, "Socket") == 0;
    if (watch.shown && strstr(line, watch.shown))
        dprintf(STDOUT_FILENO, "%s\n", line);
}

static void drain(void) {
    char bytes[4096];
    for (ssize_t count; (count = read(watch.pipe, bytes, sizeof bytes)) > 0;) {
        for (ssize_t i = 0; i < count; i++) {
            if (bytes[i] == '\n') {
                watch.line[watch.length] = '\0';
                watch.length = 0;
                take_line(watch.line);
            } else if (watch.length + 1 < sizeof watch.line) {
                watch.line[watch.length++] = bytes[i];
            }
        }
    }
}

static void *keep_reading(void *unused) {
    for (;;) {
        poll(&(struct pollfd){.fd = watch.pipe, .events = POLLIN}, 1, -1);
        pthread_mutex_lock(&watch.lock);
        drain();
        pthread_mutex_unlock(&watch.lock);
    }
    return unused;
}

/* The pipe's other end stays open, for NCCL to find. */
static void start(void) {
    int ends[2];
    char path[32];
    if (nccl_variable("NCCL_DEBUG_FILE") || pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return;
    watch.pipe = ends[0];
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[1]);
    setenv("NCCL_DEBUG_FILE", path, 1);
    const char *level = nccl_variable("NCCL_DEBUG");
    if (level && (strcasecmp(level, "INFO") == 0 || strcasecmp(level, "TRACE") == 0)) {
        watch.shown = "";
    } else {
        if (level)
            watch.shown = strcasecmp(level, "VERSION") == 0 ? "NCCL version" : "NCCL WARN";
        setenv("NCCL_DEBUG", "INFO", 1);
        setenv("NCCL_DEBUG_SUBSYS", "INIT", 1);
    }
    pthread_t thread;
    INVARIANT(pthread_create(&thread, NULL, keep_reading, NULL) == 0);
    pthread_detach(thread);
}

void nccl_log_watch(bool expects_rdma) {
    pthread_mutex_lock(&watch.lock);
    if (!watch.started)
        start();
    watch.started = true;
    drain();
    watch.expects_rdma = expects_rdma;
    /* The devices are listed once only. */
    watch.choice.network[0] = watch.choice.routes[0] = '\0';
    watch.choice.over_tcp = false;
    pthread_mutex_unlock(&watch.lock);
}

struct nccl_choice nccl_log_choice(void) {
    pthread_mutex_lock(&watch.lock);
    drain();
    struct nccl_choice choice = watch.choice;
    pthread_mutex_unlock(&watch.lock);
    return choice;
}

bool nccl_warn_of_tcp(void) {
    bool fell_back = nccl_log_choice().over_tcp && watch.expects_rdma;
    if (fell_back)
        log_line("WARNING: NCCL has fallen back to TCP, which is many times slower than RDMA; "
                 "`lockstep doctor` says why");
    return fell_back;
}
