#include "worker/session/faults.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

enum {
    DEPARTURE_US = 20 * 1000, /* for the fault's notice to leave */
    DELAY_US = 500 * 1000,
    OUTAGE_MS = SILENCE_MS + 1000,
    POLL_US = 10 * 1000,
};

static void freeze(void) {
    timer_t thaw;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    INVARIANT(timer_create(CLOCK_MONOTONIC, &event, &thaw) == 0);
    timer_settime(thaw, 0, &(struct itimerspec){.it_value.tv_sec = OUTAGE_MS / 1000}, NULL);
    raise(SIGSTOP);
    timer_delete(thaw);
}

static void outwait_epoch(const struct faults *faults) {
    while (!atomic_load(control_epoch_over(faults->control)))
        usleep(POLL_US);
}

static struct status fail_to_allocate(struct device *device, size_t bytes, void **memory) {
    (void)memory;
    return status_error(STATUS_EXHAUSTED, "cannot allocate %zu bytes on the %s (an injected fault)",
                        bytes, device->name);
}

static void strike(struct faults *faults) {
    faults->is_armed = false;
    control_send(faults->control, (struct message){MESSAGE_FAULT, .fault = faults->armed});
    usleep(DEPARTURE_US);
    switch (faults->armed.kind) {
    case FAULT_KILL:
        raise(SIGKILL);
        break;
    case FAULT_FREEZE:
        freeze();
        break;
    case FAULT_CUT:
        control_cut(faults->control, OUTAGE_MS);
        outwait_epoch(faults);
        break;
    case FAULT_STALL:
        outwait_epoch(faults);
        break;
    case FAULT_DELAY:
        usleep(DELAY_US);
        break;
    case FAULT_FLIP:
        faults->flips = true;
        break;
    case FAULT_ALLOC:
        faults_end(faults);
        faults->real = faults->device->ops;
        faults->failing = *faults->real;
        faults->failing.allocate = fail_to_allocate;
        faults->device->ops = &faults->failing;
        break;
    default: /* The disk's faults are not armed here. */
        break;
    }
}

void faults_arm(struct faults *faults, struct fault fault) {
    faults->armed = fault;
    faults->is_armed = true;
    faults_meet(faults, PHASE_IDLE);
}

void faults_meet(struct faults *faults, enum fault_phase phase) {
    if (!faults->is_armed || faults->armed.phase != phase)
        return;
    if (faults->armed.skips > 0)
        faults->armed.skips--;
    else
        strike(faults);
}

void faults_see_shard(struct faults *faults, void *shard) {
    if (!faults->flips)
        return;
    faults->flips = false;
    uint8_t byte = 0;
    faults->device->ops->download(faults->device, &byte, shard, sizeof byte);
    byte ^= 1;
    faults->device->ops->upload(faults->device, shard, &byte, sizeof byte);
}

void faults_end(struct faults *faults) {
    if (faults->real)
        faults->device->ops = faults->real;
    faults->real = NULL;
}
