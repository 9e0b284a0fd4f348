/* Which workers may join a group. */
#ifndef COORDINATOR_GROUP_COMPATIBILITY_H
#define COORDINATOR_GROUP_COMPATIBILITY_H

#include "proto/message.h"

struct compatibility_rules {
    uint64_t shape_fingerprint;
    bool any_device; /* else it must be `device` */
    enum device_kind device;
    struct precision precision;
    bool needs_no_checkpoint; /* The weights are random, so what a worker has does not matter. */
};

/* Checks that a worker would compute the same bits as the group. `member` is one that has joined,
 * or NULL: it settles what the coordinator cannot know alone. A refusal shows both values. */
struct status check_compatibility(const struct compatibility_rules *rules,
                                  const struct hello *member, const struct hello *hello);

enum trait { TRAIT_DEVICE, TRAIT_SHAPE, TRAIT_TENSORS, TRAIT_BUILD, TRAIT_PRECISION, TRAITS };
extern const char *const TRAIT_NAMES[TRAITS];

/* Makes one part of that check, for a worker that has started and speaks this protocol. */
struct status check_trait(enum trait trait, const struct compatibility_rules *rules,
                          const struct hello *member, const struct hello *hello);

enum { REMEMBERED_COPIES = 4 * MAX_RANKS };

/* The copies of the checkpoint from which ranks have served, as they were then. A worker that
 * starts again must find its copy unchanged, since the fingerprint only samples the tensors. */
struct served_copies {
    uint64_t ids[REMEMBERED_COPIES], stamps[REMEMBERED_COPIES];
    int32_t count;
};

void note_served_copy(struct served_copies *copies, const struct hello *hello);
struct status check_copy(const struct served_copies *copies, const struct hello *hello);

/* Orders workers so that the same nodes get the same ranks, whatever order they start in. */
int compare_hellos(const struct hello *a, const struct hello *b);

#endif
