/* How sequences use the prefix cache. The coordinator holds only the index: whatever moves data is
 * a cache operation, which the workers carry out before the rows of the next plan. */
#ifndef COORDINATOR_SCHEDULER_CACHING_H
#define COORDINATOR_SCHEDULER_CACHING_H

#include "coordinator/scheduler/state.h"

void add_cache_op(struct scheduler *scheduler, enum cache_op_kind kind, int32_t from, int32_t to);

static inline const int32_t *text_of(const struct sequence *sequence) {
    return sequence->text != NULL ? sequence->text : sequence->spec.prompt;
}

/* Whether the sequence may leave entries that outlast the coordinator, and use those on disk. */
bool cache_lasts_for(const struct scheduler *scheduler, const struct sequence *sequence);

/* Finds the furthest position from which a waiting sequence could go on. */
struct cache_match find_cached_prefix(struct scheduler *scheduler, const struct sequence *sequence);

/* Whether a running sequence is about to prefill much of this one's text past `position`. If so,
 * that sequence will leave a snapshot where the two diverge, and this one should wait for it. */
bool awaits_shared_prefix(struct scheduler *scheduler, const struct sequence *sequence,
                          int32_t position);

/* Gives a sequence that has just got its slot the state and pages that the match found. */
void restore_prefix(struct scheduler *scheduler, struct sequence *sequence,
                    struct cache_match match);

/* Gives the sequence pages for `tokens`, evicting from the cache. Returns false if running
 * sequences hold them all. */
bool reserve_pages(struct scheduler *scheduler, struct sequence *sequence, int32_t tokens);

/* Returns the length at which prefill must next stop: at a mark, for a snapshot, or at the end. */
int32_t prefill_stop(const struct scheduler *scheduler, const struct sequence *sequence);

/* Whether the sequence has gone `tokens` without a recovery point. */
bool point_is_due(const struct scheduler *scheduler, const struct sequence *sequence,
                  int32_t tokens);

/* These three put the sequence in the cache as it stands, so none of its rows may be in flight. A
 * `shared` snapshot is one at which prompts branch. The last also lets go of its pages and points.
 */
void save_snapshot(struct scheduler *scheduler, struct sequence *sequence, bool shared);
void take_point(struct scheduler *scheduler, struct sequence *sequence);
void save_and_release(struct scheduler *scheduler, struct sequence *sequence);

/* Adds the next cache operations that bring the donor's points and pages to the other ranks. */
void send_cache(struct scheduler *scheduler);

#endif
