/* `lockstep doctor` and `lockstep chaos` use these messages. */
#ifndef PROTO_MESSAGES_DIAGNOSIS_H
#define PROTO_MESSAGES_DIAGNOSIS_H

#include <float.h>
#include <stdint.h>

#include "base/host/device_kind.h"
#include "base/status.h"
#include "proto/messages/tags.h"

enum grade { GRADE_OK, GRADE_WARNING, GRADE_FAILURE };

enum { CHECK_NAME_BYTES = 16, SUBJECT_BYTES = 256 };

/* A finding is one outcome of the doctor's checks. */
WIRE_MESSAGE(Finding, struct finding);
struct finding {
    enum grade grade WIRE(1, int32, RANGE(GRADE_OK, GRADE_FAILURE));
    char check[CHECK_NAME_BYTES] WIRE(2, string);
    /* The text includes the remedy. It is empty if there is only a fact to compare. */
    char text[STATUS_MESSAGE_BYTES] WIRE(3, string);
    /* The coordinator compares this fact, such as a file and its hash, between nodes. */
    char subject[SUBJECT_BYTES] WIRE(4, string);
    char value[NAME_BYTES] WIRE(5, string);
    float measure WIRE(6, float, RANGE(0, FLT_MAX)); /* A check that measures nothing gives 0. */
};

enum fault_kind {
    FAULT_KILL,
    FAULT_FREEZE,
    FAULT_STALL,
    FAULT_DELAY,
    FAULT_CUT,
    FAULT_FLIP,
    FAULT_ALLOC,
    /* The next three befall the disk cache, in one of its coming reads or writes. The worker does
     * not send them back, since its news counts them. The fourth calls off one that has yet to
     * strike. */
    FAULT_DISK_DAMAGE,
    FAULT_DISK_FULL,
    FAULT_DISK_SLOW,
    FAULT_DISK_MENDED,
    FAULT_KINDS
};
enum fault_phase {
    PHASE_LOAD,
    PHASE_PREFILL,
    PHASE_GATHER,
    PHASE_DECODE,
    PHASE_IDLE,
    PHASE_RECOVERY,
    PHASE_AT_ONCE, /* A kill can strike as it arrives, whatever the worker is doing. */
    FAULT_PHASES
};

/* A worker that allows faults suffers this one once it has passed `skips` moments of the phase, and
 * sends the message back as it does. */
WIRE_MESSAGE(Fault, struct fault);
struct fault {
    enum fault_kind kind WIRE(1, int32, RANGE(0, FAULT_KINDS - 1));
    enum fault_phase phase WIRE(2, int32, RANGE(0, FAULT_PHASES - 1));
    int32_t skips WIRE(3, int32, RANGE(0, INT32_MAX));
};

#endif
