/* Runs calls into llguidance on a thread that can be left behind.
 *
 * The library's own limits count steps, and miss some of its work: a regular expression of a few
 * kilobytes can keep one call busy for minutes, and no call can be interrupted. It also recurses
 * once for each link in a chain of rules, references or properties. So each call runs on a thread
 * with a very deep stack, while its caller waits for a bounded time. */
#ifndef COORDINATOR_TEXT_GRAMMAR_BOUNDED_THREAD_H
#define COORDINATOR_TEXT_GRAMMAR_BOUNDED_THREAD_H

#include <stdbool.h>
#include <stdint.h>

struct bounded_thread;

struct bounded_call {
    void (*work)(void *context);
    void (*discard)(void *context); /* frees the context of a call that was left behind */
    void *context;
};

/* Takes the call's processor time out of `*budget_us`, so a busy machine does not use that up.
 * Returns false if the budget runs out first: the call then goes on at the lowest priority, and
 * owns its context. `*thread` starts as NULL, and has one caller at a time. */
bool run_bounded(struct bounded_thread **thread, struct bounded_call call, int64_t *budget_us);

/* Counts the calls in the whole process that ran out of time and have not ended yet. */
int32_t count_calls_left_behind(void);

/* Accepts NULL. */
void bounded_thread_free(struct bounded_thread *thread);

#endif
