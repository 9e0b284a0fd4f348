/* Runs a schedule on the CPU in the least kind order that a GPU could take:
 *
 * - A launch runs only when a later one must wait for it. Later microbatches go first.
 * - Early operands are read as soon as their kernel may start, and a START_BESIDE kernel runs ahead
 *   of all that may still be running.
 * - A kernel finds poison in every byte of scratch that it has not declared that it reads, and only
 *   what it has declared that it writes is kept. */
#ifndef WORKER_RUNNER_TESTING_HOSTILE_EXECUTOR_H
#define WORKER_RUNNER_TESTING_HOSTILE_EXECUTOR_H

#include "worker/runner/runner.h"

/* Runs the runner's schedule. Gives false if an operation wrote scratch that it had not declared.
 */
bool execute_with_hostility(struct runner *runner);

#endif
