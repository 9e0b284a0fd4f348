/* Before an image's rows can be planned, its pixels must reach the workers' canvas, and the vision
 * tower must turn them into embeddings. This decides which image is next, how much of the tower a
 * step runs, and where the embeddings lie. They are kept only while some sequence is about to read
 * them: afterwards, the prefix cache has the rows. */
#ifndef COORDINATOR_SCHEDULER_VISION_H
#define COORDINATOR_SCHEDULER_VISION_H

#include "coordinator/scheduler/state.h"

/* Forgets all that the workers had, as a new epoch does. */
void reset_vision(struct scheduler *scheduler);

/* Frees the embeddings that no sequence is about to read, and stops the tower's work on any. */
void drop_unwanted_embeddings(struct scheduler *scheduler);

/* Gives the step the tower's next pieces. Returns false if there are none that can run now.
 * The unwanted embeddings must have been dropped. */
bool add_tower_work(struct scheduler *scheduler, struct planned_step *step);

/* Returns the length up to which the sequence can prefill with the embeddings that are ready. */
int32_t embedded_length(const struct scheduler *scheduler, const struct sequence *sequence);

/* Tells the plan where the image tokens among the sequence's next `rows` have their embeddings. */
void list_embedding_rows(const struct scheduler *scheduler, const struct sequence *sequence,
                         int32_t rows, struct step_plan *plan);

#endif
