/* Admission moves a sequence from the waiting list to the running one, and preemption moves it
 * back. */
#ifndef COORDINATOR_SCHEDULER_ADMISSION_H
#define COORDINATOR_SCHEDULER_ADMISSION_H

#include "coordinator/scheduler/state.h"

/* Gives waiting sequences, oldest first, a slot and the pages of their whole text. */
void admit_waiting_sequences(struct scheduler *scheduler);

/* Takes the slot and pages of a sequence that has no rows in flight. When the sequence is admitted
 * again, it prefills whatever the cache has lost by then. */
void preempt(struct scheduler *scheduler, struct sequence *sequence);

/* Frees a running or waiting sequence that has no rows in flight. */
void retire(struct scheduler *scheduler, struct sequence *sequence);

#endif
