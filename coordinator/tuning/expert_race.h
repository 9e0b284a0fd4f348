/* Finds, for each width of decode step, the faster form of the routed experts. It asks for one
 * step at a time and is told the slowest rank's time. It does no I/O and reads no clock. */
#ifndef COORDINATOR_TUNING_EXPERT_RACE_H
#define COORDINATOR_TUNING_EXPERT_RACE_H

#include "proto/message.h"

enum { RACE_WIDTHS = 10, MAX_RACE_ROUNDS = 64, RACE_CAP_US = 30 * 1000 * 1000 };

extern const int32_t RACED_ROWS[RACE_WIDTHS];

/* The times are zero for a width that was not raced. */
struct race_prices {
    double streamed_us[RACE_WIDTHS], tiled_us[RACE_WIDTHS];
};

/* A trial is one timed step. */
struct trial {
    int32_t rows;
    enum expert_form form;
};

struct race_width {
    double streamed_us[MAX_RACE_ROUNDS], log_ratios[MAX_RACE_ROUNDS];
    int32_t rounds;
    bool settled;
};

struct expert_race {
    struct race_width widths[RACE_WIDTHS];
    int32_t width_count; /* that fit a step */
    int32_t sweeps, round, width, turn;
    bool warm, over;
    double spent_us, round_us[EXPERTS_TILED + 1];
};

void race_begin(struct expert_race *race, int32_t max_rows);

/* Until the race is `over`, the caller runs the trial that the first gives, and tells the second
 * what it took. */
struct trial race_trial(const struct expert_race *race);
void race_note(struct expert_race *race, double elapsed_us);

struct race_prices race_prices(const struct expert_race *race);

/* Returns the form of the narrowest raced width that holds `rows`: streamed, unless tiled is over
 * 1% faster. */
enum expert_form form_for(const struct race_prices *prices, int32_t rows);

#endif
