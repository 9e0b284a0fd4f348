/* The outcome of the quick kernel cases is remembered in the user's cache. docs/doctor.md gives the
 * format.
 *
 * A disagreement is remembered too, and outranks a pass. A race in a kernel fails only some runs,
 * and a service manager would start the worker again and again until one passed. */
#ifndef WORKER_DOCTOR_KERNEL_VERDICT_H
#define WORKER_DOCTOR_KERNEL_VERDICT_H

#include <stdint.h>

#include "base/host/device_kind.h"
#include "base/host/user_cache.h"

/* A verdict holds for as long as all of these stay the same. */
/* The `scaled_` cases run instructions that only 8-bit activations need. They have a verdict of
 * their own, so that a GPU which fails them can still serve at another precision. */
enum case_set { COMMON_CASES, SCALED_CASES };

struct verdict_key {
    uint64_t build; /* This is the program's fingerprint. With 0, nothing is remembered. */
    char device[NAME_BYTES], driver[NAME_BYTES];
    enum case_set cases;
};

enum verdict_kind { VERDICT_PASSED, VERDICT_FAILED, VERDICT_UNKNOWN };

struct kernel_verdict {
    enum verdict_kind kind;
    char failure[STATUS_MESSAGE_BYTES]; /* This names the case, and says how it disagreed. */
    char path[PATH_MAX];
};

/* A record that is missing, damaged or of another version gives VERDICT_UNKNOWN. */
struct kernel_verdict verdict_recall(const struct verdict_key *key);

/* `failure` is NULL for a pass. */
struct status verdict_remember(const struct verdict_key *key, const char *failure);

#endif
