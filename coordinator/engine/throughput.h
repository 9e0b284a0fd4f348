/* The tokens that were prefilled and generated in each of the last few minutes' seconds. It reads
 * no clock. */
#ifndef COORDINATOR_ENGINE_THROUGHPUT_H
#define COORDINATOR_ENGINE_THROUGHPUT_H

#include <stdbool.h>
#include <stdint.h>

enum { THROUGHPUT_SECONDS = 300 };

struct token_counts {
    double prefill, decode;
};

/* The struct starts zeroed, but for `origin_ms`. */
struct throughput {
    int64_t origin_ms; /* Seconds are numbered from here. */
    int64_t step_began_ms;
    bool is_stepping;
    /* Second n is at n % the length. The one extra is for the second that is under way. */
    struct throughput_second {
        int64_t number;
        struct token_counts tokens;
    } seconds[THROUGHPUT_SECONDS + 1];
};

/* The group is running a step from now on, unless it already was. */
void throughput_begin_step(struct throughput *history, int64_t now_ms);

/* The oldest step has ended. Its tokens are spread over its time, since a chunk of a
 * prompt takes several seconds. */
void throughput_end_step(struct throughput *history, struct token_counts tokens, int64_t now_ms);

/* The steps in flight are lost. */
void throughput_drop_step(struct throughput *history);

struct throughput_report {
    struct token_counts seconds[THROUGHPUT_SECONDS]; /* the last whole ones, oldest first */
    int32_t count;
    int32_t settled; /* The seconds from this one on will get a share of the step in flight. */
};

void throughput_report(const struct throughput *history, int64_t now_ms,
                       struct throughput_report *report);

#endif
