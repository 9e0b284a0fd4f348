#ifndef COORDINATOR_GROUP_ADMISSION_H
#define COORDINATOR_GROUP_ADMISSION_H

#include "proto/message.h"

struct admission_rules {
    uint64_t shape_fingerprint;
    bool any_device; /* else it must be `device` */
    enum device_kind device;
};

/* That a worker would compute the same bits as the group. `member` is one that has been admitted,
 * or NULL: it settles what the coordinator cannot know alone. A refusal shows both values. */
struct status check_admission(const struct admission_rules *rules, const struct hello *member,
                              const struct hello *hello);

/* Its parts, for a worker that has started and speaks this protocol. */
struct admission_test {
    const char *name; /* NULL ends the list */
    struct status (*run)(const struct admission_rules *rules, const struct hello *member,
                         const struct hello *hello);
};
extern const struct admission_test ADMISSION_TESTS[];

/* The order of ranks: the same nodes get the same ones, whatever order they start in. */
int compare_hellos(const struct hello *a, const struct hello *b);

#endif
