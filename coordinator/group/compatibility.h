/* Which workers may join a group. */
#ifndef COORDINATOR_GROUP_COMPATIBILITY_H
#define COORDINATOR_GROUP_COMPATIBILITY_H

#include "proto/message.h"

struct compatibility_rules {
    uint64_t shape_fingerprint;
    bool any_device; /* else it must be `device` */
    enum device_kind device;
};

/* Checks that a worker would compute the same bits as the group. `member` is one that has joined,
 * or NULL: it settles what the coordinator cannot know alone. A refusal shows both values. */
struct status check_compatibility(const struct compatibility_rules *rules,
                                  const struct hello *member, const struct hello *hello);

/* That check runs these tests on a worker that has started and speaks this protocol. */
struct compatibility_test {
    const char *name; /* NULL ends the list */
    struct status (*run)(const struct compatibility_rules *rules, const struct hello *member,
                         const struct hello *hello);
};
extern const struct compatibility_test COMPATIBILITY_TESTS[];

/* Orders workers so that the same nodes get the same ranks, whatever order they start in. */
int compare_hellos(const struct hello *a, const struct hello *b);

#endif
