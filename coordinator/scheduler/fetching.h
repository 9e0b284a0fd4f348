/* Brings an entry from a rank's disk into the prefix cache, one at a time, while steps go on. That
 * rank reads it into a recovery point and pages, and then shares them with the others. The sequence
 * that wants the entry waits, and then finds it in the cache like any other. */
#ifndef COORDINATOR_SCHEDULER_FETCHING_H
#define COORDINATOR_SCHEDULER_FETCHING_H

#include "coordinator/scheduler/state.h"

/* Whether a disk has much more of the sequence's text than `match`, so that it should wait. Begins
 * the fetch, unless another is under way. The pool must have room for the sequence. The match may
 * change. */
bool awaits_disk(struct scheduler *scheduler, struct sequence *sequence, struct cache_match *match);

/* Whether the fetch cannot go on until no step is in flight. */
bool fetch_needs_a_pause(const struct scheduler *scheduler);

/* Adds the next cache operations that share the entry, or else makes it usable. No step may be in
 * flight. */
void advance_fetch(struct scheduler *scheduler);

/* Gives up any fetch. Its rank must no longer be reading it. */
void abandon_fetch(struct scheduler *scheduler);

#endif
